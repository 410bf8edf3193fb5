"""The operations behind `numbanet.ndimage`. Their options mean what SciPy's do."""

from .separable import extreme_filter, gaussian_filter, sobel, uniform_filter
from .stencils import correlate, laplace
