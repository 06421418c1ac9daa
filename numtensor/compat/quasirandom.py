"""Sobol sequences, on SciPy's generator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.stats import qmc

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.operations.creation import tensor
from numtensor.operations.joining import cat
from numtensor.operations.random import randint


class SobolEngine:
    """Points that fill the unit cube evenly. They are PyTorch's without `scramble`, and other ones with it."""

    MAXBIT = 30
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine: the dimension must be from 1 to {self.MAXDIM}, not {dimension}")
        self.dimension = dimension
        self.scramble = scramble
        self.seed = seed
        if scramble and seed is None:
            seed = int(randint(2**62, (), device="cpu"))
        self._engine = qmc.Sobol(dimension, scramble=scramble, bits=self.MAXBIT, seed=seed)

    @property
    def num_generated(self) -> int:
        return self._engine.num_generated

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: Any = None) -> Tensor:
        """The next `n` points, as rows."""
        if n < 0:
            raise ValueError(f"draw: the number of points cannot be negative, as {n} is")
        # SciPy warns if its first count is no power of two, so the first point is drawn alone.
        parts = [self._engine.random(count) for count in (min(n, 1), n - 1) if count > 0]
        points = tensor(np.concatenate(parts or [np.empty((0, self.dimension))]), dtype=dtype or dtypes.default)
        return points if out is None else cat([points], out=out)  # type: ignore[call-arg]

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: Any = None) -> Tensor:
        """The next 2 ** m points. With those drawn before, they must make a power of two."""
        if (total := self.num_generated + 2**m).bit_count() != 1:
            raise ValueError(f"draw_base2: that would make {total} points, which is no power of two; use draw")
        return self.draw(2**m, out, dtype)

    def reset(self) -> Self:
        self._engine.reset()
        return self

    def fast_forward(self, n: int) -> Self:
        if n:
            self._engine.fast_forward(n)
        return self
