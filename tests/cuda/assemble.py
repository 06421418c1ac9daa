"""Compile every CUDA kernel to PTX, assemble it for sm_90 and inspect it. It needs numba-cuda and ptxas, but no GPU.

python -m tests.cuda.assemble [--only PATTERN] [--one-in N] [--keep FOLDER]
"""

from __future__ import annotations

import argparse
import gc
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from numtensor.kernels.cuda.runtime import abi, cache
from numtensor.kernels.planning.fusion import FORMULAS
from tests.support.cuda.catalog import HALVES, Kernel, with_samples

CAPABILITY = (9, 0)
TUNED = ("copy.copy_pieces", "pad.pad", "pad.unpad", "reduce.tree")
CONVOLUTIONS = ("conv.tiled", "conv.thin")
ATTENTION = ("attention.forward", "attention.backward")
# The kernels that must neither spill nor divide integers. Those that take packs of 4 elements load 16 bytes.
NETWORK = ("softmax.", "normalization.", "pooling.", "labels.")
STORES = {8: r"v4\.[bsu]16|v2\.[bfsu]32|[bsu]64", 16: r"v4\.[bfsu]32|v2\.[bfsu]64"}  # by their bytes
DOUBLES = {"float64", "complex128"}
# The derivatives of sinc cancel badly in float32, and so do the others below 0. There both devices use float64.
DEFINED_IN_FLOAT64 = ("sinc", "complex_sinc", "lgamma", "digamma", "trigamma", "i0e_slope", "i1e_slope")
# For an angle above 1e5, CUDA's own sinf, cosf and tanf reduce it in integers and scale the result by this constant.
HUGE_ANGLE = re.compile(r"cvt\.rn\.f64\.s64[^;]*;\s*mul(\.rn)?\.f64[^;]*0d3BF921FB54442D19;\s*cvt\.rn\.f32\.f64[^;]*;")


def find_ptxas() -> str:
    for package in importlib.metadata.distributions(name="nvidia-cuda-nvcc"):
        for file in package.files or ():
            if file.name in ("ptxas", "ptxas.exe"):
                return str(file.locate())
    return shutil.which("ptxas") or sys.exit("ptxas was not found; pip install nvidia-cuda-nvcc")


def faults(kernel: Kernel, ptx: str, report: str) -> list[str]:
    """What is wrong with a kernel, given its PTX and the report of `ptxas -v`."""
    name, found = kernel[0], []
    is_single = name == "pointwise.loop" and DOUBLES.isdisjoint(kernel) and kernel[1] not in DEFINED_IN_FLOAT64
    if kernel[1:2] == ("cast",) and kernel[2] in HALVES and kernel[3] in ("int32", "int64"):
        is_single = False  # by way of float32, such an integer would be rounded twice
    is_single |= name == "update.apply" and "float64" not in kernel
    is_attention = str(name).startswith("attention")
    is_single |= is_attention and "float64" not in kernel
    if name == "fused.loop":
        formula = FORMULAS[str(kernel[1])]
        is_single = DOUBLES.isdisjoint(formula.operands)
        # Without a rounding mode, the assembler may join a product and a sum.
        if {"mul", "add"} <= {each[0] for each in formula.statements} and not (
            re.search(r"\bmul\.rn\.f", ptx) and re.search(r"\badd\.rn\.f", ptx)
        ):
            found.append("a product and a sum that may be rounded as one")
    if is_single or name in ("copy.copy_pieces", "pad.pad"):
        wide = re.findall(r"^\s*(?:@\S+\s+)?([a-z][\w.]*\.f64[\w.]*)", HUGE_ANGLE.sub("", ptx), re.MULTILINE)
        if kernel[:2] == ("pad.pad", 16):  # it moves such elements as two float64s
            wide = [each for each in wide if not each.startswith(("ld.", "st.", "mov."))]
        found += [f"float64 arithmetic: {', '.join(sorted(set(wide)))}"] if wide else []
    is_network = str(name).startswith(NETWORK)
    if name in (*TUNED, *CONVOLUTIONS, "fused.loop") or is_network or is_attention:
        memory = re.findall(r"(\d+) bytes (stack frame|spill stores|spill loads)", report)
        found += [f"{count} bytes {what}" for count, what in memory if int(count)]
        found += [] if len(memory) >= 3 else ["ptxas did not report on spills"]
        found += [f"an integer division: {each}" for each in set(re.findall(r"\b(?:div|rem)\.[su]\d+", ptx))]
    if name in (*TUNED, "fused.loop") or is_network:
        moves_wide = kernel[1] == 16 or name == "pad.pad" or "float32" in kernel or "float64" in kernel
        if (4 in kernel if is_network else moves_wide) and not re.search(
            r"ld\.global\.(v4\.[bfsu]32|v2\.[bfsu]64)", ptx
        ):
            found.append("no 16-byte load")
    if name == "fused.loop" and kernel[2] != 1:
        stored = {formula.operands[place] for place, _ in formula.stores}
        width = 8 if stored <= {"float16", "bfloat16"} else 16  # a pack has at most four elements
        found += [] if re.search(rf"st\.global\.({STORES[width]})", ptx) else [f"no {width}-byte store"]
    if name in ATTENTION:
        wanted = ("ld.global", "st.shared")
        found += [f"no 16-byte {each}" for each in wanted if not re.search(rf"{each}\.(v4\.[bf]32|v2\.[bf]64)", ptx)]
    if name in (*CONVOLUTIONS, *ATTENTION) and not re.search(r"ld\.shared\.(v4\.[bf]32|v2\.[bf]64)", ptx):
        found.append("no 16-byte load from shared memory")
    return found


