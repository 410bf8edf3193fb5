"""The examples that classify pictures, search sentences and train on digits."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from skimage.data import chelsea
from tokenizers import Tokenizer, models, pre_tokenizers

from .network_cases import Weights, example, resnet18_weights
from .onnx_cases import Graph


@pytest.fixture
def run(monkeypatch, capsys):
    def run_main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        example(name).main()
        return capsys.readouterr().out

    return run_main


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Ten labels stand in for the download."""
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {str(i): f"label {i}" for i in range(10)}}))
    monkeypatch.setattr(example("classify"), "download", lambda repository, name: tmp_path / name)


def test_digits_reach_98_percent(run, tmp_path):
    output = run("train_digits", "--plot", tmp_path / "loss.png")
    assert float(re.search(r"([\d.]+)%", output)[1]) >= 98
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("shape", [(300, 451), (451, 300), (100, 90)])
def test_preprocessing_matches_pillow(shape):
    classify, pixels = example("classify"), np.asarray(Image.fromarray(chelsea()).resize(shape[::-1]))
    height, width = (side * 235 // min(shape) for side in shape)
    top, left = (height - 224) // 2, (width - 224) // 2
    wanted = Image.fromarray(pixels).resize((width, height), Image.BICUBIC).crop((left, top, left + 224, top + 224))
    found = 255 * (classify.preprocess(pixels)[0].transpose(1, 2, 0) * classify.DEVIATION + classify.MEAN)
    assert np.abs(found - wanted).max() < 1.5  # Pillow rounds to bytes after each axis


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5001, 3)])
def test_pictures_of_any_proportions(shape):
    assert example("classify").preprocess(np.zeros((*shape, 3), np.uint8)).shape == (1, 3, 224, 224)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "I;16", "rotated"])
def test_kinds_of_picture(mode, tmp_path):
    grey, path, exif = np.uint8([[0, 51, 102], [153, 204, 255]]), tmp_path / "picture.png", Image.Exif()
    if mode == "rotated":
        exif[0x0112] = 6
        picture = Image.fromarray(np.rot90(grey))
    else:
        picture = Image.fromarray(grey * np.uint16(257)) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    picture.save(path, exif=exif)
    np.testing.assert_array_equal(example("classify").read_picture(path), np.dstack([grey] * 3))


def test_a_local_safetensors_file(run, offline, tmp_path):
    weights = resnet18_weights(Weights())
    weights["fc.bias"][7] = 1000
    save_file(weights, tmp_path / "resnet.safetensors")
    heading, *labels = run("classify", "--model", tmp_path / "resnet.safetensors").splitlines()
    assert re.fullmatch(r".*cat: [\d.]+ ms", heading)
    assert (len(labels), labels[0]) == (5, "  1.00  label 7")


def test_an_onnx_file(run, offline, tmp_path):
    graph = Graph(x=(1, 3, 224, 224))
    graph.Softmax(graph.MatMul(graph.ReduceMean("x", [2, 3], keepdims=0), 9 * np.eye(3, 10, dtype=np.float32)))
    onnx.save(graph.model(), tmp_path / "colours.onnx")
    Image.new("RGB", (9, 9), "blue").save(tmp_path / "blue.jpg")
    assert run("classify", tmp_path / "colours.onnx", tmp_path / "blue.jpg").splitlines()[1] == "  1.00  label 2"


@pytest.mark.parametrize("name", ["picture.jpg", "model.onnx", "model.safetensors"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_missing_or_unreadable_file_gets_one_line(name, exists, run, offline, tmp_path):
    if exists:
        (tmp_path / name).write_text("something else")
    with pytest.raises(SystemExit, match=rf"\Aerror: cannot (read|load) .*{name}: .+\Z"):
        run("classify", tmp_path / name)


def test_a_failed_download_gets_one_line(run, monkeypatch):
    def refuse(repository, name):
        raise ConnectionError("no route\nand a long story")

    monkeypatch.setattr(example("hub"), "try_to_load_from_cache", lambda repository, name: None)
    monkeypatch.setattr(example("hub"), "hf_hub_download", refuse)
    with pytest.raises(SystemExit, match=r"\Aerror: cannot download model.safetensors of .*: no route\Z"):
        run("classify")


@pytest.mark.network
def test_the_cat_is_egyptian(run):
    assert re.fullmatch(
        r"  0\.9[67]  Egyptian cat", run("classify").splitlines()[1]
    )  # a pixel's shift moves it by 0.01


@pytest.fixture
def three_words(tmp_path, monkeypatch):
    """A model with a vector for each word stands in for MiniLM. That of the padding would spoil any score."""
    tokenizer = Tokenizer(models.WordLevel({"[PAD]": 0, "cat": 1, "dog": 2, "tax": 3}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    graph = Graph(dtype=np.int64, **dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (None, None)))
    graph.Gather(np.float32([[99, -99], [1, 0], [4, 3], [0, 1]]), "input_ids")
    onnx.save(graph.model(), tmp_path / "model.onnx")
    monkeypatch.setattr(example("search"), "download", lambda repository, name: str(tmp_path / Path(name).name))


def test_a_search_of_a_file_in_several_batches(run, three_words, tmp_path):
    (tmp_path / "lines.txt").write_bytes(b"\xef\xbb\xbfdog\r\n\r\n" + b"tax tax tax\r\n" * 40 + b" cat cat ")
    found = run("search", "cat", "--file", tmp_path / "lines.txt").splitlines()
    assert found == ["cat", "   1.00  cat cat", "   0.80  dog", "   0.00  tax tax tax"]


@pytest.mark.parametrize("contents", [None, b"\n", "cat".encode("utf-16")])
def test_a_file_without_sentences_gets_one_line(contents, run, tmp_path):
    if contents:
        (tmp_path / "lines.txt").write_bytes(contents)
    with pytest.raises(SystemExit, match=r"\Aerror: .*lines.txt.+\Z"):
        run("search", "--file", tmp_path / "lines.txt")


@pytest.mark.network
def test_minilm_finds_each_answer_by_its_meaning(run):
    best = run("search").splitlines()[1::4]
    assert [word in line for word, line in zip(["bakery", "laptop", "showers"], best)] == [True] * 3


def pytorch_logits(weights, x):
    import torch
    from torch.nn import functional as f

    w = {name: torch.tensor(array) for name, array in weights.items()}

    def conv_norm(x, conv, norm, stride=1):
        x = f.conv2d(x, w[f"{conv}.weight"], stride=stride, padding=w[f"{conv}.weight"].shape[-1] // 2)
        return f.batch_norm(x, *[w[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")])

    x = f.max_pool2d(conv_norm(torch.tensor(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({name[:8] for name in w if name.startswith("layer")}):
        stride, y = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1, x
        for number, step in enumerate([1, stride, 1] if f"{block}.conv3.weight" in w else [stride, 1], 1):
            y = conv_norm(y.relu(), f"{block}.conv{number}", f"{block}.bn{number}", step)
        if f"{block}.downsample.0.weight" in w:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return f.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


@pytest.mark.torch
@pytest.mark.network
@pytest.mark.parametrize("model", ["resnet18", "resnet50"])
def test_logits_agree_with_pytorch(model):
    classify = example("classify")
    x, weights = (
        classify.preprocess(chelsea()),
        load_file(classify.download(classify.MODELS[model], "model.safetensors")),
    )
    np.testing.assert_allclose(classify.load_network(model)(x), pytorch_logits(weights, x), rtol=0, atol=1e-3)
