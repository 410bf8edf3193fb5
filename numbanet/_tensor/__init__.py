"""Tensor operations: elementwise arithmetic, reductions, data movement, FFTs and hashing."""
