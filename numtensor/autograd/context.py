"""One run of a Function's `forward`, and the `ctx` that it filled, with its tensors taken out."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from numtensor.autograd.custom import Tensors
from numtensor.base import dtypes, pytree
from numtensor.base.layout import Size
from numtensor.core import devices
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor

MAX_SEARCHED = 1000
_CONSTANTS = (type(None), bool, int, str, Size, dtypes.dtype, devices.device)


class FunctionCtx:
    """The `ctx` object, which carries values from `forward` to `backward` and `jvp`. You may set any attribute."""

    needs_input_grad: tuple[bool, ...] = ()
    saved_tensors: tuple[Any, ...] = ()
    _saved_for_forward: tuple[Any, ...] | None = None
    _dirty: tuple[Tensor, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`. A later write to one of them makes `backward` raise."""
        self.saved_tensors = _only_tensors("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors` in `jvp`, which otherwise gets those of `save_for_backward`."""
        self._saved_for_forward = _only_tensors("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that `forward` changes in place. It must return them."""
        self._dirty = _only_tensors("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Name the outputs that have no gradient."""
        self._non_differentiable = _only_tensors("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """With False, a gradient or tangent that is zero arrives as None."""
        self._materializes = value


def _only_tensors(op: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
    for index, value in enumerate(values):
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"{op}: argument {index} is a {type(value).__name__}; set it as an attribute of ctx")
    return values


@dataclass(frozen=True)
class Slot:
    """Stands for the tensor at a position: the inputs come first, then the outputs, then the intermediates."""

    place: int


def slots(tree: Any) -> list[int]:
    if type(tree) is Slot:
        return [tree.place]
    return [leaf.place for leaf in pytree.leaves(tree) if type(leaf) is Slot]


def _swapped(tree: Any, kind: type, swap: Any) -> Any:
    """A container without such a leaf stays the same object, which the user's code may be filling."""
    if isinstance(tree, kind):
        return swap(tree)
    if pytree.is_leaf(tree) or not any([isinstance(leaf, kind) for leaf in pytree.leaves(tree)]):
        return tree
    return pytree.tree_map(lambda leaf: swap(leaf) if isinstance(leaf, kind) else leaf, tree)


def emptied(trees: Sequence[Any], found: list[Tensor], known: dict[int, int] | None = None) -> list[Any]:
    """`trees` with slots for their tensors, which go to `found` unless their ids are `known`."""

    def slot(tensor: Tensor) -> Slot:
        place = len(found) if known is None else known.setdefault(id(tensor), len(found))
        if place == len(found):
            found.append(tensor)
        return Slot(place)

    return [_swapped(tree, Tensor, slot) for tree in trees]


def filled(trees: Sequence[Any], tensors: Tensors) -> list[Any]:
    return [_swapped(tree, Slot, lambda slot: tensors.get(slot.place)) for tree in trees]


def _tensors_inside(objects: list[Any], skipped: set[int]) -> list[Tensor]:
    """The tensors that closures and other objects hold, where no slot can take their place."""
    found = []
    seen = set(skipped)
    stack = list(objects)
    while stack and len(seen) < MAX_SEARCHED:
        if id(item := stack.pop()) in seen or isinstance(item, (type, ModuleType)):
            continue
        seen.add(id(item))
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, FunctionType):  # leave out its globals
            stack += [item.__closure__, item.__defaults__, item.__kwdefaults__]
        else:
            stack += gc.get_referents(item)
    return found


class ForwardRun:
    """Calls `forward`. `tensors` are those that it made, which whoever keeps the run must take away.

    `forward` gets the `arguments` filled with the `inputs`, or the caller's `originals` of the two if they are given.
    """

    def __init__(
        self, function: Any, arguments: list[Any], inputs: Tensors, needs: tuple[bool, ...],
        originals: Sequence[Any] | None = None,
    ) -> None:  # fmt: skip
        self.reads_values = False
        args = filled(arguments, inputs) if originals is None else originals
        ctx = FunctionCtx()
        ctx.needs_input_grad = needs
        with switched(on_read=state.on_read or self._note_read):
            if function.setup_context is None:
                output = function.forward(ctx, *args)
            else:
                output = function.forward(*args)
                function.setup_context(ctx, tuple(args), output)
        self.kind = type(output) if isinstance(output, tuple) else None
        found = list(inputs.values())
        self.results = emptied(output if self.kind else [output], found)
        outputs = dict(list(enumerate(found))[len(inputs) :])
        as_input, as_output = ({id(x): place for place, x in each.items()} for each in (inputs, outputs))
        dirty, constant = (set(map(id, vars(ctx).pop(name, ()))) for name in ("_dirty", "_non_differentiable"))
        if not dirty <= as_input.keys() & as_output.keys():
            raise RuntimeError(f"{function.__name__}: a tensor given to mark_dirty must be an input, and be returned")
        self.dirty = {as_output[each]: as_input[each] for each in dirty}
        self.layouts = {place: x._layout for place, x in enumerate(found)}
        self.outputs = [
            place for place, y in outputs.items() if y._layout.dtype.has_gradients and id(y) not in constant
        ]
        known = as_output | {each: place for each, place in as_input.items() if each not in dirty}
        self.fields = dict(zip(vars(ctx), emptied(list(vars(ctx).values()), found, known)))
        self.saves = set(slots(self.fields))
        # What `backward` finds in ctx in place of a copy: the caller's own lists and dicts, such as a stack that
        # several calls share, and what an earlier `backward` has set.
        self.live = {
            name: value
            for name, value in vars(ctx).items()
            if isinstance(value, (list, dict)) and any(value is arg for arg in originals or ())
        }
        self.tensors = dict(list(enumerate(found))[len(inputs) :])
        self.intermediates = {
            place
            for place in self.saves & self.tensors.keys() - set(self.outputs)
            if found[place]._layout.dtype.has_gradients
        }
        given = set(map(id, pytree.leaves(arguments)))
        objects = [x for x in pytree.leaves(self.fields) if type(x) not in (Slot, *_CONSTANTS) and id(x) not in given]
        self.keeps_objects = bool(objects)
        self.hidden = _tensors_inside(objects, given)

    def _note_read(self) -> None:
        self.reads_values = True

    def context(self, values: Tensors) -> FunctionCtx:
        ctx = FunctionCtx()
        vars(ctx).update(zip(self.fields, filled(list(self.fields.values()), values)))
        vars(ctx).update(self.live)
        return ctx


def alike(first: Any, second: Any) -> bool:
    """Whether two trees of Python values are surely equal."""
    others = pytree.spread(second, first, exact=True)
    return others is not None and all(
        a is b or (type(a) is type(b) and not isinstance(a, np.ndarray) and (a == b) is True)
        for a, b in zip(pytree.leaves(first), others)
    )
