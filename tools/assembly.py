"""Print the assembly of the kernels that a workload compiles."""

import argparse
import tempfile

import numba

from asv_benchmarks.benchmarks.cases import cases
from asv_benchmarks.benchmarks.problem import Problem
from asv_benchmarks.benchmarks.workloads import Workload
from numbanet._runtime import native


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", help='a line such as "matmul 256x256 256x256"')
    parser.add_argument("names", nargs="*", help="of kernels and routines; with none, they are only listed")
    options, compile_function = parser.parse_args(), native.compile_function

    def compile_and_print(dispatcher, kinds):
        compiled = compile_function(dispatcher, kinds)
        if not options.names:
            print(dispatcher.__name__)
        elif dispatcher.__name__ in options.names:
            print(compiled.machine.emit_assembly(compiled.module.clone()))
        return compiled

    native.compile_function = compile_and_print
    with tempfile.TemporaryDirectory() as numba.config.CACHE_DIR:  # what is on the disk is not compiled again
        for case in cases(Workload("", Problem(options.workload))).values():
            case.run()


if __name__ == "__main__":
    main()
