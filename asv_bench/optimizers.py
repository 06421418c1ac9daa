"""The time of one optimiser step beside PyTorch's, as a table. Run `python -m asv_bench.optimizers`."""

import importlib
import subprocess
import sys
import timeit

CASES = [
    (name, options, count, size)
    for name, options in (("SGD", {"momentum": 0.9}), ("Adam", {}))
    for count, size in ((10, 64), (4, 1 << 20))
]
RUNNERS = {"numtensor": ("numtensor", ""), "PyTorch": ("torch", ""), "PyTorch, `fused=True`": ("torch", "fused")}


def microseconds(library, name, options, count, size):
    params = [library.randn(size, requires_grad=True) for _ in range(count)]
    for param in params:
        param.grad = library.randn(size)
    step = getattr(library.optim, name)(params, **options).step
    calls = max(1, int(0.02 / min(timeit.repeat(step, number=1, repeat=3))))
    return min(timeit.repeat(step, number=calls, repeat=15)) / calls * 1e6


def main():
    columns = []
    for arguments in RUNNERS.values():  # each in its own process, since idle thread pools spin
        columns.append(subprocess.check_output([sys.executable, __file__, *arguments], text=True).split())
    print("| optimiser | parameters |", " | ".join(RUNNERS), "|\n|", " | ".join(["---"] * 5), "|")
    for (name, options, count, size), *times in zip(CASES, *columns):
        label = " with ".join([name, *options])
        print(f"| {label} | {count} of {size:,} elements |", " | ".join(f"{time} µs" for time in times), "|")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        library, extra = importlib.import_module(sys.argv[1]), {"fused": True} if sys.argv[2] else {}
        print(*(f"{microseconds(library, name, options | extra, *sizes):,.0f}" for name, options, *sizes in CASES))
