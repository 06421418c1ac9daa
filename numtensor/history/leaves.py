"""A tensor's own part in autograd: `requires_grad`, `.grad` and hooks."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from numtensor.base import system
from numtensor.core.conjugates import ConjugateVersion
from numtensor.core.dispatch import current, make_base
from numtensor.core.level import Hook, Level
from numtensor.core.observers import effect, observed
from numtensor.core.state import state, switched, tick
from numtensor.core.tape import Node, leaf_node, retaining
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import outermost_base
from numtensor.history.mutation import update
from numtensor.history.writes.in_memory import update_in_memory
from numtensor.primitives.copies import COPY, clone
from numtensor.primitives.pointwise import ADD
from numtensor.primitives.views import detach

_accumulating = threading.RLock()  # threads may share a leaf, and a large addition releases the GIL
system.after_fork_in_child(lambda: globals().update(_accumulating=threading.RLock()))


def requires_grad(tensor: Tensor) -> bool:
    """Whether ops on this tensor are recorded."""
    return current(tensor)._node is not None


def is_leaf(tensor: Tensor) -> bool:
    """Whether no recorded op made this tensor."""
    node = current(tensor)._node
    return node is None or not node.edges


def requires_grad_(tensor: Tensor, requires_grad: bool = True) -> Tensor:
    """Start or stop recording ops on this leaf."""
    own = current(tensor)
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad_: expected a bool, got {type(requires_grad).__name__}")
    if requires_grad and not own._layout.dtype.has_gradients:
        raise RuntimeError(f"requires_grad_: only float tensors have gradients, not {own._layout.dtype.name}")
    if not requires_grad and not is_leaf(own):
        raise RuntimeError("requires_grad_: only a leaf can stop requiring a gradient; use detach()")
    if requires_grad != (own._node is not None):
        _require_not_captured("requires_grad_", tensor)
    set_leaf(tensor, requires_grad)
    if own is not tensor:
        own._node = own._node or tensor._node if requires_grad else None
        if own._level is not None:
            own._level.leaf_changed(own)
    return tensor


def _require_not_captured(op: str, tensor: Tensor) -> None:
    """A traced body may run never or many times, so it cannot change how autograd treats a tensor from outside."""
    own_levels = tensor._level.chain if tensor._level else ()
    if state.level and any(level.is_symbolic and level not in own_levels for level in state.level.chain):
        raise RuntimeError(f"{op}: a traced body cannot do this to a tensor from outside")


@effect
def set_leaf(tensor: Tensor, wanted: bool) -> None:
    if not wanted:
        tensor._node = None
    elif tensor._node is None:
        if tensor._base is not None:
            base = outermost_base(tensor._base)
            if base._leaf_views is None:
                base._leaf_views = weakref.WeakValueDictionary()
            base._leaf_views[id(tensor)] = tensor
            make_base(tensor)
        tensor._node = tensor._leaf = tensor._leaf or leaf_node(tensor)
    else:
        return
    if tensor._level is not None:
        tensor._level.leaf_changed(tensor)


def variable(tensor: Tensor) -> Tensor:
    """A copy to differentiate by and write to. It keeps the history and the tangents of `tensor`."""
    return clone(tensor if requires_grad(tensor) else requires_grad_(clone(tensor)))


def detach_(tensor: Tensor) -> Tensor:
    """Remove this tensor from the autograd graph, making it a leaf."""
    own = current(tensor)
    if own._base is not None:
        raise RuntimeError("detach_: a view cannot be detached in place; use detach()")
    if own._level is not state.level or own._alias_info.source is not None:
        raise RuntimeError("detach_: a tensor from outside a transform cannot be detached inside it; use detach()")
    if own._level is not None:
        own._inner = detach(own)._inner
        own._tangent = None
    if own._tapped is not None or own._taps:
        own._tapped = None
        for tap in (own._taps or {}).values():
            tap._tapped = None
    set_leaf(own, False)
    return tensor


def read_grad(tensor: Tensor) -> Tensor | None:
    """The gradient that `backward` has accumulated, or None."""
    if state.on_grad_access is not None:
        state.on_grad_access(tensor)
    return get_grad(tensor) if observed else tensor._grad


def assign_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if state.on_grad_access is not None:
        state.on_grad_access(tensor)
    set_grad(tensor, grad)


@effect
def get_grad(tensor: Tensor) -> Tensor | None:
    return tensor._grad


@effect
def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad: expected a tensor or None, got {type(grad).__name__}")
        own, given = tensor._layout, grad._layout
        if (own.shape, own.dtype, own.device) != (given.shape, given.dtype, given.device):
            raise RuntimeError(f"grad: a tensor like {own} on {own.device} cannot take {given} on {given.device}")
        grad = current(grad)
        check_can_hold(tensor, grad)
        if grad._level is not None and grad._level is not tensor._level:
            grad._level.aliasing.grad_holders.append(tensor)
    tensor._grad = grad


def can_hold(tensor: Tensor, grad: Tensor) -> bool:
    """False if `grad` differs between the samples of a vmap that `tensor` is outside of."""
    while grad._level is not None and grad._level is not tensor._level:
        if grad._level.is_batched(grad) and (tensor._level is None or grad._level not in tensor._level.chain):
            return False
        grad = grad._inner
    return True


def check_can_hold(tensor: Tensor, grad: Tensor) -> None:
    if grad._level is not None and not can_hold(tensor, grad):
        raise RuntimeError(
            "backward: under vmap each sample has its own gradient, and the `.grad` of a tensor from outside "
            "holds only one. Use autograd.grad or func.grad, or name the sample's own leaves in `inputs=`."
        )


def unwrap_given_grads(level: Level) -> None:
    """Take the wrappers of `level`, which is still running, off the `.grad` of tensors from outside."""
    for tensor in level.aliasing.grad_holders:
        if tensor._grad is not None and tensor._grad._level is level:
            inner = current(tensor._grad)._inner
            with switched(level=level.parent):
                set_grad(tensor, inner)


@effect
def accumulate_grad(tensor: Tensor, grad: Tensor, may_keep: bool) -> None:
    """Add to `.grad`, which is always dense, writable and the tensor's own."""
    with _accumulating:
        old, layout = get_grad(tensor) if observed else tensor._grad, tensor._layout
        if old is None:
            keep = may_keep and grad._level is None and grad._layout.has_strides(layout.dense().strides)
            keep = keep and type(grad._storage.version) is not ConjugateVersion
            if keep and grad._base is not None:
                keep = grad._base._layout.nbytes == layout.nbytes  # a slice would keep more memory alive
                grad = detach(grad)
            set_grad(tensor, grad if keep else COPY(grad, params=(layout.dtype, layout.order)))
        elif state.grad_enabled:
            set_grad(tensor, old + grad)
        elif not update_in_memory(ADD, old, grad):
            update("backward", old, ADD, grad)


