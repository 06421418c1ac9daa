"""The command line: `python -m numtensor info` and `python -m numtensor warmup`."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import sys
import time

import numtensor
from numtensor.cli import warmup
from numtensor.core import devices
from numtensor.kernels import disk_cache
from numtensor.kernels.cpu.runtime import memory
from numtensor.kernels.host import host_cpu, host_has

VECTOR_FEATURES = ("sse4.2", "avx", "avx2", "fma", "avx512f", "neon", "sve")
BAR = 30


def _cache() -> str:
    sizes = [path.stat().st_size for path in disk_cache.directory().glob("*.kernel")]
    return f"{disk_cache.directory()} ({len(sizes)} kernels, {sum(sizes) / 2**20:.1f} MiB)"


def _gpu() -> str:
    try:
        devices.resolve("cuda")
    except RuntimeError as error:
        return f"none: {error}"
    return "cuda:0"


def info() -> None:
    facts = {
        "numtensor": numtensor.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: importlib.metadata.version(package) for package in ("numba", "llvmlite", "numpy")},
        "CPU": " ".join([host_cpu()[0], *filter(host_has, VECTOR_FEATURES)]),
        "threads": numtensor.get_num_threads(),
        "GPU": _gpu(),
        "kernel cache": _cache(),
        "buffer pool": f"at most {memory.POOL_BYTES >> 20} MiB",
    }
    for label, value in facts.items():
        print(f"{label:14}{value}")


def warm_up(names: list[str], dtype: str) -> None:
    start = time.perf_counter()
    numtensor.set_default_dtype(getattr(numtensor, dtype))
    for done, name in enumerate([*names, "done"]):
        bar = f"[{'#' * (BAR * done // len(names)):{BAR}}] {done}/{len(names)} {name:12}"
        print(bar, end="\r" if sys.stderr.isatty() and done < len(names) else "\n", file=sys.stderr, flush=True)
        if done < len(names):
            warmup.GROUPS[name]()
    print(f"{time.perf_counter() - start:.0f} s; the kernel cache is {_cache()}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m numtensor")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, CPU features, threads, devices and the kernel cache")
    warming = commands.add_parser("warmup", help="compile the common CPU kernels into the cache")
    warming.add_argument("--only", nargs="+", choices=list(warmup.GROUPS), default=list(warmup.GROUPS))
    warming.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    args = parser.parse_args(arguments)
    if args.command == "info":
        info()
    else:
        warm_up(args.only, args.dtype)


if __name__ == "__main__":
    main()
