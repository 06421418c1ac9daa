"""A running transform. Every op inside it runs at its level, which rewrites it into ops one level down.

In `vmap(grad(f))`, `f` runs at grad's level, whose parent is vmap's; below that are plain tensors and kernels. A tensor
of a level wraps its value one level down, in `_inner`. So `x.sin()` in `f` goes down the chain: grad's level unwraps
`x` and runs `sin` at vmap's level, which unwraps again and runs `sin` on the whole batch. On the way back each level
wraps the result, and the dispatcher records a node on that level's tape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.aliases import AliasInfo, AliasingState, WriteLog
from numtensor.core.dispatch import apply_all
from numtensor.core.overriding.classes import copy_class
from numtensor.core.overriding.diverting import DIVERSIONS
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state
from numtensor.core.tape import new_virtual_storage
from numtensor.core.tensor import Tensor, new_tensor

MAX_DEPTH = 32
Hook = Callable[[Tensor], Tensor | None]
Tensors = dict[int, Tensor]  # by position among the operands of a rule; a missing derivative is zero
ForwardRule = Callable[[Tensors, Tensors], Tensors]  # from the values that it reads and the tangents of the inputs


class Level:
    """The identity transform: it has its own tape and its own view of memory, and changes no op."""

    returns_views = True  # its results alias what they would without it
    runs_own_backward = False  # the hooks on its tape are meant for that pass, and for none further out
    reads_saved_values = False  # it knows the tensors on its tape by identity, so `checkpoint` must leave them
    is_block = False  # it is a `with` block, in which the user's code also gets hold of inner values
    is_conditional = False  # its code is a branch or a step, which must change nothing outside but by a write-back
    must_see_every_op = False  # so a branch or a loop inside it runs in Python, even in a trace
    is_symbolic = False  # it only notes the ops, and its tensors have no values; see `control/staging.py`

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent = state.level
        self.chain: tuple[Level, ...] = (*self.parent.chain, self) if self.parent else (self,)  # outermost first
        if len(self.chain) > MAX_DEPTH:
            raise RuntimeError(f"{name}: transforms nest at most {MAX_DEPTH} deep; is a function recursing for ever?")
        self.outer_grad_enabled = state.grad_enabled
        self.is_closed = False
        self.aliasing = AliasingState()

    def wrap(self, inner: Tensor, layout: Layout) -> Tensor:
        """A new tensor of this level. `layout` is what eager code would have, so it aliases as eager code would."""
        tensor = new_tensor()
        storage = tensor._storage = new_virtual_storage()  # the constructor of VirtualStorage, repeated for speed
        storage.level, storage.version = self, 0
        storage.log = None
        tensor._layout, tensor._level, tensor._inner = layout, self, inner
        tensor._node = tensor._base = tensor._tangent = None
        tensor._address = tensor._synced_at = 0
        return tensor

    def stand_in(self, source: Tensor, layout: Layout | None = None, batch_stride: int | None = None) -> Tensor:
        """A tensor of this level for the memory of `source`, to which writes go back on exit."""
        tensor = self.wrap(source, layout or source._layout)
        tensor._storage = source._storage
        tensor._address = source._address
        tensor._synced_at = source._storage.version
        tensor._node = source._node
        tensor._alias_info = AliasInfo(source, batch_stride)
        return copy_class(source, tensor) if DIVERSIONS else tensor

    def unwrap(self, values: Values) -> list[Any]:
        inner = []
        for each in values:
            inner.append(each._inner if isinstance(each, Tensor) and each._level is self else each)
        return inner

    def counterpart(self, tensor: Tensor) -> Tensor:
        """What a tensor is one level down once this level has ended: the source of a stand-in, or else its value."""
        if tensor._level is not self:
            return tensor
        source = tensor._alias_info.source
        return tensor._inner if source is None else source

    def log_of(self, storage: Any) -> WriteLog | None:
        """The log of this level's writes to a storage, if it keeps one."""
        return storage.log if storage.level is self else self.aliasing.logs.get(id(storage))

    def process(self, plan: Plan, args: Values) -> Tensor:
        """Run one primitive. The dispatcher has made the parent the current level."""
        return self.wrap(apply_all(plan.primitive, self.unwrap(args), plan.params), plan.layout)

    def carry_through(self, rule: ForwardRule, inputs: Values, reads: Tensors, results: Tensors) -> None:
        """Give new `results` the derivatives that this level carries forward, where a rule and no primitive made them.

        All three are as this level has them, but the parent is the current level, as in `process`.
        """

    def note_effect(self, effect: Callable[..., Any], args: Values, layouts: Sequence[Layout]) -> list[Tensor]:
        """Of a level that `is_symbolic`: stands for `effect(*args)`, whose results have these layouts."""
        raise NotImplementedError

    def hook_below(self, tensor: Tensor, hook: Hook) -> Hook | None:
        """What stands for a hook on one of its tensors in the backward passes further out, if anything does."""
        return hook

    def leaf_changed(self, tensor: Tensor) -> None:
        """One of its tensors has become a leaf, or has stopped requiring a gradient."""

    def written(self, target: Tensor) -> None:
        """A tensor was written to, at this level or further in."""

    def is_batched(self, tensor: Tensor) -> bool:
        return False

    def binds(self, tensor: Tensor) -> bool:
        """Whether one of its tensors would lose something if its inner value took its place."""
        return False
