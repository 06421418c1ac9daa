"""In-place changes of a handle that write no element: a new shape, as by `t_()`, and `tensor.data = value`."""

from __future__ import annotations

from collections.abc import Callable

from numtensor.core.dispatch import current
from numtensor.core.observers import effect
from numtensor.core.state import is_staging, state, switched, tick
from numtensor.core.tape import anything_saved, leaf_node
from numtensor.core.tensor import Repointing, Tensor
from numtensor.history.aliasing import proxy, rebind, set_history, take_over
from numtensor.history.mutation import write
from numtensor.history.writes.checks import check_writable
from numtensor.history.writes.in_memory import differing_bits
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.primitives.views import detach


@effect
def restride_(target: Tensor, op: str, view_of: Callable[[Tensor], Tensor]) -> None:
    """Change a tensor's shape in place to that of a view with the same elements."""
    level = state.level
    own = current(target)
    if own._base is None and own._node is not None and own._node.plan is None:
        check_writable(op, own)
    if own._alias_info.batch_stride is not None:
        raise RuntimeError(f"{op}: one sample of a vmap's input cannot change its shape; use {op[:-1]}")
    outside = own._alias_info.source if own._level is level else own
    if level is not None and outside is not None:  # a write-back carries only values, so the shape changes there now
        if level.is_conditional:
            raise RuntimeError(f"{op}: a tensor from outside cannot change its shape in {level.name}; use {op[:-1]}")
        with switched(level=level.parent, grad_enabled=state.grad_enabled and level.outer_grad_enabled):
            restride_(outside, op, view_of)
        if own._level is not level:
            if id(own) not in level.aliasing.proxies:
                return
            own = proxy(level, own)
    was_leaf = own._node is not None and own._node.plan is None
    with switched(grad_enabled=not was_leaf):
        view = view_of(own)
    own._layout = view._layout
    _note_repointing(own, op, tick())
    if level is not None:
        rebind(own, view)
    if was_leaf:
        _renew_leaf(own)
        own._grad = None if own._grad is None else view_of(own._grad)
    else:
        set_history(own, view._node)


def _note_repointing(tensor: Tensor, op: str, time: int) -> None:
    """Backward then refuses this handle to the nodes that saved it before `time`."""
    tensor._synced_at = time
    tensor._repointed = Repointing(time, op)


def get_data(tensor: Tensor) -> Tensor:
    """`tensor.data`: a detached alias, through which a write spoils only the saved elements that it changes."""
    alias = detach(tensor)
    alias._is_data = True
    return alias


@effect
def set_data(target: Tensor, value: Tensor) -> None:
    """`target.data = value`: share its memory, and keep the history."""
    level = state.level
    own = current(target)
    old = target._layout
    same_kind = (value._layout.shape, value._layout.dtype, value._layout.device) == (old.shape, old.dtype, old.device)
    if own._node is not None and not (same_kind or (own._node.plan is None and value._layout.dtype.has_gradients)):
        raise RuntimeError(f"data: a tensor like {value._layout} cannot replace one like {old} that requires grad")
    if level is not None and (own._storage.level is not level or own._node is not None):
        if not same_kind:
            raise RuntimeError(f"data: inside {level.name} this tensor must stay like {old}; assign to a new name")
        if is_staging() and value._storage is not own._storage and value._storage.level is not level:
            raise RuntimeError("data: a traced body cannot make two tensors from outside share their memory")
        write("data", detach(target), detach(value))
        return
    new = detach(value)
    synced_at = own._synced_at
    old_version = own._storage.version
    stays = level is None and (new._storage, new._address, new._layout) == (own._storage, own._address, old)
    keeps_values = not stays and level is None and _has_same_bits(own, new)
    take_over(own, new)
    if stays:  # as after `x.data += 1` or `x.data = x.data.float()`
        own._synced_at = synced_at
    else:
        if keeps_values:  # as after `x.data = x.data.clamp(-1, 1)`; the writes to the old memory still count
            _note_repointing(own, "a write before an assignment to .data", max(synced_at, int(old_version)))
        else:
            _note_repointing(own, "an assignment to .data", tick())
        own._is_data = value._is_data or value._base is not None  # other tensors may have the rest of that memory
    if not same_kind and own._leaf is not None:
        _renew_leaf(own)


def _has_same_bits(old: Tensor, new: Tensor) -> bool:
    """False, too, where it does not matter or would mean waiting for the GPU."""
    if not (anything_saved() and old._layout is new._layout and old._layout.is_on_cpu):
        return False
    differing = differing_bits(old, new)
    return not as_array(differing._layout, differing._address).any()


def _renew_leaf(leaf: Tensor) -> None:
    """Give a leaf a node for its new shape or dtype, with the same hooks."""
    old = leaf._node or leaf._leaf
    leaf._leaf = leaf_node(leaf)
    if old is not None:
        leaf._leaf.hooks = old.hooks
    if leaf._node is not None:
        leaf._node = leaf._leaf