def check(kernel: Kernel, ptxas: str, folder: Path) -> tuple[list[str], int]:
    """A kernel's faults and its number of registers."""
    from numtensor.kernels.cuda.native import build

    function = cache.body(str(kernel[0]), kernel[1:])
    ptx = build.ptx(function, CAPABILITY)
    path = folder / f"{'_'.join(map(str, kernel))}.ptx"
    path.write_text(ptx)
    command = [ptxas, "-v", "-arch=sm_{}{}".format(*CAPABILITY), str(path), "-o", str(path.with_suffix(".cubin"))]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        return [f"ptxas failed: {result.stderr}"], 0
    found = faults(kernel, ptx, result.stderr)
    # A launch passes 8 bytes for each of the function's parameters, and the driver does not check that.
    parameters = re.findall(r"\.param\s+\.(\w+)", ptx.partition(".entry")[2].partition(")")[0])
    if [each[1:] for each in parameters] != ["64"] * function.__code__.co_argcount:
        found.append(f"its entry takes {parameters}")
    if kernel[0] == "copy.copy_pieces" and build.entry_name(ptx).encode() not in build.cubin(ptx, CAPABILITY):
        found.append("the cubin that the library would load lacks the entry")
    return found, int(re.findall(r"Used (\d+) registers", result.stderr)[-1])


def sample_of(everything: list[Kernel], step: int) -> list[Kernel]:
    """Every `step`th kernel of each builder, and at least one. Variants of a builder differ mostly in their types."""
    by_builder: dict[str | int, list[Kernel]] = {}
    for kernel in everything:
        by_builder.setdefault(kernel[0], []).append(kernel)
    # Sorted by their arguments, the dtypes of one pointwise function are neighbours, so few functions are missed.
    return [kernel for variants in by_builder.values() for kernel in sorted(variants, key=str)[::step]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for names such as pad.pad_4_int32")
    parser.add_argument("--one-in", type=int, default=1, help="take a fixed sample, with every builder in it")
    parser.add_argument("--keep", type=Path, help="a folder for the PTX and the cubins")
    options = parser.parse_args()
    if abi.SIMULATED:
        sys.exit("the simulator cannot compile; unset NUMBA_ENABLE_CUDASIM")
    gc.set_threshold(200_000, 20, 20)  # Numba keeps most of what it makes, and searching that for garbage is slow
    everything = sample_of(with_samples(), options.one_in)
    chosen = [each for each in everything if re.search(options.only, "_".join(map(str, each)))]
    ptxas, started, failed, most = find_ptxas(), time.monotonic(), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for kernel in chosen:
            try:
                found, registers = check(kernel, ptxas, folder)
            except Exception as error:
                found, registers = [f"{type(error).__name__}: {error}"], 0
            failed, most = failed + bool(found), max(most, registers)
            for fault in found:
                print(*kernel, "-", fault, flush=True)
    print(
        f"{len(chosen) - failed} of {len(chosen)} kernels pass for sm_90 under NumPy {np.__version__}, "
        f"in {time.monotonic() - started:.0f} s; the largest takes {most} registers"
    )
    return 1 if failed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
