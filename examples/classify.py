"""Print the five most likely ImageNet labels of each picture, by a pretrained ResNet or an ONNX model."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from hub import download, fail
from PIL import Image, ImageOps
from resnet import build_resnet
from safetensors import SafetensorError
from safetensors.numpy import load_file

import numbanet as nn

MODELS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
LABELS_FROM = "microsoft/resnet-50"
SHORT_SIDE, CROP = 235, 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def read_picture(path: str) -> np.ndarray:
    """Upright RGB bytes, with white where the picture is transparent."""
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
        if picture.mode.startswith("I"):  # 16-bit grey, which Pillow's conversion would clip
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")))[
            ..., :3
        ]
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        fail(f"cannot read {path}", error)


def preprocess(pixels: np.ndarray) -> np.ndarray:
    """The normalised centre of the shrunk picture, as a batch of one in NCHW."""
    short = min(pixels.shape[:2])
    # A very long picture is trimmed first, to save resizing what the crop would drop.
    pixels = pixels[tuple(slice(max(side - 4 * short, 0) // 2, (side + 4 * short) // 2) for side in pixels.shape[:2])]
    size = [side * SHORT_SIDE // short for side in pixels.shape[:2]]
    cubic = {"method": "cubic", "cubic_coeff": -0.5, "antialias": True, "exclude_outside": True}  # Pillow's bicubic
    resized = nn.resize(pixels, size, data_format="HWC", **cubic)
    top, left = ((side - CROP) // 2 for side in size)
    centre = nn.activation(resized[top : top + CROP, left : left + CROP], "hard_tanh", alpha=0, beta=255)
    normalised = nn.add(nn.multiply(centre, 1 / (255 * DEVIATION)), -MEAN / DEVIATION)
    return nn.permute(normalised[None], (0, 3, 1, 2))


def load_network(model: str) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a preprocessed picture to its scores, which has run once."""
    path = download(MODELS[model], "model.safetensors") if model in MODELS else model
    print("Preparing the network; the first run on a machine compiles its kernels ...", file=sys.stderr)
    blank = np.zeros((1, 3, CROP, CROP), np.float32)
    try:
        if path.lower().endswith(".onnx"):
            onnx_model = nn.onnx.load(path)
            onnx_model(blank)
            return lambda x: onnx_model(x)[0]
        network = build_resnet(load_file(path)).freeze(blank.shape)
        network(blank)
        return network
    except KeyError as error:
        sys.exit(f"error: {model} holds no ResNet: it lacks the weight {error}")
    except (OSError, ValueError, TypeError, ImportError, SafetensorError) as error:
        fail(f"cannot load {model}", error)


def best_labels(scores: np.ndarray, labels: dict[str, str]) -> list[tuple[float, str]]:
    scores = scores.ravel()
    ends_in_softmax = scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3
    probabilities = scores if ends_in_softmax else nn.softmax(scores)
    names = labels if len(scores) == len(labels) else {}
    return [(probabilities[i], names.get(str(i), f"class {i}")) for i in np.argsort(-probabilities)[:5]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="default: the cat that scikit-image bundles")
    parser.add_argument("--model", help="resnet18 (the default), resnet50, or a .safetensors or .onnx file")
    options = parser.parse_intermixed_args()
    files = [name for name in options.images if name.lower().endswith((".onnx", ".safetensors"))]
    if len(files) + bool(options.model) > 1:
        parser.error("give one model only")
    pictures = [(path, read_picture(path)) for path in options.images if path not in files]
    if not pictures:
        from skimage.data import chelsea

        pictures = [("scikit-image's cat", chelsea())]
    network = load_network(files[0] if files else options.model or "resnet18")
    labels = json.loads(Path(download(LABELS_FROM, "config.json")).read_text(encoding="utf-8"))["id2label"]
    for name, pixels in pictures:
        x = preprocess(pixels)
        start = time.perf_counter()
        scores = network(x)
        print(f"{name}: {1e3 * (time.perf_counter() - start):.1f} ms")
        for probability, label in best_labels(scores, labels):
            print(f"  {probability:.2f}  {label}")


if __name__ == "__main__":
    main()
