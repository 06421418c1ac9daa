"""What a tensor tells about itself, and how it behaves as a Python number or sequence."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, overload

from numtensor.base import dtypes, memory_formats
from numtensor.base.layout import Layout, Size
from numtensor.core import devices
from numtensor.core.observers import effect
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.interop import exchange
from numtensor.operations import conversion, creation, joining, logic
from numtensor.operations.arguments.tensors import has_format
from numtensor.operations.conversion import one_value


def _of_dim(name: str, values: tuple[int, ...], dim: int) -> int:
    if not -len(values) <= dim < len(values):
        raise IndexError(f"{name}: dim {dim} is out of range for a tensor with {len(values)} dims")
    return values[dim]


@effect
def look_at_version(tensor: Tensor) -> int:
    return int(tensor._storage.version)


class TensorBasics:
    if TYPE_CHECKING:
        _layout: Layout

    @property
    def shape(self) -> Size:
        return self._layout.size

    @property
    def ndim(self) -> builtins.int:
        return self._layout.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return self._layout.dtype

    @property
    def device(self) -> devices.device:
        return devices.of_backend(self._layout.device)

    @property
    def is_cuda(self) -> builtins.bool:
        return self._layout.device == "cuda"

    @property
    def is_meta(self) -> builtins.bool:
        return self._layout.device == "meta"

    @property
    def is_cpu(self) -> builtins.bool:
        return self._layout.device == "cpu"

    @property
    def itemsize(self) -> builtins.int:
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> builtins.int:
        return self._layout.nbytes

    # The kinds of tensor and of device that numtensor lacks.
    is_sparse = is_sparse_csr = is_quantized = is_nested = is_mkldnn = False
    is_mps = is_xpu = is_xla = False
    layout = memory_formats.strided

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one dim."""
        return self._layout.size if dim is None else _of_dim("size", self._layout.shape, dim)

    @overload
    def stride(self, dim: None = None) -> tuple[builtins.int, ...]: ...
    @overload
    def stride(self, dim: builtins.int) -> builtins.int: ...
    def stride(self, dim: builtins.int | None = None) -> Any:
        """For each dim, or for one, how many elements lie between two neighbours in memory."""
        return self._layout.strides if dim is None else _of_dim("stride", self._layout.strides, dim)

    def dim(self) -> builtins.int:
        """The number of dims."""
        return self._layout.ndim

    def numel(self) -> builtins.int:
        """The number of elements."""
        return self._layout.numel

    def element_size(self) -> builtins.int:
        """The bytes of one element."""
        return self._layout.dtype.itemsize

    def is_contiguous(self: Any, memory_format: Any = None) -> builtins.bool:
        """Whether the elements lie without gaps in row-major order, or in that of `memory_format`."""
        if memory_format is None or memory_format is memory_formats.preserve_format:
            return self._layout.is_contiguous
        return memory_formats.RANKS.get(memory_format, self.ndim) == self.ndim and has_format(self, memory_format)

    def is_complex(self) -> builtins.bool:
        """Whether the dtype is complex64 or complex128."""
        return self._layout.dtype.is_complex

    def data_ptr(self: Any) -> builtins.int:
        """The address of the first element."""
        return exchange.lendable(self.detach(), "data_ptr", RuntimeError)._address

    @property
    def _version(self: Any) -> builtins.int:
        """A number that grows with each write to the memory, though not by one. Libraries keep caches by it."""
        with switched(level=None):  # or `compile` would not hear of it
            return look_at_version(self)

    def get_device(self) -> builtins.int:
        """The number of the GPU, or -1 on other devices."""
        return 0 if self._layout.device == "cuda" else -1

    def pin_memory(self: Any) -> Tensor:
        """A copy, as in PyTorch, though numtensor has no pinned memory."""
        return self.clone()

    def is_pinned(self) -> builtins.bool:
        """Always false."""
        return False

    def is_shared(self) -> builtins.bool:
        """Always false: processes share no tensors."""
        return False

    def is_inference(self) -> builtins.bool:
        """Always false: the tensors made in `inference_mode` are ordinary ones."""
        return False

    def to_dense(self: Any) -> Tensor:
        """This tensor, since all are dense."""
        return self

    def record_stream(self, stream: Any) -> None:
        """Does nothing: all work on the GPU is on one stream."""

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is float32 or float64."""
        return self._layout.dtype.is_floating_point

    def __len__(self) -> builtins.int:
        if not self._layout.ndim:
            raise TypeError("len() of a 0-d tensor; use numel() or item()")
        return self._layout.shape[0]

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self._layout.ndim:
            raise TypeError("iteration over a 0-d tensor; use item()")
        return map(self.__getitem__, range(self._layout.shape[0]))

    def __reversed__(self: Any) -> Tensor:
        return joining.flip(self, 0)

    def __contains__(self: Any, value: Any) -> builtins.bool:
        return one_value(logic.eq(self, value).any(), "`in`", "use (x == value).any()")

    def __bool__(self: Any) -> builtins.bool:
        remedy = "use numtensor.cond, numtensor.while_loop or numtensor.where, which decide for each sample"
        return bool(one_value(self, "a Python `if` or bool()", remedy))

    def __int__(self: Any) -> builtins.int:
        return int(conversion.real_value(self, "int()"))

    def __index__(self: Any) -> builtins.int:
        if self._layout.numel != 1 or not self._layout.dtype.is_exact:
            raise TypeError(f"only an integer tensor of one element can stand for an int, not {self._layout}")
        return int(one_value(self, "use as an int", "index with the tensor itself, or use gather"))

    def __pos__(self: Any) -> Tensor:
        return self

    def __array_wrap__(self, array: Any, *_: Any) -> Tensor:
        return creation.as_tensor(array, device="cpu")

    ndimension, nelement = dim, numel
