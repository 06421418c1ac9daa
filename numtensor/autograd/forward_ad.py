"""Forward mode with dual tensors, which carry a tangent through the ops of a `dual_level` block.

The block is the level of `func.jvp`, kept open between two calls. Unlike a transform it has no results: when it ends,
each of its tensors that is still alive becomes its own value one level down.
"""

from __future__ import annotations

import contextlib
import weakref
from functools import partial
from typing import NamedTuple

from numtensor.autograd.dual_ties import Ties
from numtensor.base.interrupts import PreparedBlock, Undoable, set_attribute, uninterrupted
from numtensor.base.layout import Layout
from numtensor.base.namespaces import publish
from numtensor.core.dispatch import current
from numtensor.core.level import Hook, Level
from numtensor.core.overriding.classes import copy_class
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.history.aliasing import take_over
from numtensor.history.masks.masked import cleaned
from numtensor.history.node_hooks import BelowBlock
from numtensor.operations.arguments.tensors import not_a_tensor
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.views import detach
from numtensor.transforms.forward import TangentLevel
from numtensor.transforms.running import run_at, unwrap_results

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]


class _DualLevel(TangentLevel):
    is_block = True

    def __init__(self) -> None:
        super().__init__("dual_level")
        self.outer_grad_enabled = True  # each write is recorded or not by the mode of its own line
        self.tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # by id
        self.ties = Ties()
        self.opened_inside: _DualLevel | None = None  # the last that `enter_dual_level` opened

    def wrap(self, inner: Tensor, layout: Layout) -> Tensor:
        tensor = super().wrap(inner, layout)
        self.tensors[id(tensor)] = tensor
        return tensor

    def process(self, plan: Plan, args: Values) -> Tensor:
        if self.ties.outdated:
            self.ties.check(args)
        return super().process(plan, args)

    def written(self, target: Tensor) -> None:
        self.ties.written(target)

    def leaf_changed(self, tensor: Tensor) -> None:
        """Tangents are computed from inner values, and outlast the block. So a leaf is one on both tapes."""
        self.tensors[id(tensor)] = tensor
        inner = tensor._inner = shallow_copy(tensor._inner, tensor._node)
        if inner._level is not None:
            inner._level.leaf_changed(inner)

    def hook_below(self, tensor: Tensor, hook: Hook) -> Hook:
        return BelowBlock(hook)

    def binds(self, tensor: Tensor) -> bool:
        return False  # tangents end with the block

    def close(self) -> None:
        """Once its parent is the running level again."""
        if self.is_closed:
            raise RuntimeError("dual_level: exit_dual_level has already closed the level of this block")
        self.ties.clear()
        if self.opened_inside is not None and not self.opened_inside.is_closed:
            with switched(level=self):
                self.opened_inside.close()
        self.opened_inside = None
        alive = [x for x in list(self.tensors.values()) if x._level is self and x._alias_info.source is None]
        with switched(grad_enabled=True):
            run_at(self, lambda: alive, (), {})
            values = unwrap_results(self, alive)
            successors = {id(value): tensor for tensor, value in zip(alive, values)}
            for tensor, value in zip(alive, values):
                is_leaf = tensor._node is not None and tensor._node is tensor._leaf
                tensor._tangent = None
                del tensor._inner
                take_over(tensor, detach(value) if is_leaf else value)
                if not is_leaf:
                    tensor._node = value._node
                if tensor._base is not None:  # a view must follow the handle that the user goes on writing to
                    tensor._base = successors.get(id(tensor._base), tensor._base)


def _running() -> tuple[Level, ...]:
    return state.level.chain if state.level is not None else ()


def _open_levels() -> list[_DualLevel]:
    return [level for level in _running() if isinstance(level, _DualLevel)]


def _numbered(op: str, number: int | None) -> _DualLevel:
    levels = _open_levels()
    if not levels:
        raise RuntimeError(f"{op}: no dual level is open; call it inside `with forward_ad.dual_level():`")
    if number is not None and number not in range(len(levels)):
        raise RuntimeError(f"{op}: there is no dual level {number!r}; the open ones are 0 to {len(levels) - 1}")
    return levels[-1 if number is None else number]