def node_of(op: str, tensor: Tensor) -> Node:
    _require_not_captured(op, tensor)
    node = current(tensor)._node
    if node is None:
        raise RuntimeError(f"{op}: this tensor does not require a gradient; call requires_grad_() on it or its sources")
    return node


def retain_grad(tensor: Tensor) -> None:
    """Make backward passes accumulate into this tensor's `.grad`, even though it is not a leaf."""
    _retain(node_of("retain_grad", tensor), tensor)
    own = current(tensor)
    while own._level is not None and (below := own._inner._node) is not None:
        # A transform may return the inner tensor, whereas after a block the user still holds the same one.
        tensor = tensor if own._level.is_block else own._inner
        _retain(below, tensor)
        own = own._inner


def _retain(node: Node, tensor: Tensor) -> None:
    if node.tensor is None:
        node.tensor = weakref.ref(tensor)
        retaining.add(node)


def retains_grad(tensor: Tensor) -> bool:
    node = current(tensor)._node
    return node is not None and node.tensor is not None and not is_leaf(tensor)


class RemovableHandle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, *registries: dict[int, Any]) -> None:
        self.registries, self.id = registries, tick()

    def remove(self) -> None:
        for hooks in self.registries:
            hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register_hook(tensor: Tensor, hook: Hook) -> RemovableHandle:
    """Call `hook(gradient)` in each backward pass. A tensor that it returns replaces the gradient."""
    found = [(node_of("register_hook", tensor), hook)]
    own = current(tensor)
    while own._level is not None and own._inner._node is not None:  # each level has a tape of its own
        if (below := own._level.hook_below(own, found[-1][1])) is None:
            break
        found.append((own._inner._node, below))
        own = own._inner
    handle = RemovableHandle()
    for node, each in dict(reversed(found)).items():
        node.hooks = node.hooks if node.hooks is not None else {}
        node.hooks[handle.id] = each
        handle.registries += (node.hooks,)
    return handle
