"""Convolution.

The rules read a call into a `Geometry`. The forward pass and the data gradient become `Correlation`s (one per stride
phase, for the latter), and the filter gradient a `FilterGradient`. Each kernel's file makes a `Candidate` for such a
problem, `algorithms` offers those under the enum members, and `choice` says which keys a call may choose among.

A kernel cuts its output into boxes. A task copies what its box reads into a *window* in scratch memory, padded and in
the layout that the kernel likes. So data formats, padding and its modes live in `staging`, and in no kernel.
"""

from . import algorithms
