"""Reads `data_format`: which axes of an array are the batch, the channels and space."""

import math
from typing import Any, NamedTuple

from .enums import DataFormat
from .options import read_enum


class _Spelling(NamedTuple):
    format: DataFormat
    rank: int | None = None  # None: as many spatial axes as the array has
    has_batch: bool = True
    has_channels: bool = True


_FIRST, _LAST = DataFormat.NCHW, DataFormat.NHWC
_SPELLINGS = {
    "ncw": _Spelling(_FIRST, 1),
    "nwc": _Spelling(_LAST, 1),
    "ncdhw": _Spelling(_FIRST, 3),
    "ndhwc": _Spelling(_LAST, 3),
    "channels_first": _Spelling(_FIRST),
    "channels_last": _Spelling(_LAST),
    "chw": _Spelling(_FIRST, 2, has_batch=False),
    "hwc": _Spelling(_LAST, 2, has_batch=False),
    "w": _Spelling(_FIRST, 1, False, False),
    "hw": _Spelling(_FIRST, 2, False, False),
    "dhw": _Spelling(_FIRST, 3, False, False),
}


class Layout(NamedTuple):
    """An array's axes by meaning. An axis that the array lacks has size 1."""

    format: DataFormat
    batch: int
    channels: int
    spatial: tuple[int, ...]
    has_batch: bool = True
    has_channels: bool = True

    @property
    def channels_last(self) -> bool:
        return self.format is DataFormat.NHWC

    @property
    def rank(self) -> int:
        return len(self.spatial)

    @property
    def pixels(self) -> int:
        return math.prod(self.spatial)

    @property
    def planes(self) -> int:
        """In either format the array is [planes, *spatial, run]."""
        return self.batch * (1 if self.channels_last else self.channels)

    @property
    def run(self) -> int:
        return self.channels if self.channels_last else 1

    @property
    def shape(self) -> tuple[int, ...]:
        batch, channels = (self.batch,) * self.has_batch, (self.channels,) * self.has_channels
        return (*batch, *self.spatial, *channels) if self.channels_last else (*batch, *channels, *self.spatial)


def read_data_format(data_format: Any) -> DataFormat | _Spelling:
    return read_enum("data_format", data_format, DataFormat, also=_SPELLINGS)


def read_layout(
    name: str, shape: tuple[int, ...], data_format: Any, *, least_rank: int = 1, refuse_three_axes: bool = False
) -> Layout:
    """The layout of the array `name`. With `refuse_three_axes`, NCHW and NHWC do not stand for NCW and NWC."""
    spelling = read_data_format(data_format)
    if isinstance(spelling, DataFormat):
        if refuse_three_axes and len(shape) == 3:
            signals, image = ("NCW", "CHW") if spelling is _FIRST else ("NWC", "HWC")
            raise ValueError(
                f"{name} has shape {shape}, which under {spelling.name} could be a batch of signals or one image: "
                f"say which with data_format={signals!r} or data_format={image!r}"
            )
        spelling = _Spelling(spelling)
    others = spelling.has_batch + spelling.has_channels
    least, most = (least_rank, 3) if spelling.rank is None else (spelling.rank, spelling.rank)
    if not least <= len(shape) - others <= most:
        needed = f"{least + others} to {most + others}" if least < most else least + others
        hint = "; 'W', 'HW' and 'DHW' mean a bare signal, image and volume" if len(shape) < 3 and others == 2 else ""
        raise ValueError(f"{name} has shape {shape}, but data_format={data_format!r} needs {needed} axes{hint}")
    sizes = list(shape)
    batch = sizes.pop(0) if spelling.has_batch else 1
    channels = sizes.pop(-1 if spelling.format is _LAST else 0) if spelling.has_channels else 1
    return Layout(spelling.format, batch, channels, tuple(sizes), spelling.has_batch, spelling.has_channels)
