"""Applies a primitive: at the running level, or as a kernel; then records it.

`apply` does everything. `apply0` to `apply3` and `apply_view` are short cuts for the usual cases, since those
calls decide the cost of small ops. For the same reason they repeat the test of `current`, and set `state.level` without
`switched`.
"""

from __future__ import annotations

from typing import Any

from numtensor.base.dtypes import dtype
from numtensor.core.extents import extent_of
from numtensor.core.hooks import Synchronizer
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.observers import observed
from numtensor.core.primitive import PRIMITIVES, Plan, Primitive, Values, View
from numtensor.core.reuse import written_in_place
from numtensor.core.state import state
from numtensor.core.tape import record, record_plain, record_three
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor, allocate, new_tensor
from numtensor.kernels import BACKENDS

_synchronize: Synchronizer


def install_synchronizer(synchronizer: Synchronizer) -> None:
    global _synchronize
    _synchronize = synchronizer


def current(tensor: Tensor) -> Tensor:
    """The handle to read `tensor` through, given the writes and transforms so far."""
    level = state.level
    if tensor._level is level and tensor._synced_at >= tensor._storage.version:
        return tensor
    return _synchronize(tensor, level)


def apply(primitive: Primitive, *operands: Any, params: Any = None) -> Tensor:
    level = state.level
    args, key, edges = [], [params], []
    tracked = False
    for arg in operands:
        if isinstance(arg, Tensor):
            if arg._level is level:
                if arg._synced_at < arg._storage.version:
                    arg = _synchronize(arg, level, primitive.keeps_operand)
            elif arg._level is not None or arg._storage.version:
                arg = _synchronize(arg, level)
            key.append(arg._layout)
            edges.append(arg._node)
            tracked = tracked or arg._node is not None
        else:
            key.append(type(arg))
            edges.append(None)
        args.append(arg)
    plan = primitive.plans.get(tuple(key)) or primitive.plan(tuple(key))

    if plan.casts is not None:
        args = [arg if to is None else _converted(arg, to) for arg, to in zip(args, plan.casts)]
        out = apply(primitive, *args, params=params)
        return _converted(out, plan.layout.dtype) if plan.rounds else out
    if plan.layout is None:
        return apply(primitive, primitive.reframed(args[0], params), params=params)

    if level is not None:
        state.level = level.parent
        try:
            out = level.process(plan, args)
        finally:
            state.level = level
    elif primitive.is_view:
        if not primitive.is_view_at_any_address and args[0]._address % plan.layout.dtype.itemsize:
            return apply(primitive, primitive.reframed(args[0], params), params=params)
        out = new_tensor()
        out._layout, out._node, out._level = plan.layout, None, None
    elif primitive.writes and state.spare and (written := written_in_place(plan, args)) is not None:
        out = written
    else:
        if plan.run is None:
            plan.run = primitive.kernel(BACKENDS[plan.layout.device], plan.layout, plan.operands, params)
        if observed:
            if watched:
                catch_up(args)
            for observer in state.observers:
                observer.starts()
        out = allocate(plan.layout)
        words = [out._address]
        for arg in args:
            words.append(arg._address if isinstance(arg, Tensor) else arg)
        try:
            plan.run(*words)
        except Exception:
            for observer in state.observers:
                observer.failed()
            raise

    if primitive.is_view:
        _share(plan, args[0], out)
        if level is not None and out._synced_at and out._base is not None:
            level.aliasing.lend(out)
    if tracked and state.grad_enabled and plan.layout.dtype.has_gradients and primitive.differentiable:
        record(plan, args, edges, out)
    if observed:
        for observer in state.observers:
            observer.ran(plan, args, out)
    return out


Primitive.__call__ = apply  # type: ignore[method-assign, assignment]


def _converted(x: Tensor, to: dtype | str) -> Tensor:
    return PRIMITIVES["transfer"](x, params=to) if isinstance(to, str) else PRIMITIVES["copy"](x, params=(to, None))


def _share(plan: Plan, source: Tensor, out: Tensor) -> None:
    """Make `out` a view. Inside a transform this replaces the storage that `Level.wrap` gave it."""
    storage = out._storage = source._storage
    out._address, out._synced_at = source._address + plan.offset, storage.version
    base = source._base
    if base is None:
        out._base, out._base_node = source, source._node
    else:
        out._base, out._base_node = base, source._base_node
    if source._node is not None and not state.grad_enabled:
        out._base_node = TAKEN_UNDER_NO_GRAD
    if not plan.primitive.differentiable:  # such as detach
        make_base(out)


def make_base(view: Tensor) -> None:
    """Give a view a history of its own. It still shares memory, which inside a transform takes a log of writes."""
    base = view._base
    if base is None:
        return
    level = view._level
    if view._layout is not base._layout or base._extent or level is not None:
        view._extent = extent_of(view)
        if base._original is not None:
            view._original = base
    view._base = None
    if level is None:
        return
    view._synced_at = abs(view._synced_at)  # only views are lent
    storage, info = view._storage, base._alias_info
    if info.detached_from is not None and base._level is level:
        view._alias_info = view._alias_info._replace(detached_from=info.detached_from)
    elif storage.level is not level or info.is_linked or info.detached_from is not None:
        view._alias_info = view._alias_info._replace(detached_from=base)
    if storage.level is level:
        storage.start_log(base)


