"""The forms with an underscore, which write their result into their first argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.core.tensor import Operand, Tensor
from numtensor.history.mutation import update, write
from numtensor.history.repointing import restride_
from numtensor.history.writes.in_memory import update_in_memory
from numtensor.operations.arguments import PLAIN_OPERANDS, as_operand, op
from numtensor.operations.conversion import moved
from numtensor.operations.logic import fill_value
from numtensor.primitives.pointwise import Pointwise


def _named_after(function: Callable[..., Any], method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}` in place."
    return op(method)


def in_place(
    function: Callable[..., Tensor], primitive: Pointwise | None = None, factor: tuple[str, int] | None = None
) -> Callable[..., Tensor]:
    """With the `primitive` that `function` applies to two operands, it needs no temporary.

    `factor` names a keyword that older scripts pass first, as in `add_(alpha, other)`, and counts what follows it.
    """
    name, scattering = f"{function.__name__}_", getattr(function, "scattering", None)

    def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
        is_plain = primitive is not None and len(args) == 1 and not options and type(args[0]) in PLAIN_OPERANDS
        if is_plain and update_in_memory(primitive, self, args[0]):  # type: ignore[arg-type]
            return self
        if "out" in options:
            raise TypeError("an in-place op takes no out=")
        if factor and len(args) == factor[1] + 1 and factor[0] not in options and not getattr(args[0], "ndim", 0):
            options[factor[0]], args = args[0], args[1:]
        if scattering and "axis" not in options and scattering(self, *args, **options).write_few(name):
            return self
        return update(name, self, function, *args, **options)

    return _named_after(function, method)


def restriding(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a view op that keeps all elements: the tensor itself takes the view's shape."""

    def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
        restride_(self, f"{function.__name__}_", lambda x: function(x, *args, **options))
        return self

    return _named_after(function, method)


@op
def copy_(self: Tensor, other: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite with `other`, broadcast and converted."""
    src = as_operand(other)
    write("copy_", self, moved(src, self._layout.device) if isinstance(src, Tensor) else src)
    return self


@op
def fill_(self: Tensor, value: Operand) -> Tensor:
    """Overwrite every element with one value."""
    write("fill_", self, fill_value(value, self))
    return self


@op
def zero_(self: Tensor) -> Tensor:
    """Overwrite every element with 0."""
    write("zero_", self, 0)
    return self
