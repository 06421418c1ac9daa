"""*Staging* traces a function into a `Body` without running any kernel.

The function runs at a level whose tensors have layouts and no values. So a branch that is not taken can be traced, and
raises no error that depends on values. As at any level, a write becomes a pure op, and what it changes outside is left
as a write-back. Each tensor from outside that an op reads is *captured*: it becomes a further input of the body.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import pytree
from numtensor.base.layout import Layout
from numtensor.control.bodies import Body
from numtensor.control.fallback import Unstageable, tentatively
from numtensor.core.aliases import VirtualStorage
from numtensor.core.level import Level
from numtensor.core.observers import Observer, observing
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor, handle
from numtensor.primitives.random import RANDOM
from numtensor.transforms.running import run_at
from numtensor.transforms.steps import Step, TracedTensor
from numtensor.transforms.write_back import WriteBack


class _Symbols(Level):
    """The home of the inner values of staged tensors, which never runs.

    A symbol looks like a batch of no samples. So whatever would read its value raises, or takes the way that serves
    under vmap, as an index does.
    """

    def is_batched(self, tensor: Tensor) -> bool:
        return True


with switched(level=None):
    _SYMBOLS = _Symbols("a traced body")


class Staging(Level, Observer):
    """It also observes, since that tells the ops that they are traced."""

    returns_views = False
    is_conditional = is_symbolic = traces = keeps_steps_for_transforms = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.steps: list[Step] = []
        self.placeholders: list[TracedTensor] = []
        self.captured: dict[TracedTensor, Tensor] = {}
        self.write_backs: list[WriteBack] = []
        self._variables: dict[int, tuple[TracedTensor, Tensor]] = {}  # by the id of each symbol and captured tensor
        self._numbers = itertools.count()

    def new_variable(self, layout: Layout) -> TracedTensor:
        return TracedTensor(f"t{next(self._numbers)}", layout)

    def _new_tensor(self, variable: TracedTensor, may_have_derivatives: bool) -> Tensor:
        layout = variable.layout
        symbol = _SYMBOLS.wrap(handle(layout.resized((0, *layout.shape)), VirtualStorage(None), 0), layout)
        if may_have_derivatives and layout.dtype.has_gradients:
            # The body may be differentiated later. `has_derivatives` says so of a tensor with any tangent.
            symbol._tangent = symbol._inner
        self._variables[id(symbol)] = variable, symbol
        return self.wrap(symbol, layout)

    def placeholder(self, layout: Layout) -> Tensor:
        """The next input of the body."""
        self.placeholders.append(self.new_variable(layout))
        return self._new_tensor(self.placeholders[-1], may_have_derivatives=True)

    def variable_of(self, value: Any) -> Any:
        """For an up-to-date tensor or a symbol. Anything else stands for itself."""
        if not isinstance(value, Tensor):
            return value
        inner = value._inner if value._level is self else value
        if id(inner) not in self._variables:
            variable = self.new_variable(inner._layout)
            self.captured[variable] = inner
            self._variables[id(inner)] = variable, inner
        return self._variables[id(inner)][0]

    def _may_have_derivatives(self, value: Any) -> bool:
        (inner,) = self.unwrap([value])
        if not isinstance(inner, Tensor):
            return False
        return inner._tangent is not None if inner._level is _SYMBOLS else inner._layout.dtype.has_gradients

    def process(self, plan: Plan, args: Values) -> Tensor:
        if plan.primitive is RANDOM:
            raise Unstageable("a backward rule in it draws random numbers")
        out = self.new_variable(plan.layout)
        self.steps.append(
            Step(plan.primitive, tuple(map(self.variable_of, args)), plan.params, out, state.grad_enabled)
        )
        return self._new_tensor(out, plan.primitive.differentiable and any(map(self._may_have_derivatives, args)))

    def note_effect(self, effect: Callable[..., Any], args: Values, layouts: Sequence[Layout]) -> list[Tensor]:
        outs = tuple(map(self.new_variable, layouts))
        self.steps.append(Step(effect, tuple(map(self.variable_of, args)), None, outs, state.grad_enabled))
        return [self._new_tensor(out, may_have_derivatives=True) for out in outs]

    def binds(self, tensor: Tensor) -> bool:
        return True

    def run(self, function: Callable[..., Any], args: Sequence[Any]) -> list[TracedTensor]:
        """The variables of the tensors that `function` returns."""
        # No op really runs, so there is nothing to time, to check for NaN or to compute again.
        with switched(observers=tuple(each for each in state.observers if each.traces)), observing(self):
            results = tentatively(lambda: run_at(self, function, args, {}, self.write_backs.append))
        return list(map(self.variable_of, pytree.leaves(results)))

    def require_one_device(self) -> None:
        layouts = [name.layout for name, _ in self._variables.values()]
        if len({layout.device for layout in layouts}) > 1:
            raise Unstageable("it has tensors on more than one device")


def stage(name: str, function: Callable[..., Any], *layouts: Any) -> tuple[Body, list[Tensor]]:
    """For numtensor's own functions of a body. They take containers of tensors where `layouts` has those of layouts.

    The body's inputs are those tensors, and then the ones that come second: the constants that a rule has captured.
    """
    staging = Staging(name)
    placeholders = pytree.tree_map(staging.placeholder, layouts)
    with switched(grad_enabled=True):  # each step that is replayed keeps its own grad mode
        outputs = staging.run(function, placeholders)
    staging.require_one_device()
    if staging.write_backs:
        raise Unstageable("a backward rule in it writes to a tensor from outside")
    return Body([*staging.placeholders, *staging.captured], staging.steps, outputs), list(staging.captured.values())
