"""`numtensor.elementwise`: a Python function of numbers as an op on tensors."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.cpu.runtime.abi import STAGED_OPERANDS
from numtensor.operations.arguments.scalars import PLAIN_OPERANDS, as_operand
from numtensor.operations.creation import tensor
from numtensor.primitives.copies import cast
from numtensor.primitives.symbolic.expressions import Expression, substituted
from numtensor.userops.elementwise.outside import OutsideValues
from numtensor.userops.elementwise.primitive import Generated, generated
from numtensor.userops.elementwise.translate import Definition, as_constant

MAX_PARAMETERS = STAGED_OPERANDS - 2
_translating = threading.RLock()


def _is_exact(value: Operand) -> bool:
    return value._layout.dtype.is_exact if isinstance(value, Tensor) else isinstance(value, int)


def _through_float64(primitive: Generated, integers: Sequence[Operand]) -> Tensor:
    """Only the result is rounded to the default dtype. In float32, `n % 2` would be 0 for every n above 2**24."""
    result = apply(primitive, *[cast(each, dtypes.float64) if isinstance(each, Tensor) else each for each in integers])
    return result if primitive.expression.is_bool else cast(result, dtypes.default)


class Elementwise:
    """A function under `@elementwise`. `__wrapped__` is the Python function."""

    __name__: str
    __qualname__: str

    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function)
        self._definition = definition = Definition(function)
        self._count, self._positional = len(definition.signature.parameters), function.__code__.co_argcount
        if not 1 <= self._count <= MAX_PARAMETERS:
            raise definition.refusal(definition.node, f"it has {self._count} parameters, not 1 to {MAX_PARAMETERS}")
        for name, parameter in definition.signature.parameters.items():
            if parameter.default is not parameter.empty and as_constant(parameter.default) is None:
                raise definition.refusal(definition.node, f"the default of {name} must be a number")
        self._expression: Expression | None = None
        self._primitive: Generated | None = None
        self._outside: list[OutsideValues] = []  # its own, and those of the functions that it calls
        self._is_translating = False

    def __repr__(self) -> str:
        return f"<elementwise function {self.__qualname__}>"

    def __reduce__(self) -> str:
        return self.__qualname__  # pickled by name, and not copied, like any function

    def _is_stale(self) -> bool:
        return any(each.have_changed() for each in self._outside)

    def _translated(self) -> Expression:
        with _translating:
            if self._expression is None or self._is_stale():
                if self._is_translating:
                    raise RecursionError
                self._is_translating = True
                try:
                    self._expression = self._translate()
                finally:
                    self._is_translating = False
            return self._expression

    def _translate(self) -> Expression:
        callees: list[Elementwise] = []

        def inliner(callee: Any) -> Callable[..., Expression] | None:
            if not isinstance(callee, Elementwise):
                return None
            callees.append(callee)
            return callee._inlined

        expression, names = self._definition.expression(inliner)
        own = [OutsideValues(self._definition.function, names)] if names else []
        self._primitive = None
        self._outside = own + list({each: None for callee in callees for each in callee._outside})
        return expression

    def _in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        try:
            bound = self._definition.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}: {error}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def _inlined(self, /, *args: Expression, **kwargs: Expression) -> Expression:
        return substituted(self._translated(), [as_constant(each) or each for each in self._in_order(args, kwargs)])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor:
        primitive = self._primitive
        if primitive is None or (self._outside and self._is_stale()):
            primitive = self._primitive = generated(self.__name__, self._translated(), self._count)
        values: Sequence[Any] = args
        if kwargs or not len(args) == self._positional == self._count:
            values = self._in_order(args, kwargs)
        try:
            starts_with_floats = type(values[0]) is Tensor and not values[0]._layout.dtype.is_exact
            if not starts_with_floats or not PLAIN_OPERANDS.issuperset(map(type, values)):
                values = [as_operand(each) for each in values]
                if not any(isinstance(each, Tensor) for each in values):
                    values[0] = tensor(values[0])
                if primitive.takes == "floats" and all(map(_is_exact, values)):
                    return _through_float64(primitive, values)
            elif len(values) <= 2:
                return apply1(primitive, values[0]) if len(values) == 1 else apply2(primitive, values[0], values[1])
            return apply(primitive, *values)
        except (RuntimeError, TypeError) as error:
            if len(error.args) == 1:
                error.args = (f"{self.__name__}: {str(error).removeprefix(f'{primitive.name}: ')}",)
            raise


def elementwise(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """Turns a function of numbers into one fused kernel on tensors, with derivatives of every order.

    It may use arithmetic, comparisons, `math` functions, local variables, branches and other elementwise functions.
    Arguments broadcast, and are promoted to one dtype. A new value of a global compiles a new kernel.

    >>> import math, numtensor as torch
    >>> @torch.elementwise
    ... def soft_clip(x, limit=2.0):
    ...     return limit * math.tanh(x / limit) if limit > 0 else x
    >>> soft_clip(torch.tensor([0.0, 1.0, 50.0]))
    tensor([0.0000, 0.9242, 2.0000])
    >>> torch.func.grad(soft_clip)(torch.tensor(1.0))
    tensor(0.7864)
    """
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"elementwise: expected a plain Python function, got {type(function).__name__}; "
            "put it directly above the `def`, with no other decorator below it"
        )
    return Elementwise(function)
