"""Convolution in a transformed domain, and the guards of its accuracy."""
