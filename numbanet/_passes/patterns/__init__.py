"""Recognises the operations that users and exporters spell in many small ones."""

from collections.abc import Sequence
from typing import Any

from ..rewriting import rewritten
from .attention import as_attention
from .formulas import Formulas
from .norms import as_group_norm, with_scale_or_bias


def recognised(outputs: Sequence[Any]) -> list[Any]:
    return rewritten(rewritten(outputs, Formulas()), as_group_norm, with_scale_or_bias, as_attention)
