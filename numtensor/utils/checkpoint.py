"""Trading time for memory: what a function saved for backward is dropped, and computed again there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numtensor import pytree
from numtensor.core.dispatch import current
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import Observer, observed, observing, state, switched, tick
from numtensor.core.tape import NOTHING, Node
from numtensor.core.tensor import Tensor, twin
from numtensor.ops.random import default_generator
from numtensor.primitives.random import replaying

__all__ = ["checkpoint", "checkpoint_sequential"]


def _saving_nodes(results: Any, since: int) -> list[Node]:
    """The nodes behind `results` that are newer than `since` and save something, oldest first."""
    stack = [current(y)._node for y in pytree.leaves(results) if isinstance(y, Tensor)]
    seen = set()
    while stack:
        if (node := stack.pop()) is not None and node.time > since and node not in seen:
            seen.add(node)
            stack += node.edges
    return sorted((node for node in seen if node.saved not in (None, NOTHING)), key=lambda node: node.time)


def _described(node: Node) -> tuple[Any, ...]:
    return node.name(), node.layout.shape, node.layout.dtype


class _Segment(Observer):
    """One call. The recomputed values take the places of the dropped ones in the graph of the first run."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, replays_draws: bool) -> None:
        self.run = functools.partial(function, *args, **kwargs)
        self.inputs = [x for x in pytree.leaves((args, kwargs)) if isinstance(x, Tensor)]
        self.draws = default_generator._stream.place() if replays_draws else None
        self.recomputed: dict[int, Node] = {}

    def forward(self) -> Any:
        self.start = tick()
        results = self.run()
        self.end, nodes = tick(), _saving_nodes(results, self.start)
        self.expected = list(map(_described, nodes))
        for index, node in enumerate(nodes):
            node.saved = functools.partial(self.saved, index)  # type: ignore[assignment]
        return results

    def _refuse_changes(self, tensors: Sequence[Any], since: int) -> None:
        if any(isinstance(x, Tensor) and since < x._storage.version < self.restart for x in tensors):
            raise RuntimeError(
                "checkpoint: a tensor that the function reads has been modified by an inplace operation, so it cannot "
                "run again. Change a clone() of it, or call backward first."
            )

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if out._node is not None:
            self._refuse_changes(args, self.end)

    def _recompute(self) -> None:
        self.restart = tick()
        self._refuse_changes(self.inputs, self.start)
        draws = replaying((default_generator._stream, self.draws)) if self.draws else replaying()
        with switched(level=None, grad_enabled=True, on_read=None), draws, observing(self):
            nodes = _saving_nodes(self.run(), self.restart)
        if list(map(_described, nodes)) != self.expected:
            raise RuntimeError(
                "checkpoint: the function ran other ops the second time; it must depend on its inputs alone"
            )
        self.recomputed = dict(enumerate(nodes))

    def saved(self, index: int, node: Node) -> tuple[Values, int]:
        if index not in self.recomputed:
            self._recompute()
        again = self.recomputed.pop(index)
        saved, time = again.unpacked()
        values, again.saved = list(saved), None
        for place, (value, edge) in enumerate(zip(saved, node.edges)):
            if isinstance(value, Tensor) and value._node is not None:
                values[place] = twin(value, edge)
        return values, time


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    determinism_check: str = "default", debug: bool = False, early_stop: bool = True, **kwargs: Any,
) -> Any:  # fmt: skip
    """`function(*args, **kwargs)`, which keeps only its inputs for backward and runs again there.

    Derivatives of any order are those of the plain call, also by captured tensors. The default generator's draws are
    repeated; other side effects happen twice. Inside a transform it is a plain call. `use_reentrant`,
    `determinism_check`, `debug` and `early_stop` change nothing.

    >>> import numtensor as torch
    >>> x = torch.tensor(0.0, requires_grad=True)
    >>> checkpoint(lambda x: x.sin().exp(), x).backward()
    >>> x.grad
    tensor(1.)
    """
    is_traced = observed and any(observer.traces for observer in state.observers)
    if not state.grad_enabled or state.level is not None or is_traced:
        return function(*args, **kwargs)
    return _Segment(function, args, kwargs, preserve_rng_state).forward()


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, *, preserve_rng_state: bool = True
) -> Any:
    """A chain of functions or a `Sequential`, cut into `segments` of which all but the last are checkpointed."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(steps)} functions into {segments} segments")

    def run(part: list[Any], x: Any) -> Any:
        return functools.reduce(lambda value, step: step(value), part, x)

    length = len(steps) // segments
    for start in range(0, length * (segments - 1), length):
        input = checkpoint(run, steps[start : start + length], input, preserve_rng_state=preserve_rng_state)
    return run(steps[length * (segments - 1) :], input)
