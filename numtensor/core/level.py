"""A running transform. Every op inside it runs at its level, which rewrites it into ops one level down."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply_all
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state
from numtensor.core.tape import VirtualStorage
from numtensor.core.tensor import Tensor, new_tensor
from numtensor.kernels.cpu.runtime import cpython

MAX_DEPTH = 32
_new_cell = cpython.maker(VirtualStorage)
Hook = Callable[[Tensor], Tensor | None]


class Level:
    """The identity transform: it has its own tape and its own view of memory, and changes no op."""

    returns_views = True  # its results alias what they would without it

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent = state.level
        self.chain: tuple[Level, ...] = (*self.parent.chain, self) if self.parent else (self,)
        if len(self.chain) > MAX_DEPTH:
            raise RuntimeError(f"{name}: transforms nest at most {MAX_DEPTH} deep; is a function recursing for ever?")
        self.outer_grad_enabled = state.grad_enabled
        self.is_closed = False
        # What was done to tensors made outside, for `aliasing` and `mutation`.
        self.logs: dict[int, dict[Any, Any]] = {}
        self.kept: list[Any] = []  # the storages whose ids are keys of `logs`
        self.proxies: dict[int, tuple[Tensor, Tensor]] = {}
        self.dirty: dict[int, tuple[Tensor, bool]] = {}
        self.given_grads: list[Tensor] = []
        self.links: list[Any] = []  # selections by batched ints; each is told every base that is written

    def wrap(self, inner: Tensor, layout: Layout) -> Tensor:
        """A new tensor of this level. `layout` is what eager code would have, so it aliases as eager code would."""
        tensor = new_tensor()
        cell = tensor._storage = _new_cell()  # VirtualStorage's constructor, repeated for speed
        cell.level, cell.version = self, 0
        cell.writes = cell.root = None
        tensor._layout, tensor._level, tensor._inner = layout, self, inner
        tensor._node = tensor._base = tensor._tangent = None
        tensor._address = tensor._synced_at = 0
        return tensor

    def stand_in(self, source: Tensor, layout: Layout | None = None) -> Tensor:
        """A tensor of this level for the memory of `source`, to which writes go back on exit."""
        tensor = self.wrap(source, layout or source._layout)
        tensor._storage, tensor._address, tensor._synced_at = source._storage, source._address, source._storage.version
        tensor._source, tensor._node = source, source._node
        return tensor

    def unwrap(self, values: Values) -> list[Any]:
        inner = []
        for each in values:
            inner.append(each._inner if isinstance(each, Tensor) and each._level is self else each)
        return inner

    def process(self, plan: Plan, args: Values) -> Tensor:
        """Run one primitive. The dispatcher has made the parent the current level."""
        return self.wrap(apply_all(plan.primitive, self.unwrap(args), plan.params), plan.layout)

    def hook_below(self, tensor: Tensor, hook: Hook) -> Hook | None:
        """What stands for a hook on one of its tensors in the backward passes further out, if anything does."""
        return hook

    def is_batched(self, tensor: Tensor) -> bool:
        return False

    def binds(self, tensor: Tensor) -> bool:
        """Whether one of its tensors would lose something if its inner value took its place."""
        return False