def _inner_transform_error(op: str, inner: Level) -> RuntimeError:
    return RuntimeError(
        f"{op}: this tensor belongs to a {inner.name} that runs inside the dual level. Call {op} outside that "
        f"{inner.name}, or open the dual_level inside it."
    )


def enter_dual_level() -> int:
    """Open a dual level, and return its number. `dual_level` also closes it."""
    number = len(_open_levels())
    level = _DualLevel()
    if isinstance(level.parent, _DualLevel):
        level.parent.opened_inside = level
    state.level = level
    return number


def exit_dual_level(*, level: int | None = None) -> None:
    """Close the innermost dual level. Its tensors keep their values and their graph, and lose their tangents."""
    closing = _numbered("exit_dual_level", level)
    if closing is not state.level:
        raise RuntimeError(f"exit_dual_level: a {_running()[-1].name} is still open inside this level; end that first")
    state.level = closing.parent
    uninterrupted(closing.close)


class dual_level(PreparedBlock[int], contextlib.ContextDecorator):
    """A block in which `make_dual` gives tensors tangents, and every op carries them along.

    >>> import numtensor as torch
    >>> with dual_level():
    ...     x = make_dual(torch.tensor(3.0), torch.tensor(1.0))
    ...     unpack_dual(x * x)
    UnpackedDualTensor(primal=tensor(9.), tangent=tensor(6.))
    """

    def _prepare(self) -> tuple[int, list[Undoable]]:
        level = _DualLevel()
        closing = Undoable(do=tuple, undo=partial(uninterrupted, level.close))  # there is nothing to do
        return len(_open_levels()), [closing, set_attribute(state, "level", level)]


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A copy of `tensor` that carries `tangent` in the innermost dual level, or in that with the number `level`."""
    for each in (tensor, tangent):
        if not isinstance(each, Tensor):
            raise not_a_tensor("make_dual", each)
        if not each._layout.dtype.has_gradients:
            raise ValueError(f"make_dual: expected float or complex tensors, not {each._layout.dtype.name}")
    own = _numbered("make_dual", level)
    tensor, tangent = current(tensor), current(tangent)
    layout, given = tensor._layout, tangent._layout
    if (layout.shape, layout.device) != (given.shape, given.device) or given.dtype.kind > layout.dtype.kind:
        raise RuntimeError(
            f"make_dual: a tensor like {layout} on {layout.device} cannot have the tangent {given} on {given.device}"
        )
    for each in (tensor, tangent):
        if each._level is not None and each._level not in own.chain:
            raise _inner_transform_error("make_dual", each._level)
        if each._level is own and each._tangent is not None:
            raise RuntimeError(
                "make_dual: an argument already has a tangent at this level. Pass its unpack_dual(...).primal, or "
                "open another dual_level for a second derivative."
            )
    with switched(level=own):
        dual = copy_class(tensor, clone(tensor))
    with switched(level=own.parent):
        dual._tangent = cast(own.unwrap([tangent])[0], layout.dtype)
    own.ties.made(dual, tensor, tangent)
    return dual


class UnpackedDualTensor(NamedTuple):
    """What `unpack_dual` returns."""

    primal: Tensor
    tangent: Tensor | None


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """Copies of a tensor's value and of its tangent. If it has no tangent, the tensor itself and None."""
    if not isinstance(tensor, Tensor):
        raise not_a_tensor("unpack_dual", tensor)
    carrying = [each for each in _running() if isinstance(each, TangentLevel)]
    if level is None and not carrying:
        return UnpackedDualTensor(tensor, None)
    own = carrying[-1] if level is None else _numbered("unpack_dual", level)
    dual = outermost = current(tensor)
    while dual._level is not None and dual._level not in own.chain:
        dual = dual._inner
    if dual._level is not own or dual._tangent is None:
        return UnpackedDualTensor(tensor, None)
    if dual is not outermost:
        assert outermost._level is not None
        raise _inner_transform_error("unpack_dual", outermost._level)
    with switched(level=own.parent):
        parts = UnpackedDualTensor(copy_class(tensor, clone(dual._inner)), tangent := clone(cleaned(dual._tangent)))
    if isinstance(own, _DualLevel):
        own.ties.check([dual])
        own.ties.unpacked(dual, parts.primal, tangent)
    return parts


publish(__name__)
