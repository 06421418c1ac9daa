"""The border with NumPy, Python and other libraries' GPU arrays: memory that comes in, and values that go out."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.halves import widened_array
from numtensor.base.layout import Ints, Layout, contiguous, strided
from numtensor.core.conjugates import is_conjugate
from numtensor.core.dispatch import current
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.observers import effect
from numtensor.core.sharing import Sharing
from numtensor.core.state import is_staging, state, switched
from numtensor.core.tensor import Tensor, allocate, handle
from numtensor.errors import BatchedValueError, no_values_message
from numtensor.kernels import BACKENDS
from numtensor.kernels.cpu.runtime.memory import Loan, as_array
from numtensor.primitives.shape import flip
from numtensor.primitives.transfer import TRANSFER

Array = np.ndarray[Any, Any]
LEGACY_STREAM = 1  # as both exchange protocols name it. All our work on the GPU goes there.


class Borrowed:
    """The storage of tensors in another library's memory."""

    __slots__ = ("__weakref__", "owner", "sharing", "version")
    level = None

    def __init__(self, owner: Any) -> None:
        self.owner, self.version = owner, 0
        self.sharing: Sharing | None = None


# One storage for each owner of memory, so that tensors over it know that they are aliases.
_borrowed: weakref.WeakValueDictionary[int, Borrowed] = weakref.WeakValueDictionary()


