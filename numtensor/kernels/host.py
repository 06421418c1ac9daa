"""The CPU that kernels are built for."""

from __future__ import annotations

import os
from functools import cache


@cache
def host_cpu() -> tuple[str, str]:
    """Its name and features as LLVM spells them. Numba's two variables override them."""
    import llvmlite.binding as llvm

    if name := os.environ.get("NUMBA_CPU_NAME"):
        features = os.environ.get("NUMBA_CPU_FEATURES", "")
    else:
        name = llvm.get_host_cpu_name()
        features = llvm.get_host_cpu_features().flatten()
    if "+avx512f" in features:
        features += ",-prefer-256-bit"  # LLVM's tuning for Intel would leave half of each vector unused
    return name, features


def host_has(feature: str) -> bool:
    return f"+{feature}" in host_cpu()[1].split(",")
