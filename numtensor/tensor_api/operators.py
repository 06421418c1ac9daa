"""Python's operators. They go straight to a primitive where they can, since they set the cost of small ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from numtensor.core.dispatch import apply, apply2
from numtensor.core.overriding.diverting import has_failed_for_tensor_like, overridable, retry
from numtensor.core.tensor import Tensor
from numtensor.operations import arithmetic, elementary, logic
from numtensor.operations.arguments.scalars import PLAIN_OPERANDS, try_operand
from numtensor.operations.declaring.declaration import declared_so_far
from numtensor.operations.logic import compare
from numtensor.operations.products import product
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.pointwise import ADD, AND, DIV, EQ, GE, GT, LE, LT, MUL, NE, OR, SUB, XOR

Operator = Callable[[Any, Any], "Tensor"]
_METHODS = declared_so_far("Tensor")
# As in PyTorch, `__torch_function__` hears of these operators as methods, and of the others as themselves.
_REPORTED_AS = {
    "__add__": "add", "__radd__": "add", "__sub__": "sub", "__mul__": "mul", "__rmul__": "mul", "__truediv__": "div",
    "__mod__": "remainder", "__pow__": "pow", "__matmul__": "matmul", "__rand__": "bitwise_and",
    "__ror__": "bitwise_or", "__rxor__": "bitwise_xor", "__ne__": "ne", "__lt__": "lt", "__le__": "le", "__gt__": "gt",
    "__ge__": "ge",
}  # fmt: skip


def direct(primitive: Pointwise) -> Operator:
    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) not in PLAIN_OPERANDS and not isinstance(other, Tensor):
            if (operand := try_operand(other)) is None:
                is_handled = has_failed_for_tensor_like((self, other), {})
                return retry(method, (self, other), {}) if is_handled else NotImplemented
            other = operand
        return apply2(primitive, self, other)

    return method


def reflected(primitive: Pointwise) -> Operator:
    return direct(primitive) if primitive in (ADD, MUL) else through(lambda x, other: apply(primitive, other, x))


def through(function: Callable[..., Tensor], swapped: bool = False) -> Operator:
    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) not in PLAIN_OPERANDS and not isinstance(other, Tensor):
            if (operand := try_operand(other)) is None:
                is_handled = has_failed_for_tensor_like((self, other), {})
                return retry(method, (self, other), {}) if is_handled else NotImplemented
            other = operand
        return function(other, self) if swapped else function(self, other)

    return method


def comparison(primitive: Pointwise) -> Operator:
    def compared(x: Tensor, other: Any) -> Tensor:
        return compare(primitive, x, other) if x._layout.dtype.is_exact else apply2(primitive, x, other)

    return through(compared)


def matmul(self: Tensor, other: Any) -> Tensor:
    if not isinstance(other, Tensor):
        if not isinstance(operand := try_operand(other), Tensor):
            is_handled = has_failed_for_tensor_like((self, other), {})
            return retry(matmul, (self, other), {}) if is_handled else NotImplemented
        other = operand
    return product(self, other)


def reflected_matmul(self: Tensor, other: Any) -> Tensor:
    if isinstance(operand := try_operand(other), Tensor):
        return product(operand, self)
    is_handled = has_failed_for_tensor_like((self, other), {})
    return retry(reflected_matmul, (self, other), {}) if is_handled else NotImplemented


class TensorOperators:
    __add__: ClassVar[Operator] = direct(ADD)
    __radd__: ClassVar[Operator] = reflected(ADD)
    __iadd__: ClassVar[Operator] = _METHODS["add_"]
    __sub__: ClassVar[Operator] = direct(SUB)
    __rsub__: ClassVar[Operator] = reflected(SUB)
    __isub__: ClassVar[Operator] = _METHODS["sub_"]
    __mul__: ClassVar[Operator] = direct(MUL)
    __rmul__: ClassVar[Operator] = reflected(MUL)
    __imul__: ClassVar[Operator] = _METHODS["mul_"]
    __truediv__: ClassVar[Operator] = direct(DIV)
    __rtruediv__: ClassVar[Operator] = reflected(DIV)
    __itruediv__: ClassVar[Operator] = _METHODS["div_"]
    __floordiv__: ClassVar[Operator] = through(arithmetic.floor_divide)
    __rfloordiv__: ClassVar[Operator] = through(arithmetic.floor_divide, swapped=True)
    __ifloordiv__: ClassVar[Operator] = _METHODS["floor_divide_"]
    __mod__: ClassVar[Operator] = through(arithmetic.remainder)
    __rmod__: ClassVar[Operator] = through(arithmetic.remainder, swapped=True)
    __imod__: ClassVar[Operator] = _METHODS["remainder_"]
    __pow__: ClassVar[Operator] = through(arithmetic.pow)
    __rpow__: ClassVar[Operator] = through(arithmetic.pow, swapped=True)
    __ipow__: ClassVar[Operator] = _METHODS["pow_"]
    __and__: ClassVar[Operator] = direct(AND)
    __rand__: ClassVar[Operator] = direct(AND)
    __iand__: ClassVar[Operator] = _METHODS["bitwise_and_"]
    __or__: ClassVar[Operator] = direct(OR)
    __ror__: ClassVar[Operator] = direct(OR)
    __ior__: ClassVar[Operator] = _METHODS["bitwise_or_"]
    __xor__: ClassVar[Operator] = direct(XOR)
    __rxor__: ClassVar[Operator] = direct(XOR)
    __ixor__: ClassVar[Operator] = _METHODS["bitwise_xor_"]
    __lshift__: ClassVar[Operator] = through(arithmetic.bitwise_left_shift)
    __rlshift__: ClassVar[Operator] = through(arithmetic.bitwise_left_shift, swapped=True)
    __ilshift__: ClassVar[Operator] = _METHODS["bitwise_left_shift_"]
    __rshift__: ClassVar[Operator] = through(arithmetic.bitwise_right_shift)
    __rrshift__: ClassVar[Operator] = through(arithmetic.bitwise_right_shift, swapped=True)
    __irshift__: ClassVar[Operator] = _METHODS["bitwise_right_shift_"]
    __matmul__ = matmul
    __rmatmul__ = reflected_matmul
    __eq__ = comparison(EQ)  # type: ignore[assignment]
    __ne__ = comparison(NE)  # type: ignore[assignment]
    __lt__ = comparison(LT)
    __le__ = comparison(LE)
    __gt__ = comparison(GT)
    __ge__ = comparison(GE)
    __neg__ = elementary.neg
    __abs__ = elementary.abs
    __invert__ = logic.bitwise_not


def make_overridable(name: str, operator: Any) -> None:
    """For the function that Tensor has as a binary operator."""
    operator.__name__ = name
    operator.__qualname__ = f"Tensor.{name}"
    overridable(operator, _METHODS.get(_REPORTED_AS.get(name, "")), lambda other: try_operand(other) is not None)


for _name, _member in vars(TensorOperators).items():
    if getattr(_member, "__module__", None) == __name__:  # the others are declared ops
        make_overridable(_name, _member)
