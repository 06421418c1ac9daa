"""Every in-place write goes through here, by one of three paths.

1. Nothing records: write to memory, and raise the storage's version.
2. Autograd records: the same, and the base's history gains one node.
3. Inside a transform: compute the base's new value out of place and rebind the handle. What was made
   outside the transform gets its final value when the transform ends.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Layout, strided
from numtensor.core.data_writes import log_changes, log_write
from numtensor.core.dispatch import apply1, current
from numtensor.core.level import Level
from numtensor.core.observers import effect, observed
from numtensor.core.overlap import overlap
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched, tick
from numtensor.core.tape import Node, VirtualStorage, anything_saved, frozen_copy
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Operand, Tensor, handle
from numtensor.core.versions import new_version, note_version
from numtensor.history.aliasing import (
    Write,
    batch_stride,
    has_derivatives,
    keep_history,
    locate,
    outermost_base,
    rebind,
    set_history,
)
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.primitives.indexing import SCATTER, gather, out_of_range, scatter
from numtensor.primitives.pointwise import NE, Pointwise, where
from numtensor.primitives.reductions import ARGSORT
from numtensor.primitives.shape import delay
from numtensor.primitives.transfer import beside
from numtensor.primitives.views import PUT, Put, Region, cast, clone, constant, expand, put, window

# The ops that compute all of their target anew, and yet leave the elements that they do not choose as they are.
_CHOOSING = ("setitem", "index_", "masked_", "scatter", "tril", "triu", "clamp", "clip", "nan_to_num")
_BITS = {dtypes.float32: dtypes.int32, dtypes.float64: dtypes.int64}


@lru_cache(maxsize=4096)
def _copier(target: Layout, source: Layout | None) -> Run:
    return BACKENDS[target.device].copy.copy(target, source)


@lru_cache(maxsize=4096)
def _updater(primitive: Pointwise, target: Layout, other: Any) -> Run | None:
    """The kernel for `target = primitive(target, other)`, if that needs no conversion and keeps the shape."""
    plan = primitive.plan((None, target, other))
    if plan.casts or (plan.layout.shape, plan.layout.dtype) != (target.shape, target.dtype):
        return None
    return None if target.repeats_elements() else primitive.kernel(BACKENDS[target.device], target, plan.operands, None)


forget_updaters = _updater.cache_clear


@lru_cache(maxsize=1024)
def _scatterer(combine: str, flat: Layout, index: Layout, source: Layout) -> Run:
    complain = out_of_range("index_put_", flat.numel)
    return BACKENDS[flat.device].rows.scatter(combine, flat, None, index, source, 0, complain)


def _scatter_into(flat: Tensor, index: Tensor, source: Tensor, combine: str = "set") -> None:
    _scatterer(combine, flat._layout, index._layout, source._layout)(flat._address, 0, index._address, source._address)


def _flat(dense: Tensor) -> Tensor:
    return handle(dense._layout.resized([dense._layout.numel]), dense._storage, dense._address)


def check_writable(op: str, target: Tensor, gets_history: bool = False) -> None:
    base = target if target._base is None else target._base
    functional = state.level is not None or (state.grad_enabled and (gets_history or base._node is not None))
    if target._layout.repeats_elements() or (functional and base._layout.repeats_elements()):
        raise RuntimeError(
            f"{op}: several elements of the target share one memory location, as after expand(); clone() it first"
        )
    if not state.grad_enabled:
        return
    if base._node is not None and base._node.plan is None:
        what = "a leaf tensor" if base is target else "a view of a leaf tensor"
        raise RuntimeError(
            f"{op}: {what} that requires grad cannot be changed in place while gradients are recorded. "
            "Do it under `with numtensor.no_grad():`, or change a clone()."
        )
    if (
        target._base is not None
        and target._base_node is TAKEN_UNDER_NO_GRAD
        and (gets_history or base._node is not None)
    ):
        raise RuntimeError(
            f"{op}: this view was taken under no_grad and is changed with gradients on. "
            "Take it and change it in the same mode."
        )
    if gets_history:
        _check_leaf_views(op, target, base)


def _check_leaf_views(op: str, target: Tensor, base: Tensor) -> None:
    """For a write of values that have derivatives, which a view that was made a leaf would drop."""
    views = outermost_base(base)._leaf_views
    for leaf in list(views.values()) if views else ():
        is_alias = leaf._node is not None and leaf._storage is target._storage
        if is_alias and overlap(leaf._address, leaf._layout, target._address, target._layout):
            raise RuntimeError(
                f"{op}: a view of the target is a leaf that requires grad, so it cannot take values that have "
                "derivatives of their own. Make the leaf from a clone() of the view, or from its detach()."
            )


def _writable(op: str, target: Tensor, gets_history: bool) -> tuple[Tensor, Tensor, Region]:
    """The checked target, its base, and its place there. Inside a transform both are tensors of that level."""
    level, target = state.level, current(target)
    check_writable(op, target, gets_history)
    if level is not None and target._storage.level is not level and id(target._storage) not in level.logs:
        level.logs[id(target._storage)] = {}
        level.kept.append(target._storage)
        target = current(target)
    base, region = locate(target)
    source = base._source
    while source is not None:
        with switched(grad_enabled=state.grad_enabled and bool(level and level.outer_grad_enabled)):
            check_writable(op, source, gets_history and source._node is not None)
        source = (source if source._base is None else source._base)._source
    return target, base, region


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
    target, base, region = _writable(op, target, incoming is not None)
    layout = target._layout
    replaces = is_temporary and target is base and isinstance(value, Tensor) and value._layout.shape == layout.shape
    if state.level is not None:
        value = expand(value, layout.shape) if isinstance(value, Tensor) else constant(value, layout)
        _write_out_of_place(op, state.level, target, base, region, value, replaces)
        return
    changed = None
    # On the GPU a comparison costs a launch, which is spent only on ops that are meant to leave elements alone.
    if type(op) is _ThroughData and anything_saved() and (layout.is_on_cpu or op.chooses):
        changed = differing_bits(target, value)
    if isinstance(value, Tensor):
        if value._storage is target._storage and overlap(value._address, value._layout, target._address, layout):
            value = clone(value)
        _copier(layout, value._layout)(target._address, value._address)
    else:
        _copier(layout, None)(target._address, value)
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


def differing_bits(old: Tensor, new: Operand) -> Tensor:
    """Where two tensors differ in their bits, which tell -0 from 0 and find a NaN equal to itself."""

    def bits(x: Tensor) -> Tensor:
        own = x._layout
        as_ints = strided(own.shape, own.strides, _BITS.get(own.dtype, own.dtype), own.device)
        return handle(as_ints, x._storage, x._address)

    with switched(observers=()):
        return NE(bits(old), bits(new if isinstance(new, Tensor) else constant(new, old._layout)))


def _write_out_of_place(
    op: str, level: Level, target: Tensor, base: Tensor, region: Region, value: Tensor, replaces: bool
) -> None:
    storage, recorded = base._storage, state.grad_enabled
    replaces = replaces and value._storage.level is level and value._base is None
    new = value if replaces else put(base, value, region)
    if outermost_base(base)._leaf_views and has_derivatives(new):
        _check_leaf_views(op, target, base)
    if storage.level is level:
        log = storage.writes
    else:
        log = level.logs[id(storage)]
        cover = base if base._cover is None else current(base._cover)
        if level.is_batched(new) and cover._batch_stride is None:
            raise RuntimeError(
                f"{op}: a value that differs between the samples of a vmap cannot be written into a tensor from "
                "outside that all of them share. Pass that tensor in with a batch dim, or write into a clone."
            )
        if cover._source is None:
            cover._source = cover._inner
        was_recorded = level.dirty.get(id(cover), (cover, False))[1]
        level.dirty[id(cover)] = cover, was_recorded or (recorded and cover is base)
    entry = frozen_copy(value if value._level is level else clone(value)) if log is not None else value
    if recorded:
        rebind(base, new)
        set_history(base, new._node)
    else:
        keep_history(base, new, new_tangent=True)
    storage.version = base._synced_at = new_version(op)
    if log is not None:
        family = outermost_base(base)
        key = (target._address, target._layout, id(family), recorded)
        log.pop(key, None)  # a later write to the same place hides the earlier one
        entry._storage, entry._synced_at = VirtualStorage(level), 0
        place = (target._address, target._layout, batch_stride(base))
        log[key] = Write(storage.version, *place, weakref.ref(family), recorded, entry)
    if any(each.links for each in level.chain):
        _tell_links(level, base)


def _tell_links(level: Level, base: Tensor) -> None:
    """Those further out than a vmap hear of a write to its samples only when it ends, with the whole batch."""
    sample: Tensor | None = base
    while sample is not None and batch_stride(sample) is None:
        source = sample._source
        sample = source if source is None or source._base is None else source._base
    outermost = level.chain.index(sample._level) if sample is not None and sample._level is not None else 0
    for link in [link for each in level.chain[outermost:] for link in each.links]:
        link(base)


class WriteBack(NamedTuple):
    """The final value of a tensor from outside a transform."""

    op: str
    target: Tensor
    value: Tensor
    recorded: bool
    is_batched: bool

    def run(self) -> None:
        with switched(grad_enabled=self.recorded):
            write(self.op, self.target, self.value)


def write_backs(level: Level) -> list[WriteBack]:
    """What is left to write, one level down, when `level` ends. It must still be running."""
    found = []
    for stale, recorded in list(level.dirty.values()):
        cover, records = current(stale), recorded and level.outer_grad_enabled
        assert cover._source is not None
        found.append(WriteBack(level.name, cover._source, cover._inner, records, cover._batch_stride is not None))
    return found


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


def check_castable(op: str, result: Tensor, target: Tensor) -> None:
    if result._layout.dtype.kind > target._layout.dtype.kind:
        raise RuntimeError(
            f"{op}: a result of dtype {result._layout.dtype.name} cannot be stored in a tensor of "
            f"{target._layout.dtype.name}; convert the target first"
        )


def update_in_memory(primitive: Pointwise, target: Tensor, other: Operand) -> bool:
    """Try path 1 in a single pass, with no temporary."""
    if state.level is not None or target._level is not None or observed:
        return False
    base = target if target._base is None else target._base
    if base._is_data and anything_saved():  # `copy_` finds the elements that change
        return False
    tracked = base._node is not None
    if isinstance(other, Tensor):
        if other._level is not None or other._storage is target._storage:
            return False
        tracked, key, second = tracked or current(other)._node is not None, other._layout, other._address
    else:
        key, second = type(other), other  # type: ignore[assignment]
    run = None if tracked and state.grad_enabled else _updater(primitive, target._layout, key)
    if run is None:
        return False
    run(target._address, target._address, second)
    now = target._storage.version = tick()  # `new_version`, repeated for speed
    note_version((now, primitive))
    return True


def can_write_at(target: Tensor) -> bool:
    is_traced = observed and any(observer.traces for observer in state.observers)
    return state.level is None and not is_traced and locate(current(target))[0]._layout.is_dense


def write_at(op: str, target: Tensor, offsets: Tensor, values: Tensor, combine: str) -> None:
    """Set or add `values` at `offsets` from the target's first element, in time that is free of the target's size."""
    incoming = current(values)._node if state.grad_enabled else None
    target, base, region = _writable(op, target, incoming is not None)
    index = offsets + region.offset
    compares = base._is_data and base._layout.is_on_cpu and anything_saved()
    before = _taken(base, index) if compares else None
    _scatter_into(_flat(base), index, clone(values) if values._storage is base._storage else values, combine)
    if state.grad_enabled and (incoming is not None or base._node is not None):
        plan = Plan(WRITE_AT, Region(region.frame, _flat(base)._layout, 0), (combine,), region.frame)
        set_history(base, Node(plan, (base._node, incoming), base._layout, (index, None)))
    if before is not None:
        with switched(observers=()):
            changed = index[differing_bits(before, _taken(base, index))]
        log_write(op, _flat(base), changed)
    elif base._is_data:
        log_write(op, _flat(base), index)
    else:
        base._storage.version = new_version(op)


def _taken(dense: Tensor, index: Tensor) -> Tensor:
    with switched(observers=()):
        return gather(_flat(dense), index, 0)


class EagerWrite(Put):
    """The node of a recorded write. Given a gradient that it may change, its backward costs only the region."""

    writes = True

    def vjp_in_place(self, plan: Plan, buffer: Tensor, saved: Values, wanted: Values) -> Tensor | None:
        part = window(buffer, plan.params)
        taken = wanted[1] and clone(part)
        _copier(part._layout, None)(part._address, 0)
        return taken


class EagerWriteAt(EagerWrite):
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        flat, index = plan.params, saved[0]
        values = flat.layout.resized(index._layout.shape)
        as_scatter = SCATTER.plan(((0, *plan.operands), flat.layout, index._layout, values))
        by_base, _, by_values = SCATTER.vjp(as_scatter, window(g, flat), (None, index), (wanted[0], None, wanted[1]))
        return wanted[0] and PUT(g, by_base, params=flat), by_values

    def vjp_in_place(self, plan: Plan, buffer: Tensor, saved: Values, wanted: Values) -> Tensor | None:
        flat, index = _flat(buffer), saved[0]
        taken = gather(flat, index, 0)
        if plan.operands == ("sum",):
            return taken
        _scatter_into(flat, index, constant(0, taken._layout))
        order = apply1(ARGSORT, index, (0, False))  # it is stable, so the last of equal indices stays last
        ordered = gather(index, order, 0)
        stays = ordered != delay(ordered, 0, -1, -1)
        return where(scatter(stays, order, stays, 0), taken, 0)


WRITE, WRITE_AT = EagerWrite("write"), EagerWriteAt("write_at")
