"""Element types and PyTorch's rules for promoting them."""

from __future__ import annotations

import builtins
import math
from typing import Any, Self

import numpy as np

Number = builtins.bool | int | float
BOOLEAN, INTEGRAL, FLOATING = range(3)


class dtype:
    """The type of a tensor's elements. There is one object for each type."""

    __slots__ = ("is_floating_point", "is_signed", "itemsize", "kind", "name", "numpy")
    is_complex = False
    name: str
    numpy: np.dtype[Any]
    kind: int
    itemsize: int
    is_floating_point: builtins.bool
    is_signed: builtins.bool

    def __new__(cls, *args: Any) -> Self:
        raise TypeError("dtype: there are no others than numtensor's own, such as numtensor.float32")

    def __repr__(self) -> str:
        return f"numtensor.{self.name}"

    def __reduce__(self) -> str:
        return self.name


def _define(name: str) -> dtype:
    new = object.__new__(dtype)
    new.name, new.numpy = name, np.dtype(name)
    new.kind, new.itemsize = {"b": BOOLEAN, "f": FLOATING}.get(new.numpy.kind, INTEGRAL), new.numpy.itemsize
    new.is_floating_point, new.is_signed = new.kind == FLOATING, new.numpy.kind in "if"
    return new


ALL = tuple(map(_define, ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")))
bool, uint8, int8, int16, int32, int64, float32, float64 = ALL
BY_NAME = {each.name: each for each in ALL}
default = float32


class RefusedDtype:
    """A PyTorch dtype that numtensor lacks. It exists so that using it gives an error with its name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"numtensor.{self.name}"


def refusal(op: str, name: str) -> TypeError:
    remedy = "keep the real and imaginary parts in two tensors" if "complex" in name else "convert to one of those"
    return TypeError(f"{op}: dtype {name} is not supported. The dtypes are {', '.join(BY_NAME)}; {remedy}.")


def check(op: str, value: Any) -> dtype:
    """The dtype that a `dtype=` argument stands for."""
    if type(value) is dtype:
        return value
    if isinstance(value, RefusedDtype):
        raise refusal(op, value.name)
    if value is complex:
        raise refusal(op, "complex128")
    if value is float or value is int or value is builtins.bool:
        return {float: float64, int: int64, builtins.bool: bool}[value]
    raise TypeError(f"{op}: dtype must be a numtensor dtype such as numtensor.float32, not {value!r}")


def from_numpy(op: str, value: np.dtype[Any]) -> dtype:
    if value.name not in BY_NAME:
        raise refusal(op, value.name)
    return BY_NAME[value.name]


def of_number(number_type: type) -> dtype:
    return bool if number_type is builtins.bool else int64 if number_type is int else default


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that holds both, where any float outranks any integer."""
    type1, type2 = check("promote_types", type1), check("promote_types", type2)
    if {type1, type2} == {uint8, int8}:
        return int16
    return max(type1, type2, key=lambda each: (each.kind, each.itemsize))


def floating(value: dtype) -> dtype:
    return value if value.is_floating_point else default


def limits(value: dtype) -> tuple[Number, Number]:
    if value.kind == FLOATING:
        return -math.inf, math.inf
    if value.kind == BOOLEAN:
        return False, True
    bits = 8 * value.itemsize - value.is_signed
    return -(1 << bits) * value.is_signed, (1 << bits) - 1


def convert(op: str, number: Number, to: dtype) -> Number:
    """`number` as the Python type that matches `to`, refusing one that would overflow."""
    if to.kind == BOOLEAN:
        return builtins.bool(number)
    if to.kind == FLOATING:
        if to is float64 or not 3.4028235677973366e38 <= abs(number) < math.inf:
            return float(number)
    else:
        low, high = limits(to)
        if (-high if to is uint8 else low) - 1 < number < high + 1:  # as in PyTorch, -1 is 255 in uint8
            return int(number)
    raise RuntimeError(f"{op}: value {number} cannot be converted to {to.name} without overflow; use a wider dtype")


class finfo:
    """The range and precision of a float dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        chosen = default if type is None else check("finfo", type)
        if not chosen.is_floating_point:
            raise TypeError(f"finfo: {chosen.name} is no float dtype; use iinfo")
        facts = np.finfo(chosen.numpy)
        self.dtype, self.bits = chosen.name, facts.bits
        self.eps, self.resolution = float(facts.eps), 10.0**-facts.precision
        self.min, self.max = float(facts.min), float(facts.max)
        self.tiny = self.smallest_normal = float(facts.tiny)


class iinfo:
    """The range of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        chosen = check("iinfo", type)
        if chosen.kind != INTEGRAL:
            raise TypeError(f"iinfo: {chosen.name} is no integer dtype; use finfo for floats")
        self.dtype, self.bits = chosen.name, 8 * chosen.itemsize
        self.min, self.max = map(int, limits(chosen))
