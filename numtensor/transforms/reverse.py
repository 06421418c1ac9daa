"""Reverse mode as a transform: an identity level, and the ordinary engine on its tape."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import pytree
from numtensor.core.dispatch import current
from numtensor.core.level import Hook, Level
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.engine import run_backward
from numtensor.history.masks.masked import Masked
from numtensor.primitives.copies import clone, full
from numtensor.primitives.markers import GRAD_INPUT
from numtensor.transforms.running import (
    matching_leaves,
    named_after,
    require_real_loss,
    run_at,
    split_aux,
    tensor_leaves,
    unwrap_results,
)

Argnums = int | tuple[int, ...]


INPUT = Plan(GRAD_INPUT, None, ())


class GradLevel(Level):
    runs_own_backward = True

    def enter(self, source: Tensor) -> Tensor:
        """The stand-in for a differentiated input. The backward pass stops at its node."""
        tensor = self.stand_in(source)
        tensor._node = Node(INPUT, () if source._node is None else (source._node,), source._layout)
        tensor._node.tensor = weakref.ref(tensor)
        return tensor

    def hook_below(self, tensor: Tensor, hook: Hook) -> None:
        """The hook is for this transform's own backward pass."""

    def binds(self, tensor: Tensor) -> bool:
        return tensor._node is not None and tensor._node.plan is not None


class Tape:
    """One run of a function, kept so that cotangents can be pulled back through it."""

    def __init__(self, op: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool) -> None:
        self.level = GradLevel(op)
        self.primals = primals
        sources = tensor_leaves(op, "differentiated inputs", primals, floats=True)
        inputs = [self.level.enter(current(x)) for x in sources]
        self.inputs: list[Any] = [x._node for x in inputs]
        with switched(grad_enabled=True):
            results = run_at(self.level, func, pytree.rebuild(primals, inputs), {})
        output, aux = split_aux(op, results, has_aux)
        self.outputs = [y._node for y in tensor_leaves(op, "the function's results", output)]
        self.output = unwrap_results(self.level, output)
        self.aux = unwrap_results(self.level, aux) if has_aux else None
        if not state.grad_enabled:  # what was recorded further out was only a by-product
            self.output, self.aux = pytree.tree_map(unrecorded, (self.output, self.aux))

    def pull_back(
        self, cotangents: Values, retain_graph: bool, create_graph: bool, keeps_masks: bool = False, fills: bool = True
    ) -> Any:
        """The gradients of the primals. The level has ended, so the rules run one level down, on inner values.

        That is how a vmap further out batches the backward pass, and how a grad further out differentiates it.
        A primal that the pass does not reach gets zeros if it `fills`, and otherwise None.
        """
        roots = [(node, _up_to_date(g)) for node, g in zip(self.outputs, cotangents) if node is not None]
        with switched(levels_in_backward=(*state.levels_in_backward, self.level)):
            found = run_backward(roots, set(self.inputs), retain_graph, create_graph, keeps_masks=keeps_masks)
            grads = [
                _up_to_date(found[node]) if node in found else full(node.layout.dense(), 0) if fills else None
                for node in self.inputs
            ]
        return pytree.rebuild(self.primals, grads)


def _up_to_date(gradient: Any) -> Any:
    return gradient if type(gradient) is Masked else current(gradient)


def unrecorded(leaf: Any) -> Any:
    return clone(leaf) if isinstance(leaf, Tensor) and leaf._node is not None else leaf


def select(
    op: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`func` as a function of the arguments in `argnums`, and those arguments."""
    if type(argnums) is int and argnums == 0 and args:
        return (lambda first: func(first, *args[1:], **kwargs)), (args[0],)
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not isinstance(numbers, tuple) or not numbers or not all(isinstance(number, int) for number in numbers):
        raise RuntimeError(f"{op}: argnums must be an int or a non-empty tuple of ints, not {argnums!r}")
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(f"{op}: argnums is {argnums}, but there are {len(args)} positional arguments")
    places = [number % len(args) for number in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"{op}: argnums {argnums} names an argument twice")

    def of_selected(*selected: Any) -> Any:
        given = dict(zip(places, selected))
        return func(*[given.get(place, arg) for place, arg in enumerate(args)], **kwargs)

    return of_selected, tuple([args[place] for place in places])


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Reverse mode: `func(*primals)`, and a function from cotangents of that result to a tuple of gradients.

    With `has_aux`, the aux comes third.

    >>> import numtensor as torch
    >>> y, pull_back = torch.func.vjp(lambda x: x * x, torch.tensor([1.0, 2.0]))
    >>> pull_back(torch.ones(2))
    (tensor([2., 4.]),)
    """
    tape = Tape("vjp", func, primals, has_aux)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> tuple[Any, ...]:
        seeds = matching_leaves("vjp", "cotangents", cotangents, "the results", tape.output)
        return tape.pull_back(seeds, retain_graph, state.grad_enabled if create_graph is None else create_graph)

    return (tape.output, pull_back, tape.aux) if has_aux else (tape.output, pull_back)


def grad_and_value(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `grad`, but the new function returns (gradient, value), or (gradient, (value, aux))."""

    @named_after(func, "grad")
    def gradient_and_value(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        tape = Tape("grad", *select("grad", func, args, kwargs, argnums), has_aux)
        value = tape.output
        if not isinstance(value, Tensor) or value._layout.ndim:
            got = f"shape {list(value._layout.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise RuntimeError(f"grad: the function must return a 0-d tensor, not {got}; sum it, or use vjp or jacrev")
        require_real_loss("grad", value)
        grads = tape.pull_back([full(value._layout, 1)], False, state.grad_enabled)
        return grads[0] if isinstance(argnums, int) else grads, (value, tape.aux) if has_aux else value

    return gradient_and_value


def grad(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Return a function that computes the gradient of `func` with respect to the arguments in `argnums`.

    `func` must return a 0-d tensor. With `has_aux`, it returns (value, aux), and the new function returns (gradient,
    aux).

    >>> import numtensor as torch
    >>> torch.func.grad(torch.func.grad(lambda x: x**3))(torch.tensor(2.0))
    tensor(12.)
    """
    with_value = grad_and_value(func, argnums, has_aux)

    @named_after(func, "grad")
    def gradient(*args: Any, **kwargs: Any) -> Any:
        grads, value = with_value(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient
