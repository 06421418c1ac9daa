"""Pointwise functions of several operands, which broadcast and promote as in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.base.layout import contiguous
from numtensor.core.dispatch import apply, apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.arguments.tensors import as_floats, require_inexact
from numtensor.operations.declaring.declaration import op
from numtensor.operations.declaring.in_place import Call, InPlace, LeadingFactor, Overwrite
from numtensor.primitives import pointwise
from numtensor.primitives.composite import composite, layer_part
from numtensor.primitives.copies import cast, full
from numtensor.primitives.families.pointwise import Algebra, Pointwise, are_fusible, result_dtype
from numtensor.primitives.indexing import require
from numtensor.primitives.normalization import AFFINE
from numtensor.primitives.pointwise import power
from numtensor.primitives.retyping import real_part


def combine(primitive: Pointwise, a: Any, b: Any) -> Tensor:
    a, b = as_operand(a), as_operand(b)
    if isinstance(a, Tensor):
        return apply2(primitive, a, b)
    return apply(primitive, a if isinstance(b, Tensor) else _as_0d(a), b)


def _as_0d(number: dtypes.Number) -> Tensor:
    return full(contiguous((), dtypes.of_number(type(number)), "cpu"), number)


def in_dtype(value: Any, to: dtype) -> Tensor:
    """An operand as a tensor of a dtype that promotion chose. A number becomes a 0-d tensor on the CPU."""
    operand = as_operand(value)
    return cast(operand, to) if isinstance(operand, Tensor) else full(contiguous((), to, "cpu"), operand)


@op("numtensor")
def result_type(tensor1: Operand, tensor2: Operand, /) -> dtype:
    """The dtype that arithmetic on these two gives."""
    return result_dtype([x._layout if isinstance(x, Tensor) else type(x) for x in map(as_operand, (tensor1, tensor2))])


def widened(a: Any, b: Any) -> tuple[Operand, Operand]:
    """Integer operands in a dtype that holds both, for ops whose result would be wrong if one of them wrapped."""
    operands = [as_operand(a), as_operand(b)]
    for place, (own, other) in enumerate((operands, operands[::-1])):
        if isinstance(own, Tensor) and own._layout.dtype.is_integer and own._layout.dtype is not dtypes.int64:
            low, high = dtypes.limits(own._layout.dtype)
            if isinstance(other, Tensor) and other._layout.dtype.is_integer:
                operands[place] = cast(own, dtypes.promote_types(own._layout.dtype, other._layout.dtype))
            elif type(other) is int and not low <= other <= high:
                operands[place] = cast(own, dtypes.int64)
    return operands[0], operands[1]


def _exactly(primitive: Pointwise, a: Any, b: Any) -> Tensor:
    given = as_operand(a), as_operand(b)
    wide = widened(*given)
    result = combine(primitive, *wide)
    return result if wide[0] is given[0] and wide[1] is given[1] else cast(result, result_type(*given))


def _divide(primitive: Pointwise, a: Any, b: Any) -> Tensor:
    if result_type(a, b).is_exact:
        require(
            as_operand(b) != 0, f"{primitive.name}: ZeroDivisionError in integers; convert to floats for inf or NaN"
        )
    return _exactly(primitive, a, b)


@layer_part
def _add_scaled(f: Algebra, a: Any, b: Any, factor: Any) -> Any:
    return a + b * factor


@layer_part
def _sub_scaled(f: Algebra, a: Any, b: Any, factor: Any) -> Any:
    return a - b * factor


def _add_call(input: Tensor, other: Any, *, alpha: Any = 1) -> Call | None:
    return (_add_scaled, (input, other, alpha)) if isinstance(other, Tensor) else None


def _sub_call(input: Tensor, other: Any, *, alpha: Any = 1) -> Call | None:
    return (_sub_scaled, (input, other, alpha)) if isinstance(other, Tensor) else None


def _with_scaled(primitive: Pointwise, input: Any, other: Any, alpha: Any) -> Tensor:
    """The sum or difference of `input` and `alpha * other`."""
    if isinstance(input, Tensor) and isinstance(other, Tensor) and are_fusible((input, other, alpha)):
        return (_sub_scaled if primitive is pointwise.SUB else _add_scaled)(input, other, alpha)
    common, alpha = result_type(input, other), as_operand(alpha)
    if isinstance(alpha, float) and common.is_exact:
        raise RuntimeError(f"alpha is {alpha}, but the operands are {common.name}; convert them to floats")
    if isinstance(alpha, complex) and not common.is_complex:
        raise RuntimeError(f"alpha is {alpha}, but the operands are {common.name}; convert them to a complex dtype")
    other = as_operand(other)
    alpha = bool(alpha) if common is dtypes.bool else alpha
    if common.is_half and isinstance(other, Tensor):  # in one pass, so that the product is not rounded
        factor = -alpha if primitive is pointwise.SUB else alpha
        return cast(apply(AFFINE, other, factor, as_operand(input)), common)
    return combine(primitive, input, (cast(other, common) if isinstance(other, Tensor) else other) * alpha)


@op("numtensor", "Tensor", out=True, in_place=Overwrite(pointwise.ADD, LeadingFactor("alpha", 1), _add_call))
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """input + alpha * other"""
    if type(alpha) is int and alpha == 1:
        return combine(pointwise.ADD, input, other)
    return _with_scaled(pointwise.ADD, input, other, alpha)


@op(
    "numtensor",
    "Tensor",
    out=True,
    in_place=Overwrite(pointwise.SUB, LeadingFactor("alpha", 1), _sub_call),
    aliases=["subtract"],
)
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """input - alpha * other"""
    if type(alpha) is int and alpha == 1:
        return combine(pointwise.SUB, input, other)
    return _with_scaled(pointwise.SUB, input, other, alpha)


@op("numtensor")
def rsub(input: Tensor, other: Operand, alpha: Operand = 1) -> Tensor:
    """other - alpha * input"""
    return sub(other, input, alpha=alpha)


@op("numtensor", "Tensor", out=True, in_place=Overwrite(pointwise.DIV), aliases=["divide"])
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """input / other, in floats unless `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode is None:
        return combine(pointwise.DIV, input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise RuntimeError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    return _divide(pointwise.FLOOR_DIVIDE if rounding_mode == "floor" else pointwise.TRUNC_DIVIDE, input, other)


def _on_integers(primitive: Pointwise, a: Any, b: Any) -> Tensor:
    if result_type(a, b) is dtypes.bool:
        raise RuntimeError(f"{primitive.name}: bool tensors are not supported; convert with .long()")
    return _exactly(primitive, a, b)


def binary(
    name: str,
    primitive: Pointwise,
    doc: str,
    how: Callable[[Pointwise, Any, Any], Tensor] = combine,
    *,
    in_place: InPlace | bool = True,
    aliases: Sequence[str] = (),
) -> Callable[[Operand, Operand], Tensor]:
    """Declares a function and method of two operands that applies one primitive, and takes `out=`."""

    def function(input: Operand, other: Operand) -> Tensor:
        return how(primitive, input, other)

    function.__doc__ = doc
    return op("numtensor", "Tensor", name=name, out=True, in_place=in_place, aliases=aliases)(function)


mul = binary("mul", pointwise.MUL, "input * other", in_place=Overwrite(pointwise.MUL), aliases=["multiply"])
true_divide = binary("true_divide", pointwise.DIV, "input / other, in floats.", in_place=Overwrite(pointwise.DIV))
floor_divide = binary("floor_divide", pointwise.FLOOR_DIVIDE, "input // other", _divide)
remainder = binary("remainder", pointwise.REMAINDER, "input % other, which has the sign of `other`.", _divide)
fmod = binary("fmod", pointwise.FMOD, "The remainder that has the sign of `input`.", _divide)
maximum = binary(
    "maximum",
    pointwise.MAXIMUM,
    "The larger of each pair. NaN wins; ties share the gradient.",
    _exactly,
    in_place=False,
)
minimum = binary(
    "minimum",
    pointwise.MINIMUM,
    "The smaller of each pair. NaN wins; ties share the gradient.",
    _exactly,
    in_place=False,
)
fmax = binary(
    "fmax", pointwise.FMAX, "The larger of each pair. NaN loses, and `input` wins ties.", _exactly, in_place=False
)
fmin = binary(
    "fmin", pointwise.FMIN, "The smaller of each pair. NaN loses, and `input` wins ties.", _exactly, in_place=False
)
gcd = binary("gcd", pointwise.GCD, "The greatest common divisor, which is 0 for two zeros.", _on_integers)
lcm = binary("lcm", pointwise.LCM, "The least common multiple, which is 0 if either is.", _on_integers)
atan2 = binary("atan2", pointwise.ATAN2, "The angle of the point (other, input).", aliases=["arctan2"])
hypot = binary("hypot", pointwise.HYPOT, "sqrt(input ** 2 + other ** 2), without overflow on the way.")
xlogy = binary("xlogy", pointwise.XLOGY, "input * log(other), and 0 where `input` is 0.")
logaddexp = binary("logaddexp", pointwise.LOGADDEXP, "log(exp(input) + exp(other)), without overflow.", in_place=False)
bitwise_left_shift = binary("bitwise_left_shift", pointwise.LEFT_SHIFT, "input << other", _on_integers)
bitwise_right_shift = binary(
    "bitwise_right_shift", pointwise.RIGHT_SHIFT, "input >> other, keeping the sign.", _on_integers
)


@op("numtensor", "Tensor", out=True)
def logaddexp2(input: Operand, other: Operand) -> Tensor:
    """log2(2 ** input + 2 ** other), without overflow."""
    return combine(pointwise.LOGADDEXP2, input, other)


@op("numtensor", "Tensor", out=True, in_place=True)
def pow(input: Operand, exponent: Operand) -> Tensor:
    """input ** exponent"""
    input, exponent = as_operand(input), as_operand(exponent)
    if isinstance(input, Tensor) and not isinstance(exponent, Tensor):
        if type(exponent) is complex:
            return power(cast(input, result_type(input, exponent)), exponent)
        if not input._layout.dtype.is_exact or isinstance(exponent, float):
            return power(as_floats(input), exponent)
        if exponent < 0:
            raise RuntimeError(f"integers cannot be raised to the negative power {exponent}; convert to floats")
    return _exactly(pointwise.POW, input, exponent)


@op("numtensor", "Tensor", out=True, in_place=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """input ** exponent, in float64 or complex128."""
    wide = dtypes.promote_types(result_type(input, exponent), dtypes.float64)
    exponent = as_operand(exponent)
    return pow(in_dtype(input, wide), cast(exponent, wide) if isinstance(exponent, Tensor) else exponent)


@op("numtensor", "Tensor", out=True, in_place=True)
def heaviside(input: Tensor, values: Operand) -> Tensor:
    """1 where `input` is positive, `values` where it is zero, and elsewhere 0."""
    return combine(pointwise.HEAVISIDE, input, values)


def _clamped(primitive: Pointwise, x: Tensor, bound: Any) -> Tensor:
    bound, own = as_operand(bound), x._layout.dtype
    if type(bound) is int and own.is_integer:
        low, high = dtypes.limits(own)
        if bound > high if primitive is pointwise.CLAMP_MIN else bound < low:
            raise RuntimeError(f"no {own.name} lies within the bound {bound}; use a wider dtype")
    return _exactly(primitive, x, bound)


@composite
def _clamp(f: Algebra, x: Any, low: Any, high: Any) -> Any:
    return f.clamp_max(f.clamp_min(x, low), high)


def _clamp_call(input: Tensor, min: Any = None, max: Any = None) -> Call:
    return _clamp, (input, min, max)


@op("numtensor", "Tensor", out=True, in_place=Overwrite(as_call=_clamp_call), aliases=["clip"])
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element limited to the range [min, max]. Where `min` exceeds `max`, the result is `max`."""
    if min is None and max is None:
        raise RuntimeError("give at least one of min and max")
    if are_fusible((input, min, max)):
        return _clamp(input, min, max)
    result = input if min is None else _clamped(pointwise.CLAMP_MIN, input, min)
    return result if max is None else _clamped(pointwise.CLAMP_MAX, result, max)


@op("numtensor", "Tensor", out=True, in_place=True)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp` from below."""
    return _clamped(pointwise.CLAMP_MIN, input, min)


@op("numtensor", "Tensor", out=True, in_place=True)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp` from above."""
    return _clamped(pointwise.CLAMP_MAX, input, max)


