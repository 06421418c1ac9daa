"""Comparisons, boolean and bitwise ops, and choosing by a mask."""

from __future__ import annotations

import math
from typing import Any, overload

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.arithmetic import binary, combine, result_type, widened
from numtensor.operations.conversion import one_value
from numtensor.operations.declaring.declaration import op
from numtensor.operations.searching import nonzero
from numtensor.primitives import pointwise
from numtensor.primitives.copies import cast, cast_or_warn, full
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.pointwise import ABS
from numtensor.primitives.retyping import imag_part, real_part
from numtensor.primitives.transfer import on_device_of
from numtensor.primitives.views import detach


def compare(primitive: Pointwise, a: Any, b: Any) -> Tensor:
    return combine(primitive, *widened(a, b))


def _on_truth(primitive: Pointwise, *operands: Any) -> Tensor:
    a, b = (cast(x, dtypes.bool) if isinstance(x, Tensor) else bool(x) for x in map(as_operand, operands))
    return combine(primitive, a, b)


eq = binary("eq", pointwise.EQ, "input == other", compare)
ne = binary("ne", pointwise.NE, "input != other", compare, aliases=["not_equal"])
lt = binary("lt", pointwise.LT, "input < other", compare, aliases=["less"])
le = binary("le", pointwise.LE, "input <= other", compare, aliases=["less_equal"])
gt = binary("gt", pointwise.GT, "input > other", compare, aliases=["greater"])
ge = binary("ge", pointwise.GE, "input >= other", compare, aliases=["greater_equal"])
logical_and = binary("logical_and", pointwise.AND, "Where both are not zero.", _on_truth)
logical_or = binary("logical_or", pointwise.OR, "Where at least one is not zero.", _on_truth)
logical_xor = binary("logical_xor", pointwise.XOR, "Where exactly one is not zero.", _on_truth)
bitwise_and = binary("bitwise_and", pointwise.AND, "input & other")
bitwise_or = binary("bitwise_or", pointwise.OR, "input | other")
bitwise_xor = binary("bitwise_xor", pointwise.XOR, "input ^ other")


@op("numtensor", "Tensor", out=True, in_place=True)
def logical_not(input: Tensor) -> Tensor:
    """Where `input` is zero."""
    return apply2(pointwise.EQ, input, False)


@op("numtensor", "Tensor", out=True, in_place=True)
def bitwise_not(input: Tensor) -> Tensor:
    """~input"""
    return apply2(pointwise.XOR, input, True if input._layout.dtype is dtypes.bool else -1)


@op("numtensor", "Tensor")
def isnan(input: Tensor) -> Tensor:
    """Where `input` is NaN."""
    return apply2(pointwise.NE, input, input)


@op("numtensor", "Tensor")
def isinf(input: Tensor) -> Tensor:
    """Where `input` is plus or minus infinity, or has a part that is."""
    if input._layout.dtype.is_exact:
        return full(input._layout.dense(dtypes.bool), False)
    if input._layout.dtype.is_complex:  # the modulus may overflow
        return isinf(real_part(input)) | isinf(imag_part(input))
    return ABS(detach(input)) == math.inf


@op("numtensor", "Tensor", out=True)
def isposinf(input: Tensor) -> Tensor:
    """Where `input` is plus infinity."""
    return apply2(pointwise.GE, input, math.inf)


@op("numtensor", "Tensor", out=True)
def isneginf(input: Tensor) -> Tensor:
    """Where `input` is minus infinity."""
    return apply2(pointwise.LE, input, -math.inf)


@op("numtensor", "Tensor")
def isfinite(input: Tensor) -> Tensor:
    """Where `input` is neither infinite nor NaN."""
    if input._layout.dtype.is_exact:
        return full(input._layout.dense(dtypes.bool), True)
    if input._layout.dtype.is_complex:
        return isfinite(real_part(input)) & isfinite(imag_part(input))
    return ABS(detach(input)) < math.inf


@op("numtensor", "Tensor")
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|."""
    if input._layout.dtype is not other._layout.dtype:
        raise RuntimeError(f"{input._layout.dtype.name} did not match {other._layout.dtype.name}; convert one of them")
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"rtol and atol must not be negative, but are {rtol} and {atol}")
    a, b = (cast(x, dtypes.float64) if x._layout.dtype.is_exact else detach(x) for x in (input, other))
    a, b = (cast(x, x._layout.dtype.compute) for x in (a, b))
    gap = ABS(a - b)
    if input._layout.dtype is dtypes.int64:  # float64 would round small gaps between large integers away
        gap = pointwise.where(gap < 2.0**53, cast(ABS(input - other), dtypes.float64), gap)
    close = (input == other) | ((gap <= ABS(b) * rtol + atol) & (gap < math.inf))
    return close | ((a != a) & (b != b)) if equal_nan else close


@op("numtensor", "Tensor")
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return one_value(isclose(input, other, rtol, atol, equal_nan).all(), "the answer", "use isclose(a, b).all()")


@op("numtensor", "Tensor")
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all elements are equal."""
    same_shape = input._layout.shape == other._layout.shape
    return same_shape and one_value((input == other).all(), "the answer", "use (a == b).all()")


def require_mask(what: str, mask: Tensor) -> Tensor:
    if mask._layout.dtype is not dtypes.bool:
        raise RuntimeError(f"{what} must be a bool tensor, not {mask._layout.dtype.name}; compare it, or use .bool()")
    return mask


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@op("numtensor", out=True)
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where `condition` holds, and elsewhere `other`. With one argument, the indices where it holds.

    >>> import numtensor as torch
    >>> x = torch.tensor([-1.0, 2.0])
    >>> torch.where(x > 0, x, 0.0)
    tensor([0., 2.])
    """
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    choices = as_operand(input), as_operand(other)
    for choice in choices:
        if type(choice) is int:
            dtypes.convert("where", choice, result_type(*choices))
    return pointwise.where(require_mask("condition", condition), *choices)


@op("Tensor", name="where")
def where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """`numtensor.where(condition, self, other)`"""
    return where(condition, self, other)


def fill_value(value: Any, like: Tensor) -> Operand:
    """A number or a 0-d tensor, in the dtype of `like`."""
    value = as_operand(value)
    if not isinstance(value, Tensor):
        return dtypes.convert("value", value, like._layout.dtype)
    if value._layout.ndim:
        raise RuntimeError(f"value must be a number or a 0-d tensor, not shape {list(value._layout.shape)}")
    return cast_or_warn(on_device_of(value, like._layout), like._layout.dtype)


@op("numtensor", "Tensor", in_place=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` where `mask` holds."""
    return pointwise.where(require_mask("mask", mask), fill_value(value, input), input)
