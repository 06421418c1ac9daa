"""Python's operators. They go straight to a primitive where they can, since they set the cost of small ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.core.dispatch import apply, apply2
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments import PLAIN_OPERANDS, try_operand
from numtensor.operations.logic import compare
from numtensor.operations.products import product
from numtensor.primitives.pointwise import ADD, MUL, Pointwise

Operator = Callable[[Any, Any], "Tensor"]


def direct(primitive: Pointwise) -> Operator:
    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) not in PLAIN_OPERANDS and (other := try_operand(other)) is None:
            return NotImplemented
        return apply2(primitive, self, other)

    return method


def reflected(primitive: Pointwise) -> Operator:
    return direct(primitive) if primitive in (ADD, MUL) else through(lambda x, other: apply(primitive, other, x))


def through(function: Callable[..., Tensor], swapped: bool = False) -> Operator:
    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) not in PLAIN_OPERANDS and (other := try_operand(other)) is None:
            return NotImplemented
        return function(other, self) if swapped else function(self, other)

    return method


def comparison(primitive: Pointwise) -> Operator:
    def compared(x: Tensor, other: Any) -> Tensor:
        return apply2(primitive, x, other) if x._layout.dtype.is_floating_point else compare(primitive, x, other)

    return through(compared)


def matmul(self: Tensor, other: Any) -> Tensor:
    if type(other) is not Tensor and not isinstance(other := try_operand(other), Tensor):
        return NotImplemented
    return product(self, other)


def reflected_matmul(self: Tensor, other: Any) -> Tensor:
    return product(other, self) if isinstance(other := try_operand(other), Tensor) else NotImplemented
