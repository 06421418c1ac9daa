"""Tensors that a Module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

from numtensor.base.namespaces import add_compatible_names
from numtensor.core.overriding.diverting import ORDINARY
from numtensor.core.overriding.protocol import no_override, overrides
from numtensor.core.tensor import Tensor
from numtensor.operations.conversion import deep_copy_without_grad
from numtensor.operations.creation import empty


class _Role(type):
    """A tensor that overrides ops keeps its own class, and counts as a Parameter or Buffer by an attribute."""

    def __instancecheck__(cls, value: Any) -> bool:
        if type.__instancecheck__(cls, value):
            return True
        return cls in _MARKS and isinstance(value, Tensor) and vars(value).get(_MARKS[cls], False)


def _made(cls: type[Tensor], data: Tensor | None, requires_grad: bool, mark: str) -> Any:
    if not (isinstance(data, Tensor) and overrides(type(data))):
        return Tensor._make_subclass(cls, empty(0) if data is None else data, requires_grad)
    if issubclass(cls, type(data)):
        return Tensor._make_subclass(cls, data, requires_grad)
    tensor = data.detach().requires_grad_(requires_grad)
    if type(tensor) is not type(data):
        raise RuntimeError(
            f"{cls.__name__}: the detach() of a {type(data).__name__} is a {type(tensor).__name__}, so its overrides "
            "would be lost; pass data.as_subclass(Tensor), or let detach() keep the class"
        )
    setattr(tensor, mark, True)
    return tensor


class Parameter(Tensor, metaclass=_Role):
    """A leaf that shares the memory of `data` and is trained. It takes attributes of your own."""

    __torch_function__: Any = staticmethod(no_override)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _made(cls, data, requires_grad, _MARKS[Parameter])

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """As in PyTorch, the copy of a parameter starts without a gradient, unlike that of a plain tensor."""
        return deep_copy_without_grad(self, memo)

    def __repr__(self) -> str:
        text = super().__repr__()
        return "Parameter containing:\n" + (text if type(self) is Parameter else f"Parameter({text})")


class Buffer(Tensor, metaclass=_Role):
    """State that is not trained. Assigning one to a Module is `register_buffer`."""

    __torch_function__: Any = staticmethod(no_override)
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _made(cls, data, False, _MARKS[Buffer])
        buffer.persistent = persistent
        return buffer


_MARKS: dict[type, str] = {Parameter: "_is_param", Buffer: "_is_buffer"}  # PyTorch's names, which libraries set
ORDINARY.update(_MARKS)

add_compatible_names(__name__)
