"""The two ways to make an op's form with an underscore, which changes its first argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numtensor.core.tensor import Tensor
from numtensor.history.mutation import overwrite, update
from numtensor.history.repointing import restride_
from numtensor.history.writes.in_memory import update_in_memory
from numtensor.operations.arguments.scalars import PLAIN_OPERANDS
from numtensor.primitives.composite import Composite
from numtensor.primitives.families.pointwise import Pointwise, are_fusible

Method = Callable[..., Tensor]
Call = tuple[Composite, tuple[Any, ...]]  # with its operands


def overwrite_by(op: str, target: Tensor, composite: Composite, operands: tuple[Any, ...]) -> bool:
    """Tries to write a composite's result straight into one of its operands."""
    return are_fusible(operands) and overwrite(op, composite.primitive, target, operands)


class LeadingFactor(NamedTuple):
    """A keyword that older scripts pass before the operands, as in `add_(alpha, other)`."""

    keyword: str
    operands: int  # how many follow it

    def is_first_of(self, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
        return len(args) == self.operands + 1 and self.keyword not in options and not getattr(args[0], "ndim", 0)


class Overwrite:
    """The op's result is written into the tensor.

    With the `primitive` that the op applies to its operands, no temporary is needed. Nor is one with `as_call`,
    which takes the op's arguments and gives the composite that the op would apply to them, or None.
    """

    def __init__(
        self,
        primitive: Pointwise | None = None,
        factor: LeadingFactor | None = None,
        as_call: Callable[..., Call | None] | None = None,
    ) -> None:
        self.as_call = as_call
        self.primitive = primitive
        self.factor = factor

    def method_for(self, function: Method) -> Method:
        name = f"{function.__name__}_"
        primitive = self.primitive
        factor = self.factor
        as_call = self.as_call
        scattering = getattr(function, "scattering", None)  # a scatter can write just the elements that it names

        def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
            if primitive is not None and len(args) + 1 == primitive.arity and not options:
                is_plain = type(args[0] if args else self) in PLAIN_OPERANDS
                if is_plain and args and update_in_memory(primitive, self, args[0]):
                    return self
                if is_plain and overwrite(name, primitive, self, (self, *args)):
                    return self
            if "out" in options:
                raise TypeError("an in-place op takes no out=")
            if factor and len(args) > factor.operands and factor.is_first_of(args, options):
                options[factor.keyword] = args[0]
                args = args[1:]
            if as_call and (call := _call_for(as_call, self, args, options)) and overwrite_by(name, self, *call):
                return self
            if scattering and "axis" not in options and scattering(self, *args, **options).write_few(name):
                return self
            return update(name, self, function, *args, **options)

        return _documented(method, function)


def _call_for(as_call: Callable[..., Call | None], target: Tensor, args: Any, options: Any) -> Call | None:
    try:
        return as_call(target, *args, **options)
    except TypeError:  # the op itself says what is wrong with its arguments
        return None


class Restride:
    """For a view op that keeps all elements: the tensor itself takes the view's shape and strides."""

    def method_for(self, function: Method) -> Method:
        name = f"{function.__name__}_"

        def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
            restride_(self, name, lambda x: function(x, *args, **options))
            return self

        return _documented(method, function)


InPlace = Overwrite | Restride


def _documented(method: Method, function: Method) -> Method:
    method.__doc__ = f"`{function.__name__}` in place."
    return method
