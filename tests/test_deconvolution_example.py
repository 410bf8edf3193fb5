"""The example that sharpens a blurred picture."""

import re
import sys

import pytest
from PIL import Image
from skimage.data import astronaut

from .network_cases import example


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["deconvolve", *map(str, arguments)])
    example("deconvolve").main()


def test_the_picture_comes_closer_to_the_original(monkeypatch, capsys, tmp_path):
    Image.fromarray(astronaut()[50:200, 150:300]).save(tmp_path / "face.png")
    run(monkeypatch, tmp_path / "face.png", "--iterations=100", "--plot", tmp_path / "plot.png")
    before, after = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert after > before + 3
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_picture_gets_one_line(monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match=r"\Aerror: cannot read .*absent.png: .+\Z"):
        run(monkeypatch, tmp_path / "absent.png")
