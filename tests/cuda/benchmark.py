"""Time pad, its backward, cat and sum on a GPU, beside PyTorch and a copy from device memory to device memory.

python -m tests.cuda.benchmark [--mib 256]

Both libraries work on the same memory, and their results are compared first. A time is the median over rounds of
calls in a row, by the wall clock, so it includes whatever of Python's cost the GPU cannot hide.
"""

from __future__ import annotations

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numtensor

MODES = ("constant", "reflect", "replicate", "circular")
ROUNDS, CALLS = 7, 20
SHARE_OF_COPY, AGAINST_PYTORCH, BACKWARD_AGAINST_PYTORCH = 0.8, 1.0, 1.5
Call = Callable[[], Any]


def workloads(lib: Any, images: Any, slope: Any) -> Iterator[tuple[str, Call]]:
    """Each reads all of `images`, [N, 64, 256, 256], or of `slope`, which has the shape of their padded form."""
    pad, leaf = lib.nn.functional.pad, images.detach().requires_grad_()
    for mode in MODES:
        yield f"pad, {mode}", partial(pad, images, (2, 2, 2, 2), mode)
    for mode in MODES:
        padded = pad(leaf, (2, 2, 2, 2), mode)
        yield f"pad backward, {mode}", lambda y=padded: lib.autograd.grad(y, leaf, slope, retain_graph=True)[0]
    for count, dim in (2, 0), (4, 1), (2, 3), (64, 1):
        parts = [part.contiguous() for part in images.chunk(count, dim)]
        yield f"cat, {len(parts)} parts along dim {dim}", partial(lib.cat, parts, dim)
    yield "sum, all", images.sum
    yield "sum, inner (rows of 4096)", partial(images.view(-1, 4096).sum, 1)
    yield "sum, outer (4096 columns)", partial(images.view(-1, 4096).sum, 0)
    yield "sum, short rows (of 4)", partial(images.view(-1, 4).sum, 1)


def seconds(call: Call) -> float:
    times = []
    for _ in range(1 + ROUNDS):
        numtensor.cuda.synchronize()  # the libraries share a context, so this waits for both
        started = time.perf_counter()
        for _ in range(CALLS):
            call()
        numtensor.cuda.synchronize()
        times.append((time.perf_counter() - started) / CALLS)
    return statistics.median(times[1:])


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mib", type=int, default=256, help="the size of the input, a multiple of 16")
    mib = parser.parse_args(arguments).mib
    if mib <= 0 or mib % 16:
        parser.error("--mib must be a positive multiple of 16")
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        sys.exit("the benchmark needs a real GPU and a CUDA build of PyTorch")

    # Whole numbers, so that every order of summing gives the same result.
    images, slope = (numtensor.randint(-4, 5, (mib // 16, 64, n, n), device="cuda").float() for n in (256, 260))
    theirs = torch.from_dlpack(images), torch.from_dlpack(slope)
    copy = 2 * (mib << 20) / seconds(partial(torch.empty_like(theirs[0]).copy_, theirs[0]))
    print(f"{torch.cuda.get_device_name(0)}, PyTorch {torch.__version__}, {mib} MiB of float32")
    print(f"A copy moves {copy / 1e9:.0f} GB/s, counting what it reads and what it writes.\n")
    print("| op | numtensor, µs | PyTorch, µs | speed-up | of the copy's bandwidth | targets |")
    print("| --- | --- | --- | --- | --- | --- |")
    wrong = 0
    for (name, ours), (_, peer) in zip(workloads(numtensor, images, slope), workloads(torch, *theirs), strict=True):
        result = ours()
        if not torch.equal(torch.from_dlpack(result), peer()):
            print(f"| {name} | | | | | WRONG RESULT |")
            wrong += 1
            continue
        # The backward of a constant pad has no need to read the border.
        read = slope if "backward" in name and "constant" not in name else images
        own, other = seconds(ours), seconds(peer)
        share = 4 * (read.numel() + result.numel()) / own / copy
        met = share >= SHARE_OF_COPY and other / own >= (
            BACKWARD_AGAINST_PYTORCH if "backward" in name else AGAINST_PYTORCH
        )
        cells = (
            name,
            f"{own * 1e6:.0f}",
            f"{other * 1e6:.0f}",
            f"{other / own:.2f}",
            f"{share:.0%}",
            "met" if met else "missed",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
