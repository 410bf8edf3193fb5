"""Give PyTensor's Numba backend numbanet's 2-D convolution, and time a loss with its gradients before and after.

PyTensor writes both gradients of a convolution as convolutions, so one adapter serves all three.
"""

import argparse
import timeit
import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba import njit
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.tensor.signal.conv import Convolve2d, convolve2d

import numbanet as nn


@njit(cache=True)
def convolve(a, b, is_full):
    """`scipy.signal.convolve` of two arrays of one dtype. It flips the kernel, which `nn.conv` does not."""
    image, kernel = (a, b) if a.size >= b.size else (b, a)
    (height, width), (rows, columns) = image.shape, kernel.shape
    if is_full:
        return nn.conv_backward_data(image, kernel, (height + rows - 1, width + columns - 1), data_format="HW")
    shape = height - rows + 1, width - columns + 1
    if shape[0] * shape[1] < kernel.size:  # a few long sums, as in the gradient of a filter
        return nn.conv_backward_filter(image, kernel[::-1, ::-1], shape, data_format="HW")
    return nn.conv(image, kernel[::-1, ::-1], data_format="HW")


def install() -> None:
    """Functions that are compiled from now on use numbanet for floating-point convolutions."""
    stock = numba_funcify.dispatch(Convolve2d)

    @numba_funcify.register(Convolve2d)
    def adapt(op, node, **options):
        dtype = np.dtype(node.outputs[0].dtype).type
        if dtype not in (np.float32, np.float64):
            return stock(op, node, **options)
        return njit(lambda a, b, is_full: convolve(a.astype(dtype), b.astype(dtype), is_full))


def compile_loss(mode: str = "valid"):
    """The energy of a filtered image, and its gradients with respect to the image and the kernel."""
    image, kernel = pt.fmatrix("image"), pt.fmatrix("kernel")
    loss = pt.mean(convolve2d(image, kernel, mode=mode) ** 2)
    with warnings.catch_warnings(action="ignore"):  # the stock backend says that it calls back into Python
        return pytensor.function([image, kernel], [loss, *pytensor.grad(loss, [image, kernel])], mode="NUMBA")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256, help="of the image (default: %(default)s)")
    parser.add_argument("--kernel", type=int, default=7, help="default: %(default)s")
    options = parser.parse_args()
    if not 1 <= options.kernel <= options.size:
        parser.error("--kernel must lie between 1 and --size")
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((size, size), np.float32) for size in (options.size, options.kernel)]
    stock = compile_loss()
    install()
    ours = compile_loss()
    error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours(*arrays), stock(*arrays)))
    print(f"Largest difference in the loss and its gradients: {error:.1e}")
    for name, function in ("PyTensor's own", stock), ("With numbanet", ours):
        print(f"{name}: {1e3 * min(timeit.repeat(lambda f=function: f(*arrays), number=1, repeat=20)):.2f} ms")


if __name__ == "__main__":
    main()
