"""Recognises the operations that users and exporters spell in many small ones."""

from collections.abc import Sequence
from typing import Any

from ..rewriting import rewritten
from .attention import as_attention
from .formulas import Formulas
from .log_softmax import as_log_softmax
from .norms import as_group_norm, with_scale_or_bias


def recognised(outputs: Sequence[Any]) -> list[Any]:
    return rewritten(rewritten(outputs, Formulas()), as_log_softmax, as_group_norm, with_scale_or_bias, as_attention)
