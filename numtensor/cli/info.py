"""`python -m numtensor info`"""

from __future__ import annotations

import importlib.metadata
import platform

import numtensor
from numtensor.core import devices
from numtensor.kernels import disk_cache
from numtensor.kernels.cpu.runtime import memory
from numtensor.kernels.host import host_cpu, host_has

VECTOR_FEATURES = ("sse4.2", "avx", "avx2", "fma", "avx512f", "neon", "sve")


def describe_cache() -> str:
    sizes = [path.stat().st_size for path in disk_cache.directory().glob("*.kernel")]
    return f"{disk_cache.directory()} ({len(sizes)} kernels, {sum(sizes) / 2**20:.1f} MiB)"


def _gpu() -> str:
    try:
        devices.resolve("cuda")
        gpu = numtensor.cuda.get_device_properties()  # which fails if other processes have filled or locked the GPU
    except RuntimeError as error:
        return f"none: {error}"
    return f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"


def print_info() -> None:
    facts = {
        "numtensor": numtensor.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: importlib.metadata.version(package) for package in ("numba", "llvmlite", "numpy")},
        "CPU": " ".join([host_cpu()[0], *filter(host_has, VECTOR_FEATURES)]),
        "threads": numtensor.get_num_threads(),
        "GPU": _gpu(),
        "kernel cache": describe_cache(),
        "buffer pool": f"at most {memory.POOL_BYTES >> 20} MiB",
    }
    for label, value in facts.items():
        print(f"{label:14}{value}")
