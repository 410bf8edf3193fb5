"""Loads the tensors that a model keeps in other files, and no file that is not the model's own."""

import os
from pathlib import Path

import onnx


def _next_folder(link: Path) -> Path:
    """The folder that a link points into, whether or not it finds another link there."""
    return (link.parent / link.readlink()).parent.resolve()


def _are_cached_together(model: Path, data: Path) -> bool:
    """Whether both are links into one folder, as in Hugging Face's cache."""
    if not (model.is_symlink() and data.is_symlink()) or data.parent.resolve() != data.parent:
        return False
    blobs, found_in = _next_folder(model), data.resolve().parent
    # A repository's blob may itself be a link to <cache>/blobs/<prefix>/, which all repositories share.
    is_shared = blobs.name == "blobs" and found_in.parent == blobs.parent.parent / "blobs"
    return _next_folder(data) == blobs and (found_in == blobs or is_shared)


def _data_file(model: Path, location: str) -> Path:
    relative = Path(os.path.normpath(location))
    named = model.parent.resolve() / relative
    if relative.anchor or os.pardir in relative.parts:
        raise ValueError(f"{location!r} is outside the model's folder")
    if named.resolve() != named and not _are_cached_together(model, named):
        raise ValueError(f"{location!r} is reached by a link, and the model is not a link into the same folder")
    return named.resolve()


def load_external_data(tensor: onnx.TensorProto, model: Path) -> None:
    """Put the tensor's data into it."""
    file = _data_file(model, onnx.external_data_helper.ExternalDataInfo(tensor).location)
    for entry in tensor.external_data:
        if entry.key == "location":
            entry.value = file.name
    onnx.external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