def from_numpy(array: Array, /) -> Tensor:
    """A tensor that shares the array's memory.

    An array that is read-only, unaligned, big-endian or has negative strides is copied instead. So is one of bools
    whose bytes are not all 0 or 1, as Pillow makes them.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a numpy.ndarray, got {type(array).__name__}; use numtensor.tensor")
    return _over(array, True)


def from_own_array(array: Array) -> Tensor:
    """`from_numpy` of an array that nothing else will write to, so that backward need not watch it."""
    return _over(array, False)


def _has_other_truths(array: Array) -> bool:
    """NumPy takes any byte but 0 for True, whereas kernels rely on a bool being 0 or 1."""
    return array.dtype.kind == "b" and bool(np.asarray(array).view(np.uint8).max(initial=0) > 1)


@lru_cache(maxsize=64)
def is_supported(element: np.dtype[Any]) -> bool:
    """Whether we have a dtype of that name. It is cached, since NumPy takes microseconds to spell a name."""
    return element.name in dtypes.BY_NAME


@lru_cache(maxsize=1024)
def _layout_of(element: np.dtype[Any], shape: Ints, byte_strides: Ints) -> Layout | None:
    """None if no tensor can lie in such an array."""
    dtype = dtypes.from_numpy("from_numpy", element)
    if not element.isnative or any(stride < 0 or stride % dtype.itemsize for stride in byte_strides):
        return None
    return strided(shape, tuple(stride // dtype.itemsize for stride in byte_strides), dtype, "cpu")


def _over(array: Array, is_watched: bool) -> Tensor:
    layout = _layout_of(array.dtype, array.shape, array.strides)
    if layout is None or not array.flags.behaved:
        return _over(np.array(array, dtypes.from_numpy("from_numpy", array.dtype).numpy, order="C"), False)
    if _has_other_truths(array):
        return _over(np.asarray(array.view(np.uint8) != 0), False)
    owner: Any = array
    while isinstance(below := getattr(owner, "base", None), (np.ndarray, Loan)) or hasattr(
        below, "__array_interface__"
    ):
        owner = below
    storage = owner.storage if isinstance(owner, Loan) else _borrowed.setdefault(id(owner), Borrowed(owner))
    if is_watched and not isinstance(owner, Loan) and not storage.sharing:
        storage.sharing = Sharing(storage)
    tensor = handle(layout, storage, array.__array_interface__["data"][0])
    for observer in state.observers:
        observer.borrowed(tensor)
    return tensor


def adopt(
    op: str, storage: Any, address: int, shape: Ints, strides: Sequence[int] | None, dtype: dtypes.dtype, device: str,
    read_only: bool, may_copy: bool = True,
) -> Tensor:  # fmt: skip
    """A tensor in another library's memory, with `strides` in bytes. What no tensor could write through is copied."""
    layout, size = contiguous(shape, dtype, device), dtype.itemsize
    if not layout.numel:
        return allocate(layout)
    if strides is not None:
        strides = [stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True)]
    if address % size or any(stride % size for stride in strides or ()):
        raise BufferError(f"{op}: the elements are not aligned to their {size} bytes; pass a contiguous copy")
    reversed_dims = tuple(dim for dim, stride in enumerate(strides or ()) if stride < 0)
    if strides is not None:
        address += sum((shape[dim] - 1) * strides[dim] for dim in reversed_dims)
        steps = tuple(abs(stride) // size for stride in strides)
        layout = layout if layout.has_strides(steps) else layout.restrided(shape, steps)
    shared = handle(layout, storage, address)
    if dtype is dtypes.bool and layout.is_on_cpu and _has_other_truths(array := as_array(layout, address, storage)):
        if not may_copy:
            raise BufferError(f"{op}: bools whose bytes are not all 0 or 1 are copied; leave out copy=False")
        return from_own_array(np.flip(array, reversed_dims))
    if not (read_only or reversed_dims):
        return shared
    if not may_copy:
        raise BufferError(f"{op}: memory that is read-only or has negative strides is copied; leave out copy=False")
    return flip(shared, reversed_dims)


@effect
def lent(plain: Tensor) -> None:
    """Tells observers that another library may read and write this memory from now on."""


def lendable(tensor: Tensor, op: str, error: type[Exception]) -> Tensor:
    """The handle whose memory another library may have."""
    plain = current(tensor)
    if plain._level is not None or state.level is not None:
        raise error(f"{op}: inside a transform a tensor has no memory to share; use an autograd.Function")
    if plain._node is not None:
        raise error(f"{op}: no derivative can flow through another library; use tensor.detach()")
    if is_conjugate(plain) and op != "data_ptr":
        raise error(f"{op}: the result of conj(), H or mH is read-only; share its resolve_conj()")
    if plain._layout.device == "meta" and op != "data_ptr":
        raise error(no_values_message(op))
    if plain._layout.device == "cuda":
        BACKENDS["cuda"].faults.raise_pending()  # the other library would never hear of a bad index
    lent(plain)
    return plain


def require_numpy_dtype(op: str, tensor: Tensor) -> None:
    element = tensor._layout.dtype
    if element.names.numpy is None:
        raise TypeError(f"{op}: NumPy has no {element.name}; convert with tensor.float(), which loses nothing")


def cuda_array_interface(self: Tensor) -> dict[str, Any]:
    """This GPU tensor's memory, for CuPy, Numba and PyTorch. A consumer on another stream waits for stream 1."""
    if self._layout.device != "cuda":
        raise AttributeError("only a tensor on the GPU has a __cuda_array_interface__; use tensor.cuda()")
    if self._layout.dtype.names.numpy is None:
        raise AttributeError(f"__cuda_array_interface__ has no {self._layout.dtype.name}; use DLPack or tensor.float()")
    plain = lendable(self, "__cuda_array_interface__", RuntimeError)
    layout = plain._layout
    return {
        "version": 3,
        "shape": layout.shape,
        "strides": None if layout.is_contiguous else tuple(stride * layout.dtype.itemsize for stride in layout.strides),
        "typestr": layout.dtype.numpy.str,
        "data": (plain._address if layout.numel else 0, False),
        "stream": LEGACY_STREAM,
    }


def shared_if_on_gpu(data: Any) -> Any:
    """A tensor in the memory of another library's GPU array. Anything else comes back as it is."""
    found = None if isinstance(data, Tensor) else getattr(data, "__cuda_array_interface__", None)
    if found is None:
        return data
    op, gpu = "__cuda_array_interface__", BACKENDS["cuda"].device.gpu()
    element, shape, (address, read_only) = np.dtype(found["typestr"]), tuple(found["shape"]), found["data"]
    dtype, stream = dtypes.from_numpy(op, element), found.get("stream")
    if found.get("mask") is not None or not element.isnative:
        raise TypeError(f"{op}: masked and big-endian arrays are not supported; convert the array first")
    if stream == 0:
        raise ValueError(f"{op}: 0 names no stream; the legacy default stream is 1")
    if 0 not in shape and gpu.device_of(address) != 0:
        raise RuntimeError(f"{op}: the array is not on the first visible GPU, which is the one numtensor uses")
    if stream not in (None, LEGACY_STREAM):
        gpu.finish_stream(stream)
    storage = _borrowed.setdefault(id(data), Borrowed(data))
    return adopt(op, storage, address, shape, found.get("strides"), dtype, "cuda", read_only)


def _on_host(plain: Tensor) -> Array:
    """A tensor's own memory, or a copy of it if that is on the GPU."""
    if watched:
        catch_up([plain])
    if plain._layout.device != "cpu":
        download = TRANSFER.plan(("cpu", plain._layout))
        copy = allocate(download.layout)
        BACKENDS["cuda"].transfer.transfer(download.layout, plain._layout)(copy._address, plain._address)
        plain = copy
    array = as_array(plain._layout, plain._address, plain._storage)
    return array.view(dtypes.bfloat16.numpy) if plain._layout.dtype is dtypes.bfloat16 else array


def _as_numbers(stored: Array) -> Array:
    return widened_array(stored, dtypes.bfloat16) if stored.dtype.names else stored


@effect
def values_of(plain: Tensor) -> Array:
    return _on_host(plain)


@effect
def communicates(op: str) -> None:
    """Tells tracers of an exchange with other processes, which no replay would repeat."""


def read(
    tensor: Tensor, doing: str, remedy: str = "return it from the mapped function", as_stored: bool = False
) -> Array:
    """A tensor's values, in its own memory if that is the host's. Inside a transform they are read-only.

    Those of bfloat16 are a copy in float32, unless they are wanted `as_stored`.
    """
    if tensor._layout.device == "meta":
        raise RuntimeError(no_values_message(doing))
    if state.on_read is not None and tensor._layout.dtype.has_gradients:
        state.on_read()
    plain = current(tensor)
    wrapped = plain._level is not None
    while plain._level is not None:
        if plain._level.is_batched(plain):
            raise BatchedValueError(f"{doing} needs one value, but under vmap there is one for each sample; {remedy}")
        plain = plain._inner
    if state.level is None:  # `switched` would double the cost of `item()`
        array = values_of(plain)
    else:
        with switched(level=None):
            array = values_of(plain)
    if wrapped or is_staging():  # a traced body might never run, so it must not change a captured tensor
        array.flags.writeable = False
    return array if as_stored else _as_numbers(array)


def peek(tensor: Tensor) -> tuple[Array, int]:
    """The values for a person to look at, and how many of the leading dims are batch dims."""
    plain = current(tensor)
    while plain._level is not None:
        if plain._level.is_symbolic:
            raise BatchedValueError("a tensor has no values while the body of a branch or a loop is traced")
        plain = plain._inner
    return _as_numbers(_on_host(plain)), plain._layout.ndim - tensor._layout.ndim
