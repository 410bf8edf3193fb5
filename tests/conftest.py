"""Makes the most of two workers on two cores."""

import gc
import os

# The references' products are small, and BLAS's idle threads would spin on the other worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_collection_modifyitems(items):
    """Each worker starts with half of the list. With convolutions last, only one of them compiles those."""
    items.sort(key=lambda item: "conv" in item.nodeid)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks Numba's modules and the whole list of tests
