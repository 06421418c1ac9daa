"""Plans for standardisation."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.program import bits, nothing
from numtensor.kernels.cuda.sets import Dim, Schedule, on_contiguous


def _dims(sets: Ints) -> list[Dim]:
    return [Dim(size, within) for size, within in zip(sets, (False, True, False, True))]


def moments(x: Layout, sets: Ints, centres: bool) -> Run:
    """run(out, x[, running mean, running variance, momentum]). Running statistics are contiguous, or 0 for none.

    float64 takes a second pass round the mean of the first, since no wider type holds the digits that cancel, or
    the squares.
    """
    launch = Schedule("normalization.moments", x.dtype, _dims(sets)).totalled(maps=False)
    guess_bytes = 0 if x.dtype.has_wider_accumulator else 2 * x.dtype.itemsize * sets[0] * sets[2]
    about_zero = int(not centres)

    def run(out: int, values: int, mean: int = 0, variance: int = 0, momentum: float = 0.0) -> None:
        guesses = memory.allocate(guess_bytes) if guess_bytes else None
        if guesses:
            launch(guesses.address, values, 0, 0, 0, 0, 0, about_zero)
        tracking = mean, variance, bits(momentum, dtypes.float64)
        launch(out, values, 0, guesses.address if guesses else 0, *tracking, about_zero)

    return on_contiguous(run, [x])


def over_sets(name: str, tensors: Sequence[Layout], takes_eps: bool, sets: Ints, centres: bool) -> Run:
    """run(out, *tensors[, eps]) applies the primitive of that name to the shape `sets`, into a contiguous `out`."""
    element = tensors[0].dtype
    if not math.prod(sets):  # nothing reads the moments of empty sets
        return nothing
    if name == "moments":
        return moments(tensors[0], sets, centres)
    if name == "standardize":
        forward = Schedule("normalization.normalize", element, _dims(sets)).map_only()
        return on_contiguous(lambda out, x, known, eps: forward(out, x, 0, known, bits(eps, element)), tensors)
    backward = Schedule("normalization.backward", element, _dims(sets)).totalled(maps=True)

    def run(out: int, g: int, x: int, known: int, eps: float) -> None:
        backward(out, g, x, known, bits(eps, element), 0, 0, 0, int(not centres))

    return on_contiguous(run, tensors)