@composite
def _lerp(f: Algebra, start: Any, end: Any, weight: Any) -> Any:
    return start + (end - start) * weight


@composite
def _lerp_from_nearer_end(f: Algebra, start: Any, end: Any, weight: Any, real_weight: Any) -> Any:
    gap = end - start
    return f.where(real_weight < 0.5, start + weight * gap, end - (1 - weight) * gap)


def _lerp_call(input: Tensor, end: Any, weight: Any) -> Call | None:
    if not isinstance(end, Tensor):
        return None
    if isinstance(weight, Tensor):
        return _lerp_from_nearer_end, (input, end, weight, real_part(weight))
    if not isinstance(weight, (int, float, complex)):
        return None
    return _lerp, ((input, end, weight) if weight.real < 0.5 else (end, input, 1 - weight))


@op("numtensor", "Tensor", out=True, in_place=Overwrite(as_call=_lerp_call), widens=True)
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight * (end - input), which is exactly `end` at weight 1."""
    call = _lerp_call(require_inexact(input), require_inexact(end), as_operand(weight))
    assert call is not None
    return call[0](*call[1])


@composite
def _addcmul(f: Algebra, a: Any, b: Any, c: Any, factor: Any) -> Any:
    return a + b * c * factor


@composite
def _addcdiv(f: Algebra, a: Any, b: Any, c: Any, factor: Any) -> Any:
    return a + b / c * factor


def _addcmul_call(input: Tensor, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Call:
    return _addcmul, (input, tensor1, tensor2, value)


def _addcdiv_call(input: Tensor, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Call:
    return _addcdiv, (input, tensor1, tensor2, value)


_VALUE_FIRST = LeadingFactor("value", 2)


@op("numtensor", "Tensor", out=True, in_place=Overwrite(None, _VALUE_FIRST, _addcmul_call), widens=True)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """input + value * tensor1 * tensor2"""
    if are_fusible((input, tensor1, tensor2, value)):
        return _addcmul(input, tensor1, tensor2, value)
    product = tensor1 * tensor2
    if isinstance(value, float) and result_type(input, product).is_exact:
        value = int(value)
    return add(input, product, alpha=value)


@op("numtensor", "Tensor", out=True, in_place=Overwrite(None, _VALUE_FIRST, _addcdiv_call), widens=True)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """input + value * tensor1 / tensor2"""
    if are_fusible((input, tensor1, tensor2, value)):
        return _addcdiv(input, tensor1, tensor2, value)
    return add(input, tensor1 / tensor2, alpha=value)
