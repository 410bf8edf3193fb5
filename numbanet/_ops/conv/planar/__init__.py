"""FFT convolution for few channels. The lanes lie inside one tile of one channel, so none is idle.

A task reads a tile (`cells`), transforms it (`planes`), multiplies by the weights' spectrum, transforms back, and
writes the outputs that did not wrap around (`kernels`). The transforms are in float64 whatever the data is, so that
the `guard` has next to nothing to do on float32 data, and sums of whole numbers can be rounded to their exact values.
"""
