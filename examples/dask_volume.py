"""Blur a large 3-D volume block by block on a Dask cluster, and check the result against one call in one process."""

import argparse
import sys
import time

import dask.array as da
import numba
import numpy as np
from dask.distributed import Client

import numbanet as nn

RADIUS = 2


def gaussian(radius: int) -> np.ndarray:
    line = np.exp(-2 * (np.arange(-radius, radius + 1) / radius) ** 2)
    cube = np.einsum("i,j,k->ijk", line, line, line)
    return (cube / cube.sum()).astype(np.float32)


def blur(volume: np.ndarray) -> np.ndarray:
    # A direct sum adds a voxel's terms in one order whatever the block's shape, so the blocks match to the bit.
    return nn.conv(volume, gaussian(RADIUS), padding="same", data_format="DHW", algorithm="direct")


def blur_block(block: np.ndarray) -> np.ndarray:
    numba.set_num_threads(1)  # Dask already runs a block on every core
    return blur(block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=384, help="voxels along each axis (default: %(default)s)")
    parser.add_argument("--block", type=int, default=128, help="the same for a block (default: %(default)s)")
    parser.add_argument("--scheduler", help="address of a cluster whose workers have numbanet (default: a local one)")
    options = parser.parse_args()
    if min(options.size, options.block) < RADIUS:
        parser.error(f"--size and --block must be at least {RADIUS}")

    volume = da.random.default_rng(0).random((options.size,) * 3, np.float32, chunks=options.block)
    blurred = volume.map_overlap(blur_block, depth=RADIUS, boundary="none", meta=np.empty((0, 0, 0), np.float32))
    try:
        client = Client(options.scheduler) if options.scheduler else Client(dashboard_address=None)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot connect to {options.scheduler}: {error}")
    with client:
        start = time.perf_counter()
        whole, result = da.compute(volume, blurred)
        seconds, workers = time.perf_counter() - start, len(client.nthreads())
    print(f"{options.size}³ voxels in {blurred.npartitions} blocks on {workers} workers: {seconds:.1f} s")
    if not np.array_equal(result, blur(whole)):
        sys.exit("the result differs from that of a single process")
    print("equal to the result of a single process")


if __name__ == "__main__":
    main()
