"""A valid call of each public function, for each key of the dispatch table."""

import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

import numbanet as nn

from ._core.operation import OPERATIONS
from ._core.samples import Arrays, Problem

PUBLIC = {name: operation.sample for name, operation in OPERATIONS.items() if operation.sample}


class Call(NamedTuple):
    """A function, with a mode and formats. A mode of None leaves the choice to the function."""

    name: str
    mode: Enum | str | None = None
    data_format: nn.DataFormat | None = None
    filter_format: nn.FilterFormat | None = None

    def __str__(self) -> str:
        mode = f"{type(self.mode).__name__}.{self.mode.name}" if isinstance(self.mode, Enum) else self.mode
        return "-".join(filter(None, [self.name, mode, *[part and part.name for part in self[2:]]]))

    @property
    def function(self) -> Callable[..., Any]:
        return OPERATIONS[self.name].function

    def arguments(self, problem: Problem, dtype: np.dtype | str = "float32") -> dict[str, Any]:
        sample, channels_last = PUBLIC[self.name], self.data_format is nn.DataFormat.NHWC
        arrays = Arrays(problem, np.dtype(dtype), channels_last, (self.filter_format or nn.FilterFormat.OIHW).name)
        arguments = sample.arguments(arrays)
        if self.mode is not None:
            arguments[sample.mode] = self.mode
        if self.data_format:
            arguments["data_format"] = "channels_last" if channels_last else "channels_first"
        if self.filter_format:
            arguments["filter_format"] = self.filter_format
        if sample.forward:
            arguments["dy"] = arrays.any(*sample.forward(**arguments).shape)
        return arguments


def samples(name: str) -> Iterator[Call]:
    """A function's defaults, if it has them, then each of its keys; in both data formats, if it takes one."""
    defaults, sample = OPERATIONS[name].defaults, PUBLIC[name]
    keys = [Call(*record[:4]) for record in nn.kernels() if record.operation == name]
    has_default = not sample.mode or defaults[sample.mode] is not inspect.Parameter.empty
    has_channels = defaults.get("data_format") in nn.DataFormat.__members__  # attention's formats are of another kind
    formats: list[nn.DataFormat | None] = [*nn.DataFormat] if has_channels else [None]
    everything = [Call(name)] * has_default + keys + [Call(name, mode) for mode in sample.named_modes]
    yield from dict.fromkeys(
        key._replace(data_format=key.data_format or each) for key in everything for each in formats
    )