def apply_view(primitive: View, x: Tensor, params: Any) -> Tensor:
    if x._level is not None or state.level is not None or observed:
        return apply(primitive, x, params=params)
    plan = primitive.plans.get((params, x._layout)) or primitive.plan((params, x._layout))
    if plan.layout is None:
        return apply(primitive, x, params=params)
    if x._base is not None and x._synced_at < x._storage.version:
        _synchronize(x, None)
    out = new_tensor()
    out._layout, out._node, out._level = plan.layout, None, None
    _share(plan, x, out)
    if x._node is not None and state.grad_enabled and primitive.differentiable:
        record_plain(plan, x, None, (x._node,), None, out)
    return out


def apply0(primitive: Primitive, number: Any, params: Any) -> Tensor:
    plan = primitive.plans.get((params, type(number)))
    if plan is None or plan.run is None or state.level is not None or observed:
        return apply(primitive, number, params=params)
    out = allocate(plan.layout)
    plan.run(out._address, number)
    return out


def apply1(primitive: Primitive, x: Tensor, params: Any = None) -> Tensor:
    plan = None if x._level is not None or observed else primitive.plans.get((params, x._layout))
    if plan is None or plan.run is None or state.level is not None:
        return apply(primitive, x, params=params)
    out = allocate(plan.layout)
    plan.run(out._address, x._address)
    if (x._node is not None or x._base is not None) and plan.keeps and state.grad_enabled:
        if x._base is not None:
            _refresh(x)
        if x._node is not None:
            record_plain(plan, x, None, (x._node,), plan.keeps[1], out)
    return out


def apply2(primitive: Primitive, a: Tensor, b: Any, params: Any = None) -> Tensor:
    """`b` is a tensor or a Python number."""
    if a._level is not None or state.level is not None or observed:
        return _apply2_inside(primitive, a, b, params)
    if isinstance(b, Tensor):
        plan = primitive.plans.get((params, a._layout, b._layout)) if b._level is None else None
        second, tracked = b._address, b._node is not None or b._base is not None
    else:
        plan = primitive.plans.get((params, a._layout, type(b)))
        second, tracked = b, False
    if plan is None or plan.run is None:
        return apply(primitive, a, b, params=params)
    out = allocate(plan.layout)
    plan.run(out._address, a._address, second)
    if (tracked or a._node is not None or a._base is not None) and plan.keeps and state.grad_enabled:
        if a._base is not None:
            _refresh(a)
        if tracked and b._base is not None:
            _refresh(b)
        to_a, to_b = a._node, b._node if tracked else None
        if wanted := (0 if to_a is None else 1) + (0 if to_b is None else 2):
            record_plain(plan, a, b, (to_a, to_b), plan.keeps[wanted], out)
    return out


def _apply2_inside(primitive: Primitive, a: Tensor, b: Any, params: Any) -> Tensor:
    """The short cut inside a transform, for operands whose memory has never been written."""
    level = state.level
    if level is None or observed or a._storage.version or a._level not in (level, None):
        return apply(primitive, a, b, params=params)
    kind: Any  # no plan has None, so that takes the general path
    if isinstance(b, Tensor):
        kind, to_b = None if b._storage.version or b._level not in (level, None) else b._layout, b._node
    else:
        kind, to_b = type(b), None
    plan = primitive.plans.get((params, a._layout, kind))
    if plan is None or plan.casts or plan.layout is None:
        return apply(primitive, a, b, params=params)
    state.level = level.parent
    try:
        out = level.process(plan, (a, b))
    finally:
        state.level = level
    if (a._node or to_b) and plan.keeps and state.grad_enabled:
        record(plan, (a, b), (a._node, to_b), out)
    return out


def apply3(primitive: Primitive, a: Tensor, b: Any, c: Any, params: Any = None) -> Tensor:
    """`b` and `c` are tensors or Python numbers."""
    if a._level is not None or state.level is not None or observed:
        return apply(primitive, a, b, c, params=params)
    second_kind: Any  # no plan has None, so that takes the general path
    third_kind: Any
    if isinstance(b, Tensor):
        second_kind, second = b._layout if b._level is None else None, b._address
    else:
        second_kind, second = type(b), b
    if isinstance(c, Tensor):
        third_kind, third = c._layout if c._level is None else None, c._address
    else:
        third_kind, third = type(c), c
    plan = primitive.plans.get((params, a._layout, second_kind, third_kind))
    if plan is None or plan.run is None:
        return apply(primitive, a, b, c, params=params)
    out = allocate(plan.layout)
    plan.run(out._address, a._address, second, third)
    if plan.keeps and state.grad_enabled:
        to_a = a._node if a._base is None else current(a)._node
        to_b = None if second is b else b._node if b._base is None else current(b)._node
        to_c = None if third is c else c._node if c._base is None else current(c)._node
        if wanted := (0 if to_a is None else 1) + (0 if to_b is None else 2) + (0 if to_c is None else 4):
            record_three(plan, a, b, c, (to_a, to_b, to_c), plan.keeps[wanted], out)
    return out


def apply_all(primitive: Any, args: Values, params: Any) -> Tensor:
    """`apply`, by a short cut where there is one."""
    if args and isinstance(args[0], Tensor):
        if len(args) == 2:
            return apply2(primitive, args[0], args[1], params)
        if len(args) == 1 and state.level is None:
            if primitive.is_view_at_any_address:
                return apply_view(primitive, args[0], params)
            return apply1(primitive, args[0], params)
    return apply(primitive, *args, params=params)


def _refresh(view: Tensor) -> None:
    if view._synced_at < view._storage.version:
        _synchronize(view, None)
