"""Time a training step of examples/train_digits.py beside the same network's step in PyTorch."""

import argparse
import importlib
import json
import math
import subprocess
import sys
from functools import partial

import numpy as np
from tabulate import tabulate

from .benchmarks.measure import Case, burst
from .contest import all_cores
from .worker import ROOT, environment

CHECKED_STEPS = 3


def _pytorch_step(digits, network, images: np.ndarray, labels: np.ndarray, channels_last: bool):
    import torch
    from torch import nn

    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    model = nn.Sequential(*block(1, 16), *block(16, 32), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 10))
    *features, w, bias = network.params
    w = w.reshape(10, 4, 4, 32).transpose(0, 3, 1, 2).reshape(w.shape)  # PyTorch flattens channels first
    for parameter, array in zip(model.parameters(), [*features, w, bias], strict=True):
        parameter.data = torch.tensor(array)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model, x = model.to(memory_format=layout), torch.tensor(images).permute(0, 3, 1, 2).clone(memory_format=layout)
    optimizer, targets = torch.optim.SGD(model.parameters(), digits.RATE, digits.MOMENTUM), torch.tensor(labels)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _serve(library: str) -> None:
    """Prints the losses of each way's first steps, and then for each line of input the time of a step."""
    sys.path.insert(0, str(ROOT / "examples"))
    digits = importlib.import_module("train_digits")
    images, _, labels, _ = (array[: digits.BATCH] for array in digits.load_data())
    network = digits.build_network(np.random.default_rng(0))
    if library == "numbanet":
        ways = [partial(digits.step, network, list(map(np.zeros_like, network.params)), images, labels, digits.RATE)]
    else:
        ways = [_pytorch_step(digits, network, images, labels, channels_last) for channels_last in (False, True)]
    print(json.dumps([[step() for _ in range(CHECKED_STEPS)] for step in ways]), flush=True)
    for line in sys.stdin:
        print(min(burst(Case(step), float(line)) for step in ways), flush=True)


def contest(threads: int, rounds: int, seconds: float) -> dict[str, float]:
    """Each library has a process of its own, which is suspended during the other's turn."""
    import psutil

    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "cwd": ROOT,
        "env": environment(threads),
    }
    command = [sys.executable, "-m", __spec__.name, "--serve"]
    processes = {library: psutil.Popen([*command, library], **pipes) for library in ("numbanet", "PyTorch")}
    best = dict.fromkeys(processes, math.inf)
    try:
        ours, theirs = (json.loads(process.stdout.readline()) for process in processes.values())
        if not np.allclose(ours, theirs, rtol=1e-3):
            sys.exit(f"the libraries do not train alike: losses {ours} and {theirs}")
        for library, process in list(processes.items()) * rounds:
            process.resume()
            print(seconds, file=process.stdin, flush=True)
            best[library] = min(best[library], float(process.stdout.readline()))
            process.suspend()
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, all_cores()}), metavar="N")
    parser.add_argument("--rounds", type=int, default=5, help="bursts for each library (default: %(default)s)")
    parser.add_argument("--burst", type=float, default=0.1, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return _serve(options.serve)
    rows = []
    for threads in options.threads:
        ours, theirs = contest(threads, options.rounds, options.burst).values()
        rows.append([threads, 1e3 * ours, 1e3 * theirs, theirs / ours])
    print(tabulate(rows, ["Threads", "numbanet, ms", "PyTorch, ms", "Ratio"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
