"""OpenCV, with the function that it has for each filter. `filter2D` changes to an FFT by itself."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from ..benchmarks.measure import Case
from ..benchmarks.problem import Problem, as_filter, operands
from ..benchmarks.workloads import Workload

VERSION = cv2.__version__


def _filter(problem: Problem) -> Callable[[], np.ndarray] | None:
    (x, *weights), options = operands(problem)
    border = {"borderType": cv2.BORDER_CONSTANT if options.get("mode") == "constant" else cv2.BORDER_REFLECT}
    match problem.operation:
        case "correlate":
            return partial(cv2.filter2D, x, cv2.CV_32F if "output" in options else -1, *weights, **border)
        case "correlate1d":  # as an image of one row
            return lambda: cv2.filter2D(x[None], -1, weights[0][None], **border)[0]
        case "gaussian_filter":
            taps = 2 * int(4 * options["sigma"] + 0.5) + 1
            return partial(cv2.GaussianBlur, x, (taps, taps), options["sigma"], **border)
        case "uniform_filter":
            return partial(cv2.blur, x, (options["size"],) * 2, **border)
        case "maximum_filter":  # its default border gives the same result as a reflection
            return partial(cv2.dilate, x, np.ones((options["size"],) * 2, np.uint8))
        case "sobel":
            return partial(cv2.Sobel, x, -1, 1, 0, **border)
        case "laplace" if x.ndim == 2:
            return partial(cv2.Laplacian, x, -1, **border)
    return None


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    cv2.setNumThreads(threads)
    problem, read = as_filter(workload.problem)
    run = problem and _filter(problem)
    return {"": Case(run, read)} if run else {}
