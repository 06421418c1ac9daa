"""The Tensor handle. Its public methods are attached by `numtensor.tensor_api.methods`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numtensor.base.dtypes import Number
from numtensor.base.layout import Layout
from numtensor.kernels import BACKENDS
from numtensor.kernels.cpu.runtime import cpython, memory

if TYPE_CHECKING:
    from numtensor.core.level import Level
    from numtensor.core.tape import Node
    from numtensor.tensor_api.methods import TensorMethods
else:
    TensorMethods = object

new = object.__new__
TAKEN_UNDER_NO_GRAD: Any = object()  # the `_base_node` of a view that was taken under no_grad


class Tensor(TensorMethods):
    """An array of one dtype that records how it was computed. Make one with `numtensor.tensor`."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_address",
        "_base",
        "_base_node",
        "_inner",
        "_layout",
        "_level",
        "_node",
        "_storage",
        "_synced_at",
        "_tangent",
    )  # fmt: skip
    __module__ = "numtensor"

    _layout: Layout
    _storage: Any  # shared by all aliases; `version` is the time of its last write
    _address: int
    _node: Node | None  # set if it requires a gradient
    _base: Tensor | None  # set for views, which share their base's history
    _base_node: Node | None  # of a view: its base's node when its own was derived
    _synced_at: int  # when the handle was last brought up to date; it is stale if the storage is newer
    _level: Level | None
    _inner: Tensor  # inside a transform: the value, one level down
    _tangent: Tensor | None  # inside a transform: set under jvp

    # Rarely set, so they live in __dict__.
    _grad: Tensor | None = None
    _backward_listener: Any = None  # called once by a backward pass that has filled `.grad`, by ascending `order`
    _leaf: Node | None = None  # outlives requires_grad_(False), and with it the hooks
    _leaf_views: Any = None  # of a base: weakly and by id, its views that were made leaves
    _is_data = False  # of a base: it came from `.data`, so the writes through it are logged element by element
    _moved: tuple[int, str] | None = None  # when, and by which op, the handle last got other memory or another shape
    _source: Tensor | None = None  # of a transform's input or proxy: the outside tensor that it stands for
    _cover: Tensor | None = None  # of a detached alias of outside or linked memory: the base that is written back
    _is_linked = False  # it was selected by batched ints, and one of `Level.links` keeps it in step
    _batch_stride: int | None = None  # of a batched input: the distance between two samples

    def __init_subclass__(cls, **options: Any) -> None:
        """Only making an instance raises, so that a library which defines such a class can still be imported."""
        super().__init_subclass__(**options)
        if hasattr(cls, "__torch_function__") or hasattr(cls, "__torch_dispatch__"):
            cls.__init__ = _refuse_overrides  # type: ignore[method-assign]

    if TYPE_CHECKING:

        def _current(self, level: Level | None) -> Tensor:
            """The handle that holds this tensor's present value. `numtensor.history.aliasing` attaches it."""


def _refuse_overrides(self: Tensor, *args: Any, **options: Any) -> None:
    raise NotImplementedError(
        f"{type(self).__name__}: numtensor's ops never call __torch_function__ or __torch_dispatch__. "
        "Override the methods themselves, or keep the tensor in a class of your own."
    )


Operand = Tensor | Number
new_tensor = cpython.maker(Tensor)


def handle(layout: Layout, storage: Any, address: int) -> Tensor:
    tensor = new_tensor()
    tensor._layout, tensor._storage, tensor._address = layout, storage, address
    tensor._node = tensor._base = tensor._level = None
    tensor._synced_at = 0
    return tensor


def allocate(layout: Layout) -> Tensor:
    """A tensor in new memory with a dense `layout`. It repeats `handle`, since every op pays for this call."""
    tensor = new_tensor()
    storage = (layout.is_on_cpu and memory.take(layout.nbytes)) or BACKENDS[layout.device].memory.allocate(
        layout.nbytes
    )
    tensor._layout, tensor._storage, tensor._address = layout, storage, storage.address
    tensor._node = tensor._base = tensor._level = None
    tensor._synced_at = 0
    return tensor


def shallow_copy(tensor: Tensor, node: Node | None = None) -> Tensor:
    """Another handle to the same value, with `node` as its history at its own level."""
    other = handle(tensor._layout, tensor._storage, tensor._address)
    other._synced_at, other._node = tensor._synced_at, node
    if tensor._level is not None:
        other._level, other._inner, other._tangent = tensor._level, tensor._inner, tensor._tangent
    return other
