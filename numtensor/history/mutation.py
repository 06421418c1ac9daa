"""Every in-place write comes here, and takes one of three paths. Each has a file in `writes/`.

1. `in_memory`: nothing records. Write to memory, and raise the storage's version.
2. `recorded`: autograd records. The same, and the base's history gains one node.
3. `functional`: inside a transform. Compute the base's new value out of place and rebind the handle. What was made
   outside the transform gets its final value when the transform ends.

`write` is the way in for `x[i] = v` and `copy_`, `update` for ops like `add_`, and `write_at` for index tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes
from numtensor.core.conjugates import followers, is_conjugate
from numtensor.core.data_writes import log_changes, log_write
from numtensor.core.dispatch import current
from numtensor.core.observers import effect, observed
from numtensor.core.primitive import Values
from numtensor.core.reuse import MIN_PARTS, is_small_part
from numtensor.core.state import is_staging, state, switched
from numtensor.core.tape import Node, anything_saved
from numtensor.core.tensor import Operand, Tensor
from numtensor.core.versions import new_version
from numtensor.history.aliasing import locate, set_history
from numtensor.history.taps import pass_on_write
from numtensor.history.writes.checks import check_assignable, check_castable, checked_target
from numtensor.history.writes.functional import scatter_out_of_place, write_out_of_place
from numtensor.history.writes.in_memory import (
    copy_into,
    differing_bits,
    elements_at,
    flat_handle,
    overwrite_in_memory,
    scatter_flat,
)
from numtensor.history.writes.recorded import overwrite_recorded, record_write, record_write_at
from numtensor.primitives.copies import cast_or_warn, clone
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.scatter_into import flat_place, scatter_into
from numtensor.primitives.transfer import on_device_of
from numtensor.primitives.views import constant, expand

# The ops that compute all of their target anew, and yet leave the elements that they do not choose as they are.
_CHOOSING = ("setitem", "index_", "masked_", "scatter", "tril", "triu", "clamp", "clip", "nan_to_num")
# Those that write where a tensor's values say. The GPU skips them like a step, so a bad index leaves none half done.
_INDEXED = ("setitem", "index_", "scatter", "put_", "masked_scatter_")
STEP = "step"  # the op of an optimiser's writes, which the GPU skips while a bad index waits to be raised


class _ThroughData(str):
    """The name of an op that writes through `.data`. A graph keeps it, whereas its replay makes plain aliases."""

    chooses: bool  # it is one of `_CHOOSING`


def write(op: str, target: Tensor, value: Operand, is_temporary: bool = False) -> None:
    """Broadcast and convert `value` into `target`. A temporary may be kept in place of a copy."""
    layout = target._layout
    if isinstance(value, Tensor):
        value = cast_or_warn(on_device_of(current(value), layout), layout.dtype)
        shape = value._layout.shape
        if len(shape) > layout.ndim or any(a not in (1, b) for a, b in zip(shape[::-1], layout.shape[::-1])):
            raise RuntimeError(f"{op}: a value of shape {list(shape)} does not broadcast to {list(layout.shape)}")
        if value._layout.device != layout.device:
            raise RuntimeError(f"{op}: tensors are on {layout.device} and {value._layout.device}; move one with .to()")
    else:
        value = dtypes.convert(op, value, layout.dtype)
    if followers and is_conjugate(target):
        from numtensor.history.conjugates import write_to_original  # which itself writes

        return write_to_original(op, target, value)
    base = target if target._base is None else target._base
    if base._is_data:
        op = _ThroughData(op)
        op.chooses = is_temporary and op.startswith(_CHOOSING)
    copy_(target, value, op, is_temporary)
    if followers:
        update_conjugates(target)


def update_conjugates(target: Tensor) -> None:
    """Whatever changes a tensor without `write` calls this afterwards, if there are any `followers`."""
    if id(target._storage) in followers:
        from numtensor.history.conjugates import follow_write  # which itself writes

        follow_write(target)


@effect
def copy_(target: Tensor, value: Operand, op: str, is_temporary: bool) -> None:
    """Choose the path for a value that has the target's dtype and device."""
    value_node = value._node if isinstance(value, Tensor) and state.grad_enabled else None
    target, base, region = checked_target(op, target, value_node is not None)
    layout = target._layout
    replaces_base = (
        is_temporary and target is base and isinstance(value, Tensor) and value._layout.shape == layout.shape
    )
    if state.level is not None:
        value = expand(value, layout.shape) if isinstance(value, Tensor) else constant(value, layout)
        write_out_of_place(op, state.level, target, base, region, value, replaces_base)
        return

    changed = None
    # On the GPU a comparison costs a launch, which is spent only on ops that are meant to leave elements alone.
    if type(op) is _ThroughData and anything_saved() and (layout.is_on_cpu or op.chooses):
        changed = differing_bits(target, value)
    copy_into(target, value, is_guarded=op == STEP or (is_temporary and op.startswith(_INDEXED)))

    if replaces_base and value_node is not None:
        set_history(base, value_node)
    elif state.grad_enabled and (value_node is not None or base._node is not None):
        record_write(base, target, region, value)
    if base._node is not None and state.grad_enabled and (base._tapped is not None or base._taps):
        pass_on_write(base)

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
    check_assignable(op, current(target), tracked)
    storage = target._storage
    # A tape may save the old values, which the write would destroy: at once, or inside a transform by its write-back.
    is_recorded_in_memory = state.level is None and tracked and state.grad_enabled
    is_written_back = state.level is not None and storage.level is not state.level
    if is_recorded_in_memory or is_written_back:
        operands = [clone(each) if _changes_with(storage, each) else each for each in operands]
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


