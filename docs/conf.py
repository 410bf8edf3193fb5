"""Sphinx's settings for `make docs`. The site's root is the repository's, so links work as they do on GitHub."""

import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

from tools.reference import expanded  # noqa: E402

project = html_title = "numbanet"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md"]
myst_enable_extensions = ["deflist"]
myst_heading_anchors = 4
smartquotes = False
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def _contents(readme, pages):
    """The pages in the order in which the README links to them, and then the others."""
    linked = [page for page in re.findall(r"\]\(([\w/-]+)\.md", readme.rpartition("\n## Manual")[2]) if page in pages]
    ordered = dict.fromkeys([*linked, *sorted(pages - {root_doc})])
    return "\n".join(["", "```{toctree}", ":hidden:", *ordered, "```", ""])


def _read(app, name, source):
    source[0] = expanded(source[0]) + (_contents(source[0], app.env.found_docs) if name == root_doc else "")


def _add_front_page(app, error):
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", _read)
    app.connect("build-finished", _add_front_page)
