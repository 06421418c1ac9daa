"""Gives a tensor a class other than Tensor. Every way of doing so passes through `admit`."""

from __future__ import annotations

from typing import Any

from numtensor.core.overriding.diverting import divert_all
from numtensor.core.overriding.protocol import overrides
from numtensor.core.tensor import Tensor

_assign_class = vars(object)["__class__"].__set__


def no_dispatch(*args: Any, **kwargs: Any) -> Any:
    """As the `__torch_dispatch__` of a subclass, it says that the class has none."""
    return NotImplemented


def admit(kind: Any) -> None:
    """Before a class gets an instance. A refused one can still be defined, so that its library can be imported."""
    if not (isinstance(kind, type) and issubclass(kind, Tensor)):
        raise TypeError(f"expected Tensor or a subclass of it, not {kind!r}")
    if getattr(kind, "__torch_dispatch__", no_dispatch) is not no_dispatch:
        raise NotImplementedError(
            f"{kind.__name__} defines __torch_dispatch__, which numtensor cannot call since it has no ATen operators. "
            "Override __torch_function__ instead."
        )
    if overrides(kind):
        divert_all()


def bare(kind: type[Tensor]) -> Tensor:
    """An instance whose fields the caller must fill."""
    admit(kind)
    return object.__new__(kind)


def set_class(tensor: Tensor, kind: type[Tensor]) -> None:
    admit(kind)
    _assign_class(tensor, kind)


def has_own_slots(kind: type[Tensor]) -> bool:
    """Then Python cannot give the class to an existing tensor."""
    return kind.__basicsize__ != Tensor.__basicsize__


def users_attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if not hasattr(Tensor, name)}


def copy_class(source: Tensor, fresh: Tensor) -> Tensor:
    """Lets a handle that nothing else holds stand for `source`, with its overrides and its attributes."""
    kind = type(source)
    if overrides(kind):
        if has_own_slots(kind):
            raise TypeError(f"a {kind.__name__} cannot pass through a transform or Function; remove its __slots__")
        _assign_class(fresh, kind)
        vars(fresh).update(users_attributes(source))
    return fresh
