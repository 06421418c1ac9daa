"""The Tensor handle. Its public methods are attached by `numtensor.tensor_api.methods`.

A tensor is a layout and an address in a storage. Tensors with one storage are *aliases*, and there are two kinds. A
*view*, such as `x[0]`, has a `_base`, whose history it shares: a recorded write to either changes the history of both.
Any other tensor is a *base*, with a history of its own. `x.detach()` is a second base over the storage of `x`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.base.dtypes import Number
from numtensor.base.layout import Layout
from numtensor.core.aliases import NO_ALIAS_INFO, AliasInfo
from numtensor.kernels import BACKENDS
from numtensor.kernels.cpu.runtime import cpython, memory

if TYPE_CHECKING:
    from weakref import WeakValueDictionary

    from numtensor.core.hooks import BackwardListener
    from numtensor.core.level import Level
    from numtensor.core.tape import Node
    from numtensor.tensor_api.methods import TensorMethods
else:
    TensorMethods = object

new = object.__new__
TAKEN_UNDER_NO_GRAD: Any = object()  # the `_base_node` of a view that was taken under no_grad


class Repointing(NamedTuple):
    """A handle got other memory or another shape, so a node that saved it earlier would find something else in it."""

    time: int
    op: str


class Tensor(TensorMethods):
    """An array of one dtype that records how it was computed. Make one with `numtensor.tensor`."""

    __slots__ = (
        "__dict__", "__weakref__", "_address", "_base", "_base_node", "_inner", "_layout", "_level", "_node",
        "_storage", "_synced_at", "_tangent",
    )  # fmt: skip
    __module__ = "numtensor"

    # Where its elements are.
    _layout: Layout
    _storage: Any  # shared by all aliases; `version` is the time of its last write
    _address: int
    _synced_at: int  # when the handle was last brought up to date; see `history/aliasing.py`

    # Its history.
    _node: Node | None  # set if it requires a gradient
    _base: Tensor | None  # set for a view, and never a view itself
    _base_node: Node | None  # of a view: the node of its base from which its own was derived

    # Inside a transform; see `core/level.py`. Every op there reads these, so they are slots too.
    _level: Level | None
    _inner: Tensor  # its value one level down
    _tangent: Any  # the derivatives that its level carries forward, such as the tangent of jvp; None for a constant

    # Rarely set, so they live in __dict__.
    _alias_info: AliasInfo = NO_ALIAS_INFO  # set by its level
    _grad: Tensor | None = None
    _backward_listener: BackwardListener | None = None
    _leaf: Node | None = None  # outlives requires_grad_(False), and with it the hooks
    _leaf_views: WeakValueDictionary[int, Tensor] | None = None  # of a base: its views that were made leaves, by id
    _is_data = False  # of a base: it came from `.data`, so the writes through it are logged element by element
    _extent: range | None = None  # of a base that was part of another; see `core/extents.py`
    _original: Tensor | None = None  # of a conjugate; of its detached alias, the conjugate. See `core/conjugates.py`.
    _tapped: Tensor | None = None  # of a tap: the base whose memory it has. See `history/taps.py`.
    _taps: WeakValueDictionary[int, Tensor] | None = None  # of that base, by id
    _repointed: Repointing | None = None  # the last time

    if not TYPE_CHECKING:
        # Overrides must hear of `x.__class__ = Sub` too. Only a class's body can define this name.
        __class__ = property(type, lambda self, kind: self._set_class(kind))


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
    other = new_tensor()
    other._layout, other._storage, other._address = tensor._layout, tensor._storage, tensor._address
    other._synced_at, other._node, other._base = tensor._synced_at, node, None
    level = other._level = tensor._level
    if level is not None:
        other._inner, other._tangent = tensor._inner, tensor._tangent
    return other
