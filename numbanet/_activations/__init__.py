"""Activations: their formulas, the kernels that apply them, and their fused form."""
