"""Attention and its gradients."""

__all__: list[str] = []