def overwrite(op: str, primitive: Pointwise, target: Tensor, operands: Values) -> bool:
    """Try `update` with no temporary, for a pointwise primitive that has the target among its operands."""
    return overwrite_in_memory(op, primitive, target, operands) or overwrite_recorded(op, primitive, target, operands)


def _changes_with(storage: Any, operand: Any) -> bool:
    return isinstance(operand, Tensor) and (operand._storage is storage or is_conjugate(operand))


def _is_traced() -> bool:
    return bool(observed) and any(observer.traces for observer in state.observers)


def can_write_at(target: Tensor, count: int, combine: str) -> bool:
    """Whether `write_at` can take `count` values."""
    if is_conjugate(target):
        return False
    if combine != "set" and target._layout.dtype.is_half:  # added in place, each term would be rounded
        return False
    base, region = locate(current(target))
    if state.level is not None or _is_traced():
        # A traced loop changes its carries in place, and how large its batches will be is not known yet.
        is_few = MIN_PARTS * count <= base._layout.numel if is_staging() else is_small_part(count, base._layout)
        is_whole = state.level is not None or (base is target and not base._is_data)
        if not (is_whole and count and is_few):
            return False
    return region is not None and base._layout.is_dense and base._layout.dtype is target._layout.dtype


def write_at(op: str, target: Tensor, offsets: Tensor, values: Tensor, combine: str) -> None:
    """Set or add `values` at `offsets` from the target's first element, in time that is free of the target's size."""
    value_node = current(values)._node if state.grad_enabled else None
    target, base, region = checked_target(op, target, value_node is not None)
    assert region is not None
    index = offsets + region.offset
    if state.level is not None:
        scatter_out_of_place(op, state.level, target, base, region, index, values, combine)
    elif _is_traced():  # a trace knows no such effect, but `compile` makes one write of these two steps again
        copy_(base, scatter_into(base, index, values, flat_place(region.frame, combine)), op, True)
    else:
        _write_at_in_memory(op, base, index, values, combine, value_node)
    if followers:
        update_conjugates(target)


def _write_at_in_memory(
    op: str, base: Tensor, index: Tensor, values: Tensor, combine: str, value_node: Node | None
) -> None:
    compares = base._is_data and base._layout.is_on_cpu and anything_saved()
    before = elements_at(base, index) if compares else None
    scatter_flat(flat_handle(base), index, clone(values) if values._storage is base._storage else values, combine)
    if state.grad_enabled and (value_node is not None or base._node is not None):
        record_write_at(base, index, combine, value_node)
        if base._tapped is not None or base._taps:
            pass_on_write(base)
    if before is not None:
        with switched(observers=()):
            changed = index[differing_bits(before, elements_at(base, index))]
        log_write(op, flat_handle(base), changed)
    elif base._is_data:
        log_write(op, flat_handle(base), index)
    else:
        base._storage.version = new_version(op)
