"""Runs trained ONNX models, with the folding, fusion and buffer reuse of frozen layers."""

try:
    import onnx

    # One that was installed without the extra may be older, and those read bfloat16 weights as other numbers.
    if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 19):
        raise ImportError(f"onnx {onnx.__version__} is too old")
except ImportError as error:
    raise ImportError(
        'numbanet.onnx needs onnx 1.19 or later: pip install "onnx>=1.19", or pip install ".[onnx]" in a clone'
    ) from error

from ._backend import Backend
from ._model import Model, load

del onnx

__all__ = ["Backend", "Model", "load"]

for _name in __all__:
    globals()[_name].__module__ = __name__
