"""Hooks that decide how the tensors which nodes save for backward are stored.

The block is an observer, so ops outside it pay nothing. It replaces `node.saved` by a function that unpacks.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numtensor.autograd.custom import attach
from numtensor.base.interrupts import (
    AtomicBlock,
    PreparedBlock,
    Undoable,
    add_to_tuple,
    append_to,
    set_attribute,
    temporarily,
)
from numtensor.core.dispatch import current
from numtensor.core.observers import Observer, observed
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched
from numtensor.core.tape import Node, frozen_copy
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.primitives.copies import clone
from numtensor.transforms.graph_tracer import GraphTracer


class _Ban(threading.local):
    message: str | None = None


_ban = _Ban()


def _aside() -> AtomicBlock:
    """Hooks see plain tensors, and their ops are no part of the computation."""
    if any(isinstance(observer, GraphTracer) for observer in state.observers):
        raise RuntimeError("make_graph: a graph cannot repeat the hooks of saved_tensors_hooks; trace without them")
    return switched(level=None, observers=(), grad_enabled=False, on_read=None)


class _Packed:
    """One saved tensor. Inside a transform it is the values of all samples that are packed, without their wrappers."""

    def __init__(self, value: Tensor, original: Tensor, hooks: saved_tensors_hooks) -> None:
        self.wrappers: list[Tensor] = []  # the outermost first, each without its inner value
        while value._level is not None:
            self.wrappers.append(frozen_copy(value))
            del self.wrappers[-1]._inner
            value = original = value._inner
        self.layout, self.node = value._layout, value._node
        given = shallow_copy(value, value._node)
        self.aliases = weakref.ref(given), weakref.ref(original if original._base is None else original._base)
        self.unpack = hooks.unpack_hook
        version = value._storage.version
        with _aside():
            self.packed = hooks.pack_hook(given)
        if value._storage.version != version:
            raise RuntimeError("saved_tensors_hooks: the pack hook has modified its input in place; change a clone()")

    def restored(self) -> Tensor:
        with _aside():
            value = self._checked(self.unpack(self.packed))
            # Backward raises if the saved memory was written to since. Memory that the hooks have filled must not
            # be taken for such.
            storage = value._storage
            is_saved_memory = any((alias := each()) is not None and alias._storage is storage for each in self.aliases)
            if (storage.version or storage.sharing) and not is_saved_memory:
                value = clone(value)
        value = shallow_copy(value, self.node)
        value._synced_at = 0
        for wrapper in reversed(self.wrappers):
            wrapper._inner = value
            value = shallow_copy(wrapper, wrapper._node)
            del wrapper._inner
        return value

    def _checked(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            raise TypeError(f"saved_tensors_hooks: the unpack hook must return a tensor, not {type(value).__name__}")
        saved, got = self.layout, value._layout
        if (saved.shape, saved.dtype, saved.device) != (got.shape, got.dtype, got.device):
            raise RuntimeError(
                f"saved_tensors_hooks: a tensor like {saved} on {saved.device} was unpacked as {got} on {got.device}. "
                "The unpack hook must restore its shape, dtype and device."
            )
        return current(value)


def _unpacked(values: Values, node: Node) -> tuple[Values, int]:
    return [each.restored() if type(each) is _Packed else each for each in values], node.time


class _Packer(Observer):
    def __init__(self, hooks: saved_tensors_hooks) -> None:
        self.hooks = hooks

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        self._pack(out._node, out)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if effect is attach and out:
            self._pack_call(out[0])

    def attached(self, name: str, args: Sequence[Any], out: Tensor) -> None:
        while out._level is not None:  # `caused` has heard of the plain one
            self._pack_call(out)
            out = out._inner

    def _pack_call(self, result: Tensor) -> None:
        """All results of a Function lead to the node that has what it saved."""
        if result._node is not None:
            self._pack(result._node.edges[0], result)

    def _pack(self, node: Node | None, out: Tensor) -> None:
        if node is None or not node.saved or callable(node.saved) or _packers()[-1] is not self:
            return
        values = [
            _Packed(each, out if each._storage is out._storage else each, self.hooks)
            if isinstance(each, Tensor)
            else each
            for each in node.saved
        ]
        node.saved = functools.partial(_unpacked, values)  # type: ignore[assignment]


def _packers() -> list[_Packer]:
    return [observer for observer in state.observers if isinstance(observer, _Packer)]


class saved_tensors_hooks(PreparedBlock[None]):
    """A block in which each tensor that is saved for backward goes through `pack_hook(tensor)`.

    The graph keeps only what that returns. Each backward pass gives it to `unpack_hook`, which returns the tensor.
    Where blocks are nested, the innermost applies.

    >>> import numtensor as torch
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> with saved_tensors_hooks(lambda saved: saved.tolist(), torch.tensor):
    ...     y = (x * x).sum()
    >>> torch.autograd.grad(y, x)
    (tensor([2., 4.]),)
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        if not (callable(pack_hook) and callable(unpack_hook)):
            raise TypeError("saved_tensors_hooks: both hooks must be callable")
        self.pack_hook = pack_hook
        self.unpack_hook = unpack_hook

    def _prepare(self) -> tuple[None, list[Undoable]]:
        if _ban.message is not None:
            raise RuntimeError(_ban.message)
        packer = _Packer(self)
        return None, [append_to(observed, packer), add_to_tuple(state, "observers", packer)]


class save_on_cpu(saved_tensors_hooks):
    """A block in which tensors that are saved for backward move to the CPU, and go back to their device there.

    Transfers need no pinned memory and know their device, so the two arguments change nothing.
    """

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda saved: (saved.device, saved.cpu()), lambda packed: packed[1].to(packed[0]))


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """A block that raises a RuntimeError with this message if `saved_tensors_hooks` is used in it or around it."""
    if _packers():
        raise RuntimeError(error_message)
    with temporarily(set_attribute(_ban, "message", error_message)):
        yield
