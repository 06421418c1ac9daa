"""The inputs of workloads. A plain shape stands for random floats in the race's dtype."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Indices:
    shape: tuple
    below: int


@dataclass
class Mask:
    """About half of its elements hold."""

    shape: tuple


@dataclass
class Fractions:
    """Floats between 0 and 1 that keep away from both ends."""

    shape: tuple


@dataclass
class Complex:
    shape: tuple


@dataclass
class Symmetric:
    shape: tuple


@dataclass
class PositiveDefinite:
    shape: tuple


@dataclass
class Bfloat16:
    """NumPy has no such dtype, so the values are rounded when they become a tensor."""

    shape: tuple


def as_array(wanted, rng, dtype):
    def floats(shape):
        return 0.2 * rng.standard_normal(shape, dtype=dtype)

    match wanted:
        case Indices(shape, below):
            return rng.integers(0, below, shape)
        case Mask(shape):
            return floats(shape) > 0
        case Fractions(shape):
            return 0.05 + 0.9 * rng.random(shape, dtype=dtype)
        case Complex(shape):
            return floats(shape) + 1j * floats(shape)
        case Symmetric(shape):
            matrices = floats(shape)
            return np.ascontiguousarray(matrices + matrices.swapaxes(-1, -2))
        case PositiveDefinite(shape):
            factors = floats(shape)
            return factors @ factors.swapaxes(-1, -2) + np.eye(shape[-1], dtype=dtype)
        case Bfloat16(shape):
            return floats(shape)
    return floats(wanted)


def as_tensor(T, wanted, array):
    tensor = T.tensor(array)
    return tensor.bfloat16() if isinstance(wanted, Bfloat16) else tensor
