"""Recipes for the tensors in a sample. Unless one names a dtype, it takes the dtype under test."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

FLOATS = ("float32", "float64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
NUMBERS = INTEGERS + FLOATS
ALL = ("bool", *NUMBERS)
COMPLEX = ("complex64", "complex128")  # not among ALL: a row asks for them with `takes_complex`


@dataclass(frozen=True)
class Operand:
    draw: Callable  # (rng, dtype) -> array
    label: str
    dtype: str | None = None
    is_smooth: bool = True  # finite differences mean something around its values
    is_batchable: bool = True
    can_be_complex: bool = True

    def __repr__(self):
        return f"{self.dtype or ''}{self.label}"


@dataclass(frozen=True)
class Dtype:
    """A `dtype=` argument; with no name, the dtype under test."""

    name: str | None = None


def X(*shape, low=-3.0, high=3.0, dtype=None, nonzero=False):
    """Uniform values. Integers have ties, and floats have none. Imaginary parts lie in as wide a range around 0."""

    def draw(rng, dtype):
        if dtype in COMPLEX:
            return draw(rng, "float64") + 0.5j * (high - low) * rng.uniform(-1, 1, shape)
        if dtype in FLOATS:
            values = rng.uniform(low, high, shape)
            return np.where(abs(values) < 0.5, values + 1.5, values) if nonzero else values
        least = math.ceil(low if dtype.startswith("int") else max(low, 0))
        values = rng.integers(least, max(least, 1 if dtype == "bool" else math.floor(high)), shape, endpoint=True)
        return np.where(values == 0, 1, values) if nonzero else values

    return Operand(draw, str(list(shape)), dtype)


def given(values, dtype=None, smooth=False):
    return Operand(lambda rng, dtype: np.array(values), f"given{values}", dtype, smooth)


def extremes(*shape, nonzero=False):
    """The edge cases of the dtype, along the dim of `shape` that is -1."""

    def draw(rng, dtype):
        if dtype in FLOATS:
            values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-30, 60.0, -60.0, 1e30]
        else:
            low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            values = [n for n in (low, high, 0, 1, -1, 2, -3) if low <= n <= high and (n or not nonzero)]
        return rng.permutation(np.array(values, dtype)).reshape(shape or -1)

    return Operand(draw, f"extremes{list(shape)}", is_smooth=False, can_be_complex=False)


def index(*shape, size, negative=False, dtype="int64"):
    """Places in a dim of `size`, which may repeat."""
    return Operand(lambda rng, _: rng.integers(-size * negative, size, shape), f"index{list(shape)}", dtype)


def distinct(*shape, size):
    """Places in a dim of `size`, none twice along the last dim."""

    def draw(rng, _):
        return np.argsort(rng.random((*shape[:-1], size)))[..., : shape[-1]]

    return Operand(draw, f"distinct{list(shape)}", "int64")


def mask(*shape):
    return X(*shape, dtype="bool")


def sizing(operand):
    """An operand whose values set the result's shape, so vmap must refuse to batch it."""
    return replace(operand, is_batchable=False)


def invertible(*shape):
    """Well conditioned, with determinants of both signs."""

    def draw(rng, dtype):
        values = rng.uniform(-1, 1, shape) + np.eye(shape[-1]) * rng.choice([-4, 4], (*shape[:-1], 1))
        return values + 1j * rng.uniform(-1, 1, shape) if dtype in COMPLEX else values

    return Operand(draw, f"invertible{list(shape)}")
