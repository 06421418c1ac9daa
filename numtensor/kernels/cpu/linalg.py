"""Small dense linear algebra, on LAPACK through NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.errors import LinAlgError
from numtensor.kernels.cpu.memory import as_array
from numtensor.kernels.cpu.program import Run
from numtensor.layout import Layout

_ROUTINES: dict[str, tuple[Callable[..., Any], str]] = {
    "solve": (np.linalg.solve, "the matrix is singular, so the system has no unique solution"),
    "cholesky": (np.linalg.cholesky, "the matrix is not positive definite; add a small multiple of the identity"),
    "log_abs_det": (lambda a: np.linalg.slogdet(a)[1], ""),
    "det_sign": (lambda a: np.linalg.slogdet(a)[0], ""),
}


def linalg(name: str, out: Layout, operands: Sequence[Layout]) -> Run:
    routine, failure = _ROUTINES[name]

    def run(target: int, *addresses: int) -> None:
        try:
            with np.errstate(all="ignore"):
                as_array(out, target)[...] = routine(*map(as_array, operands, addresses))
        except np.linalg.LinAlgError:
            raise LinAlgError(f"linalg.{name}: {failure}") from None

    return run
