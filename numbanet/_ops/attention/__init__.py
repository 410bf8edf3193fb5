"""Attention and its gradients."""

from .functions import attention, attention_backward

__all__ = ["attention", "attention_backward"]
