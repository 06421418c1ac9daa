"""Every in-place write goes through here, by one of three paths.

1. Nothing records: write to memory, and raise the storage's version.
2. Autograd records: the same, and the base's history gains one node.
3. Inside a transform: compute the base's new value out of place and rebind the handle. What was made
   outside the transform gets its final value when the transform ends.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes
from numtensor.core.data_writes import log_changes, log_write
from numtensor.core.dispatch import current
from numtensor.core.observers import effect, observed
from numtensor.core.overlap import overlap
from numtensor.core.primitive import Plan
from numtensor.core.state import state, switched
from numtensor.core.tape import Node, anything_saved
from numtensor.core.tensor import Operand, Tensor
from numtensor.core.versions import new_version
from numtensor.history.aliasing import (
    locate,
    set_history,
)
from numtensor.history.writes.checks import check_castable, check_writable, checked_target
from numtensor.history.writes.functional import write_out_of_place
from numtensor.history.writes.in_memory import copier, differing_bits, elements_at, flat_handle, scatter_into
from numtensor.history.writes.recorded import WRITE, WRITE_AT
from numtensor.primitives.transfer import beside
from numtensor.primitives.views import Region, cast, clone, constant, expand

# The ops that compute all of their target anew, and yet leave the elements that they do not choose as they are.
_CHOOSING = ("setitem", "index_", "masked_", "scatter", "tril", "triu", "clamp", "clip", "nan_to_num")


class _ThroughData(str):
    """The name of an op that writes through `.data`. A graph keeps it, whereas its replay makes plain aliases."""

    chooses: bool  # it is one of `_CHOOSING`


def write(op: str, target: Tensor, value: Operand, is_temporary: bool = False) -> None:
    """Broadcast and convert `value` into `target`. A temporary may be kept in place of a copy."""
    layout = target._layout
    if isinstance(value, Tensor):
        value = cast(beside(current(value), layout), layout.dtype)
        shape = value._layout.shape
        if len(shape) > layout.ndim or any(a not in (1, b) for a, b in zip(shape[::-1], layout.shape[::-1])):
            raise RuntimeError(f"{op}: a value of shape {list(shape)} does not broadcast to {list(layout.shape)}")
        if value._layout.device != layout.device:
            raise RuntimeError(f"{op}: tensors are on {layout.device} and {value._layout.device}; move one with .to()")
    else:
        value = dtypes.convert(op, value, layout.dtype)
    base = target if target._base is None else target._base
    if base._is_data:
        op = _ThroughData(op)
        op.chooses = is_temporary and op.startswith(_CHOOSING)
    copy_(target, value, op, is_temporary)


@effect
def copy_(target: Tensor, value: Operand, op: str, is_temporary: bool) -> None:
    incoming = value._node if isinstance(value, Tensor) and state.grad_enabled else None
    target, base, region = checked_target(op, target, incoming is not None)
    layout = target._layout
    replaces = is_temporary and target is base and isinstance(value, Tensor) and value._layout.shape == layout.shape
    if state.level is not None:
        value = expand(value, layout.shape) if isinstance(value, Tensor) else constant(value, layout)
        write_out_of_place(op, state.level, target, base, region, value, replaces)
        return
    changed = None
    # On the GPU a comparison costs a launch, which is spent only on ops that are meant to leave elements alone.
    if type(op) is _ThroughData and anything_saved() and (layout.is_on_cpu or op.chooses):
        changed = differing_bits(target, value)
    if isinstance(value, Tensor):
        if value._storage is target._storage and overlap(value._address, value._layout, target._address, layout):
            value = clone(value)
        copier(layout, value._layout)(target._address, value._address)
    else:
        copier(layout, None)(target._address, value)
    if replaces and incoming is not None:
        set_history(base, incoming)
    elif state.grad_enabled and (incoming is not None or base._node is not None):
        set_history(base, Node(Plan(WRITE, region, (), region.frame), (base._node, incoming), base._layout))
    if type(op) is not _ThroughData:
        target._storage.version = new_version(op)
    elif changed is None:
        log_write(op, target)
    else:
        log_changes(op, target, changed, may_round_up=not op.chooses)


def update(op: str, target: Tensor, function: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    """`target[...] = function(target, *args, **options)`, for a result of the same shape and no wider a kind."""
    operands = [target, *args, *options.values()]
    tracked = any(isinstance(each, Tensor) and current(each)._node is not None for each in operands)
    check_writable(op, current(target), tracked)
    level, storage = state.level, target._storage
    if storage.level is not level if level is not None else tracked and state.grad_enabled:
        # A tape may save the old values, which the write is about to destroy.
        operands = [clone(each) if isinstance(each, Tensor) and each._storage is storage else each for each in operands]
    count = 1 + len(args)
    result = function(*operands[:count], **dict(zip(options, operands[count:])))
    if result._layout.shape != target._layout.shape:
        raise RuntimeError(
            f"{op}: the result has shape {list(result._layout.shape)} and does not fit the target's "
            f"{list(target._layout.shape)}; use the form without the underscore"
        )
    check_castable(op, result, target)
    write(op, target, result, is_temporary=all(result is not each for each in operands))
    return target


def can_write_at(target: Tensor) -> bool:
    is_traced = observed and any(observer.traces for observer in state.observers)
    return state.level is None and not is_traced and locate(current(target))[0]._layout.is_dense


def write_at(op: str, target: Tensor, offsets: Tensor, values: Tensor, combine: str) -> None:
    """Set or add `values` at `offsets` from the target's first element, in time that is free of the target's size."""
    incoming = current(values)._node if state.grad_enabled else None
    target, base, region = checked_target(op, target, incoming is not None)
    index = offsets + region.offset
    compares = base._is_data and base._layout.is_on_cpu and anything_saved()
    before = elements_at(base, index) if compares else None
    scatter_into(flat_handle(base), index, clone(values) if values._storage is base._storage else values, combine)
    if state.grad_enabled and (incoming is not None or base._node is not None):
        plan = Plan(WRITE_AT, Region(region.frame, flat_handle(base)._layout, 0), (combine,), region.frame)
        set_history(base, Node(plan, (base._node, incoming), base._layout, (index, None)))
    if before is not None:
        with switched(observers=()):
            changed = index[differing_bits(before, elements_at(base, index))]
        log_write(op, flat_handle(base), changed)
    elif base._is_data:
        log_write(op, flat_handle(base), index)
    else:
        base._storage.version = new_version(op)
