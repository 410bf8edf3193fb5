"""Softmax and cross-entropy, over any axis and without a transpose."""
