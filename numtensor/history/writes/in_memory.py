"""Path 1 of a write: the kernels that change memory. Path 2 uses them too."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.conjugates import followers, involve
from numtensor.core.dispatch import current
from numtensor.core.lent_conjugates import catch_up, rules_out_short_cut, watched
from numtensor.core.observers import observed
from numtensor.core.overlap import overlap
from numtensor.core.primitive import Values
from numtensor.core.state import state, switched, tick
from numtensor.core.tape import anything_saved
from numtensor.core.tensor import Operand, Tensor, handle
from numtensor.core.versions import new_version, note_version
from numtensor.history.writes.borrowed import take_back
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.primitives.copies import clone
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.indexing import gather
from numtensor.primitives.pointwise import NE, OR
from numtensor.primitives.scatter_into import scatterer
from numtensor.primitives.views import constant
from numtensor.primitives.writes import copier, guarded_copier

_INTEGERS = {1: dtypes.uint8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}  # by their bytes


@lru_cache(maxsize=4096)
def updater(primitive: Pointwise, target: Layout, *operands: Any) -> Run | None:
    """The kernel for `target = primitive(*operands)`, if that needs no conversion and keeps the shape."""
    plan = primitive.plan((None, *operands))
    if plan.casts or (plan.layout.shape, plan.layout.dtype) != (target.shape, target.dtype):
        return None
    return None if target.repeats_elements() else primitive.kernel(BACKENDS[target.device], target, plan.operands, None)


forget_updaters = updater.cache_clear


def copy_into(target: Tensor, value: Operand, is_guarded: bool = False) -> None:
    """The caller gives the storage its new version. For `is_guarded`, see `guarded_copier`."""
    layout = target._layout
    if not isinstance(value, Tensor):
        copier(layout, None)(target._address, value)
        return
    if watched:
        catch_up([value])
    if value._storage is target._storage and overlap(value._address, value._layout, target._address, layout):
        value = clone(value)
    (guarded_copier if is_guarded else copier)(layout, value._layout)(target._address, value._address)


def scatter_flat(flat: Tensor, index: Tensor, source: Tensor, combine: str) -> None:
    if watched:
        catch_up([source])
    run = scatterer(flat._layout, index._layout, source._layout, 0, combine)
    run(flat._address, 0, index._address, source._address)


def flat_handle(dense: Tensor) -> Tensor:
    return handle(dense._layout.resized([dense._layout.numel]), dense._storage, dense._address)


def elements_at(dense: Tensor, index: Tensor) -> Tensor:
    with switched(observers=()):
        return gather(flat_handle(dense), index, 0)


def differing_bits(old: Tensor, new: Operand) -> Tensor:
    """Where two tensors differ in their bits, which tell -0 from 0 and find a NaN equal to itself."""

    def bits(x: Tensor) -> Tensor:
        return handle(x._layout.in_parts(_INTEGERS[min(x._layout.dtype.itemsize, 8)]), x._storage, x._address)

    with switched(observers=()):
        differing = NE(bits(old), bits(new if isinstance(new, Tensor) else constant(new, old._layout)))
        return differing if old._layout.dtype.itemsize <= 8 else OR(differing[..., 0], differing[..., 1])


def update_in_memory(primitive: Pointwise, target: Tensor, other: Operand) -> bool:
    """Try path 1 in a single pass, with no temporary."""
    if state.level is not None or target._level is not None or (followers and involve(target)):
        return False
    if observed and rules_out_short_cut([other]):
        return False
    base = target if target._base is None else target._base
    if base._is_data and anything_saved():  # `copy_` finds the elements that change
        return False
    history = base._node
    if isinstance(other, Tensor):
        if other._level is not None or other._storage is target._storage:
            return False
        history = history or (other if other._base is None else current(other))._node
        key, other = other._layout, other._address
    else:
        key = type(other)  # type: ignore[assignment]
    run = None if history and state.grad_enabled else updater(primitive, target._layout, target._layout, key)
    if run is None:
        return False
    if type(target._storage.version) is not int:  # which spares most writes the call
        take_back(target)
    run(target._address, target._address, other)
    now = target._storage.version = tick()  # `new_version`, repeated for speed
    note_version((now, primitive))
    return True


def overwrite_in_memory(op: str, primitive: Pointwise, target: Tensor, operands: Values) -> bool:
    """`update_in_memory` for any number of operands, among which is the target. It takes twice as long."""
    if state.level is not None or (observed and rules_out_short_cut(operands)) or (followers and involve(target)):
        return False
    base = target if target._base is None else target._base
    if (base._is_data and anything_saved()) or (base._node is not None and state.grad_enabled):
        return False
    keys: list[Any] = []
    words = []
    for each in operands:
        if not isinstance(each, Tensor):
            keys.append(type(each))
            words.append(each)
            continue
        if each._level is not None or (each is not target and each._storage is target._storage):
            return False
        if state.grad_enabled and (each if each._base is None else current(each))._node is not None:
            return False
        keys.append(each._layout)
        words.append(each._address)
    if (run := updater(primitive, target._layout, *keys)) is None:
        return False
    take_back(target)
    run(target._address, *words)
    target._storage.version = new_version(op)
    return True
