"""Convolution.

`functions` reads a call into a `Geometry`. The forward pass and the data gradient become `Correlation`s (one per
stride phase, for the latter), and the filter gradient a `FilterGradient`. Each algorithm registers, for its enum
member, a method that makes a `Recipe` for such a problem; `choice` picks among them by their estimated cycles.

A method cuts its output into boxes. A task copies what its box reads into a *window* in scratch memory, padded and in
the layout that the method likes. So data formats, padding and its modes live in `staging`, and in no kernel.
"""

from . import direct, filter_dots, filter_products, fourier, gather, gemm, implicit_gemm, scatter, winograd
