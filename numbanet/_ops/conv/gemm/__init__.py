"""Convolution as matrix products."""
