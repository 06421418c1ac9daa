"""Prints, as JSON, the inner loops of the widest tiles for pairs of bfloat16s, on the CPU that NUMBA_CPU_NAME names.

The code is never run, so that CPU need not be this one. With the argument float32 it prints the usual tiles' loops.
"""

import json
import re
import sys

from numtensor.kernels.cpu.native import build, conv, matmul
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS


def busiest_loop(function):
    """The instructions of the loop without branches that has the most multiplications."""
    machine = cache.target_machine()
    module, _ = build._optimised(function, function.__code__.co_argcount, machine)
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:[^.\n].*\n)*?\tj\w+\t\1\n)", machine.emit_assembly(module), re.MULTILINE)
    body = max((body for _, body in loops), key=lambda body: len(re.findall("vdpbf16ps|vfmadd", body)))
    return [line.strip() for line in body.splitlines()]


if __name__ == "__main__":
    terms = sys.argv[1] if sys.argv[1:] else BFLOAT16_PAIRS
    tiles = {"matmul": matmul.tile(terms, 16, 6, 4, 1), "conv": conv.tile(terms, 16, 6, 4, 1, 0)}
    print(json.dumps({name: busiest_loop(function) for name, function in tiles.items()}))
