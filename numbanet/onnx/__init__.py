"""Runs trained ONNX models, with the folding, fusion and buffer reuse of frozen layers."""

try:
    import onnx
except ImportError as error:
    raise ImportError("numbanet.onnx needs the onnx package: pip install 'numbanet[onnx]'") from error

from ._backend import Backend
from ._model import Model, load

del onnx

__all__ = ["Backend", "Model", "load"]

for _name in __all__:
    globals()[_name].__module__ = __name__
