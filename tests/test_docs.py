"""The Python blocks of each page run, top to bottom, as a script; and its links lead somewhere."""

import re

import pytest

from .processes import ROOT, finish, start

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path):
    text, lines = page.read_text(), []
    for block in BLOCK.finditer(text):  # on their own lines, so that a traceback's numbers are the page's
        lines += [""] * (text.count("\n", 0, block.start(1)) - len(lines)) + block[1].splitlines()
    (tmp_path / "page.py").write_text("\n".join(lines))
    finish(start("page.py", cwd=tmp_path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_repository(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL))
    assert [target for target in targets if not (page.parent / target).exists()] == []
