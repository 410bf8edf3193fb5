"""Loops that several families of operations share. They know tensors and programs, and no operation."""
