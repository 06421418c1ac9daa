"""Small dense linear algebra, on LAPACK through NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from numtensor.base.layout import Layout
from numtensor.errors import LinAlgError
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.kernels.formats import FLOATS, require_kernel
from numtensor.kernels.stacks import on_large_stack

Array = np.ndarray[Any, Any]
SMALL_SIDE = 32  # up to here LAPACK uses one thread, and a stack of 128 KiB is enough


def _cofactors(a: Array) -> Array:
    """det(a) * inv(a).mT, and where that has no inverse its limit, through the singular values."""
    a = a.astype(np.float64)
    result = np.empty_like(a)
    singular = np.linalg.slogdet(a)[0] == 0
    result[~singular] = np.linalg.det(a[~singular])[:, None, None] * np.linalg.inv(a[~singular]).mT
    singular, result[singular] = singular & np.isfinite(a).all((-2, -1)), np.nan
    u, values, vt = np.linalg.svd(a[singular])
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[:, None]).prod(-1)
    result[singular] = np.linalg.det(u @ vt)[:, None, None] * (u * others[:, None]) @ vt
    return result


def _cholesky(a: Array) -> Array:
    factor = np.linalg.cholesky(a)
    if np.isnan(factor).any():  # some builds of LAPACK let a NaN pass for a positive pivot
        raise np.linalg.LinAlgError
    return factor


_ROUTINES: dict[str, tuple[Callable[..., Any], str]] = {
    "solve": (np.linalg.solve, "the matrix is singular, so the system has no unique solution"),
    "cholesky": (_cholesky, "the matrix holds NaN or is not positive definite; add a small multiple of the identity"),
    "log_abs_det": (lambda a: np.linalg.slogdet(a)[1], ""),
    "det_sign": (lambda a: np.linalg.slogdet(a)[0], ""),
    "det": (np.linalg.det, ""),
    "cofactors": (_cofactors, "the singular values did not converge"),
}


def linalg(name: str, out: Layout, operands: Sequence[Layout]) -> Run:
    require_kernel(out.dtype, FLOATS)
    routine, failure = _ROUTINES[name]
    if any(side > SMALL_SIDE for each in operands for side in each.shape[-2:]):
        routine = partial(on_large_stack, routine)

    def run(target: int, *addresses: int) -> None:
        try:
            with np.errstate(all="ignore"):
                as_array(out, target)[...] = routine(*map(as_array, operands, addresses))
        except np.linalg.LinAlgError:
            raise LinAlgError(f"linalg.{name}: {failure}") from None

    return run
