"""From a primitive's name and layouts to a kernel of our own, or to a routine on arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.base.layout import Layout
from numtensor.errors import LinAlgError
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.matrices import direct, exponential, medium, small, spectral
from numtensor.kernels.cpu.matrices.lapack import MOST_ELEMENTS, Array, Failure, too_large
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.kernels.cpu.runtime.program import program, wrapping
from numtensor.kernels.planning.factors import Factor, packing

Routine = Callable[..., None]  # takes the result and the operands, as arrays with one leading dim


def _unpacked(packed: Array, factors: Sequence[Factor]) -> list[Array]:
    parts = [packed[:, factor.start : factor.stop] for factor in factors]
    return [
        part.reshape(len(part), *factor.shape[::-1]).mT if len(factor.shape) == 2 else part
        for part, factor in zip(parts, factors)
    ]


def _routine(name: str, rows: int, columns: int, options: tuple[Any, ...]) -> Routine:
    if name in _SPECTRAL:
        routine = _SPECTRAL[name][options[0]]
        factors = packing(name, rows, columns, options[0])
        return lambda out, a: routine(*_unpacked(out, factors), a)
    if name == "qr":
        factors = packing(name, rows, columns, options[0])
        return lambda out, a: direct.qr(*_unpacked(out, factors), a)  # type: ignore[call-arg]
    if name == "matrix_exp":
        return exponential.matrix_exp
    factors = packing("lu", rows, columns, 0)
    routine = getattr(direct, "solve" if name == "inverse" else name)
    if name in ("lu", "ldl", "geqrf"):
        return lambda out, a: routine(*_unpacked(out, factors), a, *options)
    # These get their matrix only for the sake of its derivatives, and read its LU factors.
    if name == "solve":
        return lambda out, a, b, lu: routine(out, *_unpacked(_adjacent(lu), factors), b, *options)
    if name == "inverse":
        return lambda out, a, lu: routine(out, *_unpacked(_adjacent(lu), factors), None, False, *options)
    if name in ("det", "det_sign", "log_abs_det"):
        return lambda out, a, lu: routine(out, *_unpacked(lu, factors))
    return lambda *arrays: routine(*arrays, *options)


_SPECTRAL: dict[str, tuple[Routine, Routine]] = {  # without vectors, and with them
    "eigh": (spectral.eigvalsh, spectral.eigh),
    "eig": (spectral.eigvals, spectral.eig),
    "svd": (spectral.svdvals, spectral.svd),
}


def _adjacent(packed: Array) -> Array:
    return packed if packed.strides[1] == packed.itemsize else packed.copy()


def _on_arrays(routine: Routine, out: Layout, operands: Sequence[Layout]) -> Run:
    leading = operands[0].shape[:-2]
    layouts = (out, *operands)
    shapes = [(math.prod(leading), *layout.shape[len(leading) :]) for layout in layouts]

    def run(*addresses: int) -> None:
        arrays = [as_array(layout, at).reshape(shape) for layout, at, shape in zip(layouts, addresses, shapes)]
        try:
            with np.errstate(all="ignore"):
                routine(*arrays)
        except Failure as failure:
            position, complaint = failure.args
            index = [int(each) for each in np.unravel_index(position, leading)] if leading else None
            raise LinAlgError(f"in batch element {index}, {complaint}" if index else complaint) from None

    return run


def plan(name: str, out: Layout, operands: Sequence[Layout], options: tuple[Any, ...]) -> Run:
    if not out.numel:
        return program([])
    rows, columns = operands[0].shape[-2:]
    if rows * columns > MOST_ELEMENTS and name != "matrix_exp":
        raise too_large()
    by_routine = _on_arrays(_routine(name, rows, columns, options), out, operands)
    launch = small.plan(name, out, operands, options) or medium.plan(name, out, operands, options)
    if launch is None:
        return by_routine

    def run(*addresses: int) -> None:
        if launch(*addresses):
            by_routine(*addresses)

    return wrapping(launch, run)
