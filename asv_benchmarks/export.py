"""Download or export the zoo's ONNX models. Those without published weights get seeded random ones."""

import argparse
import shutil
import sys
import types
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download

from . import architectures
from .benchmarks import zoo

Export = Callable[[zoo.Feed, Path], None]  # writes a model, given sample inputs

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
TEXT_AXES = {0: "batch", 1: "length"}

# timm and transformers import torchvision. This module of it fails beside a CPU-only PyTorch, and nothing here uses it.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("torchvision._meta_registrations")


def _download(repository: str, file: str, feed: zoo.Feed, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def _trace(build: Callable[[], torch.nn.Module], axes: dict[int, str], feed: zoo.Feed, path: Path) -> None:
    """By PyTorch's older exporter. `axes` are left open in every input."""
    inputs, options = tuple(map(torch.from_numpy, feed.values())), {"dynamic_axes": dict.fromkeys(feed, axes)}
    torch.onnx.export(build().eval(), inputs, path, input_names=list(feed), dynamo=False, opset_version=17, **options)


def _export(build: Callable[[], torch.nn.Module], axes: dict[int, str], feed: zoo.Feed, path: Path) -> None:
    """By the newer one, which spells the same formulas with other nodes."""
    inputs, options = tuple(map(torch.from_numpy, feed.values())), {"external_data": False, "verbose": False}
    if axes:  # it would fix an axis of size 1
        inputs = tuple(torch.cat([x, x]) for x in inputs)
        options["dynamic_shapes"] = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in inputs)
    torch.onnx.export(build().eval(), inputs, path, input_names=list(feed), dynamo=True, **options)


def _calibrated(model: torch.nn.Module, size: int) -> torch.nn.Module:
    """Random weights under which every block counts, and activations neither vanish nor overflow."""
    for name, parameter in model.named_parameters():
        if name.endswith("gamma"):  # ConvNeXt scales its blocks by 1e-6 at first
            parameter.fill_(0.3)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.normal_(0, 0.2)
    model.train()(torch.randn(4, 3, size, size))
    return model


def _timm(name: str, pretrained: bool = False) -> torch.nn.Module:
    import timm

    model = timm.create_model(name, pretrained=pretrained)
    return model if pretrained else _calibrated(model, 224)


class _WhisperEncoder(torch.nn.Module):
    def __init__(self) -> None:
        from transformers import WhisperModel

        super().__init__()
        self.encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder

    def forward(self, features):
        return self.encoder(features).last_hidden_state


class _DistilGpt2(torch.nn.Module):
    """The pass over a prompt, without a cache of keys and values."""

    def __init__(self) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask, use_cache=False).logits


def _quantize(source: str, feed: zoo.Feed, path: Path) -> None:
    """Into the QDQ form. The weights get 7 bits, without which ONNX Runtime's sums saturate on CPUs that lack VNNI."""
    from onnxruntime import quantization

    class Noise(quantization.CalibrationDataReader):
        seeds = iter(range(4))

        def get_next(self):
            if (seed := next(self.seeds, None)) is None:
                return None
            return {name: np.random.default_rng(seed).standard_normal(x.shape, x.dtype) for name, x in feed.items()}

    zoo.fetch([source])
    options = {"quant_format": quantization.QuantFormat.QDQ, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(zoo.path(source), path, Noise(), per_channel=True, reduce_range=True, **options)


def _classifier(name: str, pretrained: bool = False) -> Export:
    return partial(_trace, partial(_timm, name, pretrained), IMAGE_AXES)


EXPORTS: dict[str, Export] = {
    "minilm": partial(_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "vit_small": partial(_export, partial(_timm, "vit_small_patch16_224"), {}),
    "whisper_encoder": partial(_export, _WhisperEncoder, {}),
    "distilgpt2": partial(_export, _DistilGpt2, TEXT_AXES),
    "convnext_tiny": _classifier("convnext_tiny"),
    "piper": partial(_download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "lstm": partial(_trace, architectures.Tagger, TEXT_AXES),
    "resnet18_imagenet": _classifier("resnet18.a1_in1k", pretrained=True),
    "mobilenetv2": _classifier("mobilenetv2_100"),
    "mobilenetv3": _classifier("mobilenetv3_large_100"),
    "efficientnet_b0": _classifier("efficientnet_b0"),
    "yolo": partial(_trace, lambda: _calibrated(architectures.Detector(), 160), IMAGE_AXES),
    "unet": partial(_trace, architectures.unet, IMAGE_AXES),
    "minilm_int8": partial(_download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "resnet18_qdq": partial(_quantize, zoo.QUANTIZED["resnet18_qdq"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all missing ones of {', '.join(EXPORTS)}")
    names = parser.parse_args().names or [name for name in EXPORTS if not zoo.path(name).exists()]
    if unknown := set(names) - set(EXPORTS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name in names:
        model, path = zoo.MODELS[name], zoo.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        draft = path.with_suffix(".draft.onnx")  # an interrupted export must not pass for a model
        EXPORTS[name](model.feed(model.shape), draft)
        draft.replace(path)
        print(f"{path}: {path.stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
