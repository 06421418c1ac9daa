"""The autograd graph. Edges point at older nodes and never at tensors, so it has no cycles."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from numtensor.base.interrupts import QuietWeakSet
from numtensor.base.layout import Layout
from numtensor.core.aliases import VirtualStorage
from numtensor.core.primitive import OUT, Keep, Plan, Values
from numtensor.core.sharing import Fingerprints, Parts, fingerprints_of
from numtensor.core.state import tick
from numtensor.core.tensor import Tensor, new_tensor, shallow_copy
from numtensor.kernels.cpu.runtime import cpython

NOTHING: Values = ()  # what a node saves if it needs no tensor; such a node can run again

# Each node holds this for as long as it has saved values, so Python counts those nodes at no cost to us.
_TOKEN = object()
_UNHELD = sys.getrefcount(_TOKEN)


def anything_saved() -> bool:
    """Whether any node, in any thread, has values that a write could spoil."""
    return sys.getrefcount(_TOKEN) > _UNHELD


class Node:
    """One recorded op, or a leaf, which has no plan."""

    __slots__ = ("__weakref__", "edges", "hooks", "layout", "notes", "plan", "saved", "tensor", "time", "token")
    notes: dict[Any, Any]  # the user's `metadata`, which is unset until that is first read

    def __init__(
        self, plan: Plan | None, edges: Sequence[Node | None], layout: Layout, saved: Values = NOTHING,
        parts: Mapping[int, Parts] | None = None,
    ) -> None:  # fmt: skip
        self.plan, self.edges, self.layout = plan, edges, layout
        self.saved: Values | None = saved  # None once a backward pass has freed them
        self.token: Any = _TOKEN if saved else None  # or a pair of it and the fingerprints
        self.time = tick()
        self.hooks: dict[int, Any] | None = None  # see `history/node_hooks.py`
        self.tensor: weakref.ref[Tensor] | None = None  # whose `.grad` takes this node's gradient
        if saved:
            self.watch(saved, parts)

    def watch(self, values: Values, parts: Mapping[int, Parts] | None = None) -> None:
        """Take fingerprints of the values that are in shared memory. They are freed with the token."""
        if found := fingerprints_of(values, parts):
            self.token = _TOKEN, found

    def fingerprints(self) -> Fingerprints:
        return token[1] if type(token := self.token) is tuple else {}

    def unpacked(self) -> tuple[Values, int]:
        """What it saved, and when. `checkpoint` and pack hooks leave a function in place of the values."""
        if self.saved is None:
            raise RuntimeError(
                f"Trying to backward through the graph a second time: what {self.name()} saved has been freed. "
                "Pass retain_graph=True to the first backward pass, or compute the forward pass again."
            )
        return self.saved(self) if callable(self.saved) else (self.saved, self.time)

    def name(self) -> str:
        """Such as "MulBackward", or "AccumulateGrad" for a leaf."""
        if self.plan is None:
            return "AccumulateGrad"
        return "".join(word[:1].upper() + word[1:] for word in self.plan.primitive.title.split("_")) + "Backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


# The nodes whose tensors called `retain_grad`. While there is none, a pass to chosen inputs need not look for them.
retaining: weakref.WeakSet[Node] = weakref.WeakSet()
# Has a member for as long as any node's saved values are a `hooks.Recomputation`.
recomputing = QuietWeakSet()
_new_node = cpython.maker(Node)
new_virtual_storage = cpython.maker(VirtualStorage)


def leaf_node(tensor: Tensor) -> Node:
    node = Node(None, (), tensor._layout)
    node.tensor = weakref.ref(tensor)
    return node


def frozen_copy(tensor: Tensor) -> Tensor:
    """A level's tensor as it is now, for a node to save. A later write rebinds the original handle, and not this one.

    So inside a transform a write spoils no saved value, unless that lies in memory from outside and is written back.
    """
    if tensor._storage is tensor._inner._storage:
        return shallow_copy(tensor, tensor._node)
    other = new_tensor()  # `shallow_copy` and the constructor of VirtualStorage, repeated for speed
    storage = other._storage = new_virtual_storage()
    storage.level = other._level = tensor._level
    storage.version = other._synced_at = 0
    storage.log = other._base = None
    other._layout, other._address, other._node = tensor._layout, tensor._address, tensor._node
    other._inner, other._tangent = tensor._inner, tensor._tangent
    return other


def record(plan: Plan, args: Values, edges: Sequence[Node | None], out: Tensor) -> None:
    """Give `out` a node, which saves what the wanted gradients need. It repeats Node's constructor for speed."""
    node = _new_node()
    saved: Any = NOTHING
    is_shared = False
    if plan.saves:
        for edge, needs in zip(edges, plan.saves):
            if edge is not None and needs:
                saved = saved or [None] * (len(args) + 1)
                for position in needs:
                    if saved[position] is not None:
                        continue
                    value = out if position == OUT else args[position]
                    if out._level is not None and isinstance(value, Tensor) and value._level is out._level:
                        value = frozen_copy(value)
                    elif position == OUT:
                        value = shallow_copy(out)  # holding `out` would make a cycle
                    saved[position] = value
                    if position != OUT and isinstance(value, Tensor):
                        while value._level is not None:
                            value = value._inner
                        is_shared = is_shared or value._storage.sharing
    node.plan, node.edges, node.layout, node.saved = plan, edges, plan.layout, saved
    node.token = _TOKEN if saved else None
    node.time = tick()
    node.hooks = node.tensor = None
    if is_shared:
        node.watch(saved)
    out._node = node


def record_plain(plan: Plan, a: Tensor, b: Any, edges: Sequence[Node | None], keep: Keep, out: Tensor) -> None:
    """`record` for one or two operands outside transforms, where `keep` comes from `plan.keeps`."""
    node = out._node = _new_node()
    node.plan, node.edges, node.layout = plan, edges, plan.layout
    node.time = tick()
    node.hooks = node.tensor = None
    if keep is None:
        node.saved = NOTHING
        return
    node.token = _TOKEN
    if b is None:
        node.saved = a if keep[0] else None, shallow_copy(out) if keep[3] else None
        if a._storage.sharing:
            node.watch(node.saved)
    else:
        node.saved = a if keep[0] else None, b if keep[1] else None, shallow_copy(out) if keep[3] else None
        if a._storage.sharing or (keep[1] and isinstance(b, Tensor) and b._storage.sharing):
            node.watch(node.saved)


def record_three(plan: Plan, a: Tensor, b: Any, c: Any, edges: Sequence[Node | None], keep: Keep, out: Tensor) -> None:
    """As `record_plain`, for three operands."""
    node = out._node = _new_node()
    node.plan, node.edges, node.layout = plan, edges, plan.layout
    node.time = tick()
    node.hooks = node.tensor = None
    if keep is None:
        node.saved = NOTHING
        return
    node.token = _TOKEN
    result = shallow_copy(out) if keep[3] else None
    saved = node.saved = a if keep[0] else None, b if keep[1] else None, c if keep[2] else None, result
    for value in saved:
        if value is not None and isinstance(value, Tensor) and value._storage.sharing:
            node.watch(saved)
            break
