"""Runs the hooks that a backward pass finds at a node. `node_hooks.py` has their kinds, and the order."""

from __future__ import annotations

from typing import Any, NamedTuple

from numtensor.core.primitive import Values
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import as_tensor
from numtensor.history.masks.rules import after_hooks
from numtensor.history.node_hooks import Accumulated, After, Before, BelowBlock, InGroup, NodeHook, hooks_of
from numtensor.primitives.copies import clone
from numtensor.primitives.markers import RuleCall

Gradients = tuple[Tensor | None, ...]


class FilledLeaf(NamedTuple):
    """A leaf with hooks that wait until its `.grad` has taken `gradient`."""

    node: Node
    gradient: Tensor | None  # a copy, made only for `After`

    def run_hooks(self) -> None:
        tensor = None if self.node.tensor is None else self.node.tensor()
        if tensor is not None and tensor._node is self.node:
            for hook in hooks_of(self.node, Accumulated):
                if hook.function(tensor) is not None:
                    raise RuntimeError(
                        "register_post_accumulate_grad_hook: the hook must return None. Change .grad in the hook."
                    )
        for hook in hooks_of(self.node, After):
            _replaced("register_hook", (), hook.function((), (self.gradient,)))


class HookRunner:
    """The hooks' share of one backward pass.

    `exposed` collects the storages that hooks have seen. `filled` collects the leaves, if the pass fills `.grad`.
    """

    def __init__(self, exposed: list[Any] | None, filled: list[FilledLeaf] | None) -> None:
        self.exposed = exposed
        self.filled = filled
        self.ran: set[int] = set()  # the ids of the tensors' hooks
        self.groups: dict[InGroup, dict[int, Tensor] | None] = {}  # what has arrived, or None once the hook has run

    def on_arrival(self, node: Node, gradient: Any) -> Any:
        """The whole gradient of a node, as its hooks leave it. Of a leaf's, they may leave None."""
        if hooks := {key: each for key, each in (node.hooks or {}).items() if not isinstance(each, NodeHook)}:
            gradient = self._through_tensor_hooks(hooks, gradient)
        for group in hooks_of(node, InGroup):
            self._join(group, node, gradient)
        if node.plan is None and self.filled is not None:
            gradient = self.before(node, gradient)
            copy = _copy(gradient) if hooks_of(node, After) else None
            self.filled.append(FilledLeaf(node, copy))
        return gradient

    def _through_tensor_hooks(self, hooks: dict[int, Any], gradient: Any) -> Any:
        g = given = _copy(gradient)
        for key, hook in hooks.items():
            if type(hook) is BelowBlock and key in self.ran:
                raise RuntimeError(
                    "register_hook: inside a dual_level the hook would get its gradient in two parts, one of them "
                    "through unpack_dual. Run this backward pass after the block."
                )
            self.ran.add(key)
            result = hook(g)
            if result is not None:
                _check_like("register_hook", g, result)
            self._expose((g, result))
            g = g if result is None else result
        return after_hooks(gradient, g, _is_changed(given, g))

    def _join(self, group: InGroup, node: Node, gradient: Any) -> None:
        arrived = self.groups.setdefault(group, {})
        if arrived is None:
            return
        arrived[node.time] = _copy(gradient)
        if not group.waits_for_all:
            self.groups[group] = None
            group.function(arrived[node.time])
        elif arrived.keys() == set(group.times):
            self._complete(group, arrived)

    def _complete(self, group: InGroup, arrived: dict[int, Tensor]) -> None:
        self.groups[group] = None
        group.function([arrived.get(time) for time in group.times])

    def finish(self) -> None:
        """The pass is over, so the gradients that a group still waits for will not come."""
        for group, arrived in self.groups.items():
            if arrived is not None:
                self._complete(group, arrived)

    def before(self, node: Node, gradient: Any) -> Any:
        """The gradient that the node is to take, or None if none is left."""
        hooks = hooks_of(node, Before)
        if not hooks:
            return gradient
        kept = self._through("register_prehook", hooks, _by_result(node, gradient))
        if (places := _result_places(node)) is None:
            return kept[0]
        return {place: grad for place, grad in zip(places, kept) if grad is not None} or None

    def after(self, node: Node, gradient: Any, computed: Values) -> Values:
        """What is to go along the node's edges, given a gradient in the shape of each."""
        hooks = hooks_of(node, After)
        if not hooks:
            return computed
        return self._through("register_hook", hooks, computed, tuple(map(_copy, _by_result(node, gradient))))

    def _through(self, op: str, hooks: list[NodeHook], originals: Values, *more: Gradients) -> Values:
        grads = given = tuple(map(_copy, originals))
        for hook in hooks:
            grads = _replaced(op, grads, hook.function(grads, *more))
        self._expose((*given, *grads))
        return [
            new if new is None else after_hooks(original, new, _is_changed(copy, new))
            for original, copy, new in zip(originals, given, grads)
        ]

    def _expose(self, tensors: Gradients) -> None:
        if self.exposed is not None:
            self.exposed += [each._storage for each in tensors if each is not None]


def _result_places(node: Node) -> range | None:
    """Of a call with several results, whose gradient is a dict by these places."""
    primitive = node.plan and node.plan.primitive
    return primitive.places if isinstance(primitive, RuleCall) else None


def _by_result(node: Node, gradient: Any) -> list[Any]:
    places = _result_places(node)
    return [gradient] if places is None else [(gradient or {}).get(place) for place in places]


def _copy(gradient: Any) -> Any:
    """A hook may write to its gradient, which other nodes share."""
    return None if gradient is None else clone(as_tensor(gradient))


def _is_changed(given: Tensor | None, result: Tensor) -> bool:
    return result is not given or result._storage.version > 0


def _check_like(op: str, given: Tensor, result: Any) -> None:
    if not isinstance(result, Tensor):
        raise TypeError(f"{op}: a hook returns a tensor or None, not {type(result).__name__}")
    if (result._layout.shape, result._layout.dtype) != (given._layout.shape, given._layout.dtype):
        raise RuntimeError(f"{op}: a hook turned a gradient like {given._layout} into {result._layout}")
    if result._layout.device != given._layout.device:
        raise RuntimeError(f"{op}: a hook must leave the gradient on {given._layout.device}")


def _replaced(op: str, given: Gradients, result: Any) -> Gradients:
    """The gradients after a node's hook has returned `result`."""
    if result is None:
        return given
    if not isinstance(result, (tuple, list)):
        raise TypeError(f"{op}: a node's hook returns a tuple of gradients or None, not {type(result).__name__}")
    if len(result) != len(given):
        raise RuntimeError(f"{op}: a node's hook got {len(given)} gradients and returned {len(result)}")
    for old, new in zip(given, result):
        if new is not None:
            if old is None:
                raise RuntimeError(f"{op}: a node's hook cannot replace a gradient that is None; return None for it")
            _check_like(op, old, new)
    return tuple(result)
