"""Trading time for memory: what a function saved for backward is dropped, and computed again there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numtensor.base.namespaces import publish
from numtensor.core.observers import observed, observing
from numtensor.core.state import state
from numtensor.utils.segments import Segment

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    determinism_check: str = "default", debug: bool = False, early_stop: bool = True, **kwargs: Any,
) -> Any:  # fmt: skip
    """Call `function(*args, **kwargs)` without saving its activations. The backward pass recomputes them.

    The function is called once. Backward replays its kernels, with the same random numbers, so derivatives of any order
    are those of a plain call, also inside transforms. The other options have no effect.

    >>> import numtensor as torch
    >>> x = torch.tensor(0.0, requires_grad=True)
    >>> checkpoint(lambda x: x.sin().exp(), x).backward()
    >>> x.grad
    tensor(1.)
    """
    is_traced = observed and any(observer.traces for observer in state.observers)
    is_tape_read = state.level is not None and any(level.reads_saved_values for level in state.level.chain)
    if not state.grad_enabled or is_traced or is_tape_read:
        return function(*args, **kwargs)
    with observing(segment := Segment()):
        results = function(*args, **kwargs)
    segment.drop()
    return results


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


publish(__name__)
