"""Parameters and buffers that have a dtype and a device, and no shape yet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from numtensor.base.dtypes import dtype as DType
from numtensor.base.interrupts import AtomicBlock, set_attribute, temporarily
from numtensor.core.tensor import Tensor
from numtensor.nn.parameter import Buffer, Parameter
from numtensor.operations.creation import zeros


class UninitializedTensorMixin(Tensor):
    """An empty tensor that hides its layout. Every op reads that, so each raises until `materialize` is called."""

    cls_to_become: ClassVar[type[Tensor]]

    @property
    def _layout(self) -> Any:  # type: ignore[override]
        raise ValueError(
            f"this {type(self).__name__} has no shape yet; call the lazy module once on an input, or load a state_dict"
        )

    def _as_empty(self) -> AtomicBlock:
        """A block in which it is the plain empty tensor that lies underneath."""
        return temporarily(set_attribute(self, "__class__", self.cls_to_become))

    @property
    def data(self) -> Tensor:  # type: ignore[override]
        with self._as_empty():
            return self.detach()

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def device(self) -> Any:
        return self.data.device

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    @property
    def is_meta(self) -> bool:
        return self.data.is_meta

    def is_floating_point(self) -> bool:
        return self.data.is_floating_point()

    def is_complex(self) -> bool:
        return self.data.is_complex()

    def detach(self) -> Self:
        """It has no history, and in a `state_dict` it must still say that it has no values."""
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        with self._as_empty():
            return self.requires_grad_(requires_grad)

    def _convert(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """Take the dtype and the device that `convert` would give."""
        converted = convert(self.data)
        with self._as_empty():
            self.data = converted  # type: ignore[misc]
        return self

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: DType | None = None) -> None:
        """Become an ordinary parameter or tensor of this shape. It stays the object that an optimiser may hold."""
        values = zeros(shape, device=self.device if device is None else device, dtype=dtype or self.dtype)
        with self._as_empty():
            self.data = values  # type: ignore[misc]
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done it all."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return memo.setdefault(id(self), type(self)(self.requires_grad, self.device, self.dtype))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A Parameter that gets its shape later, from `materialize`."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: DType | None = None) -> Self:
        parameter: Any = Parameter(zeros(0, device=device, dtype=dtype), requires_grad)
        parameter.__class__ = cls
        return parameter


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer that gets its shape later, from `materialize`."""

    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: DType | None = None, persistent: bool = True
    ) -> Self:
        buffer: Any = Buffer(zeros(0, device=device, dtype=dtype), persistent=persistent).requires_grad_(requires_grad)
        buffer.__class__ = cls
        return buffer


def is_lazy(param: Any) -> bool:
    """Whether it is a parameter or buffer that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)
