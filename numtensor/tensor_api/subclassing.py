"""The members of Tensor that make instances of its subclasses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from numtensor.base import dtypes
from numtensor.core.overriding import classes, protocol
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import requires_grad_
from numtensor.history.subclasses import whole_view, with_class
from numtensor.operations.arguments.tensors import not_a_tensor
from numtensor.operations.creation import from_sizes_or_data
from numtensor.operations.declaring.declaration import DECLARATIONS
from numtensor.primitives.views import detach

S = TypeVar("S", bound="Tensor")


def _in_class(kind: type[Tensor], result: Any) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, kind) else with_class(whole_view(result), kind)
    if not isinstance(result, (tuple, list)) or not any(isinstance(each, (Tensor, tuple)) for each in result):
        return result
    items = [_in_class(kind, each) for each in result]
    return getattr(type(result), "_make", type(result))(items)


class TensorSubclassing:
    def __new__(cls, *args: Any, device: Any = None) -> Self:
        """`Tensor(2, 3)` is `empty(2, 3)`, and `Tensor(data)` is `as_tensor(data)` in the default dtype."""
        made = from_sizes_or_data(args, dtypes.default, device)
        tensor: Any = with_class(whole_view(made) if args and made is args[0] else made, cls)  # type: ignore[arg-type]
        return tensor

    def as_subclass(self: Any, cls: type[S]) -> S:
        """A view of this tensor, with its history, that is an instance of `cls`. No `__init__` runs."""
        classes.admit(cls)
        tensor: Any = with_class(whole_view(self), cls)
        return tensor

    @staticmethod
    def _make_subclass(cls: type[S], data: Tensor, require_grad: bool = False) -> S:
        """A leaf of the class `cls` that shares the memory of `data`."""
        if not isinstance(data, Tensor):
            raise not_a_tensor(getattr(cls, "__name__", "_make_subclass"), data)
        classes.admit(cls)
        tensor: Any = requires_grad_(with_class(detach(data), cls), require_grad)
        return tensor

    @staticmethod
    def _make_wrapper_subclass(cls: type, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f"{cls.__name__}: a tensor without memory of its own needs __torch_dispatch__, which numtensor cannot "
            "call. Make it with _make_subclass, or use a class that is no Tensor, and override __torch_function__."
        )

    @classmethod
    def __torch_function__(
        cls: Any, func: Callable[..., Any], types: tuple[type, ...], args: Any = (), kwargs: Any = None
    ) -> Any:
        """Runs `func` as on plain tensors, and gives the tensors that it returns this class."""
        if not all(issubclass(cls, each) for each in types):
            return NotImplemented
        result = protocol.no_override(func, types, args, kwargs)
        if kwargs and kwargs.get("requires_grad") and func in DECLARATIONS and type(result) is Tensor:
            return cls._make_subclass(cls, result, True)  # a view of a factory's leaf would never get a `.grad`
        return result if func == vars(Tensor)["grad"].__get__ else _in_class(cls, result)
