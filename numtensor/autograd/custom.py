"""Gives values that are already computed a derivative of the caller's choosing, at every running level."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from numtensor.autograd.conditions import ALWAYS, Condition, as_flag, holds
from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.level import Tensors as Tensors
from numtensor.core.observers import effect
from numtensor.core.primitive import Plan, Values
from numtensor.core.sharing import Parts, fingerprints_of
from numtensor.core.state import state, switched
from numtensor.core.tape import Node, frozen_copy
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.history.engine import leading_to
from numtensor.history.lent_views import kept_current
from numtensor.history.masks.masked import cleaned, known, masked
from numtensor.history.masks.tensors import unless_full
from numtensor.history.saved import changed_by
from numtensor.primitives.indexing import iota
from numtensor.primitives.markers import RuleCall, RuleOutput, hidden_path_error
from numtensor.primitives.views import detach, expand
from numtensor.transforms.vmap import BatchLevel, vmap


class Rule:
    """Derivatives as pure functions of tensors, so that they can run later, at another level, or batched."""

    name: str
    inputs: int  # so many operands in front are differentiated
    outputs: Collection[int]  # the operands that are results
    saves: Collection[int]  # what the derivatives read
    holds: Collection[int] = ()  # inputs that only higher derivatives need, so a write to them is no error yet
    parts: Mapping[int, Parts] = {}  # of saved inputs that a plain backward pass does not read whole
    watched_parts: Mapping[int, Parts] = {}  # of held inputs of which not all is checked for a write by NumPy
    takes_masks = False  # `backward` may be given `Masked` gradients. Any rule may return them.
    branches = False  # values decide which of its inputs get a gradient, as `reaches` tells

    def backward(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        raise NotImplementedError

    def jvp(self, values: Tensors, tangents: Tensors) -> Tensors:
        raise NotImplementedError

    def reaches(self, inputs: Values, seeds: Mapping[int, Condition], wanted: Collection[int]) -> dict[int, Condition]:
        """When each wanted input gets a gradient, from when each output does. See `reaching.py`."""
        raise NotImplementedError

    def used_only_if(self, values: Tensors) -> Tensors:
        """For some inputs, a 0-d bool without which their gradient is zeros that must meet no infinite slope."""
        return {}

    def __repr__(self) -> str:
        return self.name


class RecordingBelow(Level):
    """The levels below it record every op, whatever grad mode the code inside it has chosen."""

    returns_views = False

    def process(self, plan: Plan, args: Values) -> Tensor:
        with switched(grad_enabled=True):
            return super().process(plan, args)


class _Batched(Rule):
    """A rule for whole batches. All its outputs have the batch dim."""

    def __init__(self, rule: Rule, batched: Collection[int], level: BatchLevel, device: str) -> None:
        self.name, self.inputs, self.outputs = rule.name, rule.inputs, rule.outputs
        self.saves, self.holds = rule.saves, rule.holds
        self.rule, self.batched, self.device = rule, batched, device
        self.size, self.randomness = level.size, level.randomness
        self.branches = rule.branches and level.size > 0

    def _mapped(self, function: Any, *operands: Tensors) -> Tensors:
        dims = [{place: 0 if place in self.batched else None for place in each} for each in operands]
        mapped = vmap(lambda _, *each: function(*each), (0, *dims), randomness=self.randomness)
        return mapped(iota(self.size, self.device), *operands)

    def backward(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        found = self._mapped(lambda values, grads: self.rule.backward(values, grads, wanted), values, grads)
        return {place: grad if place in self.batched else grad.sum(0) for place, grad in found.items()}

    def jvp(self, values: Tensors, tangents: Tensors) -> Tensors:
        return self._mapped(self.rule.jvp, values, tangents)

    def reaches(self, inputs: Values, seeds: Mapping[int, Condition], wanted: Collection[int]) -> dict[int, Condition]:
        """An input gets a gradient if it does for any sample."""
        found: dict[int, Condition] = {}

        def flags(values: Tensors) -> Tensors:
            found.update(self.rule.reaches([values[place] for place in range(self.inputs)], seeds, wanted))
            return {place: as_flag(each) for place, each in found.items() if each and each is not ALWAYS}

        by_sample = self._mapped(flags, dict(enumerate(inputs)))
        return found | {place: (each.any(),) for place, each in by_sample.items()}


def _reached_now(rule: Rule, values: Tensors, grads: Tensors, wanted: set[int]) -> set[int]:
    """Those of the wanted inputs that the branches have used, where the values can be read."""
    inputs = [values[place] for place in range(rule.inputs)]
    if any(observer.traces for observer in state.observers) or any(x._level is not None for x in inputs):
        return wanted
    with switched(level=None, grad_enabled=False):
        found = rule.reaches(inputs, dict.fromkeys(grads, ALWAYS), wanted)
    is_met = functools.cache(holds)
    return {place for place, condition in found.items() if is_met(condition)}


def note_sources(result: Any, sources: Sequence[Any]) -> None:
    """Say that a result of `attach` was computed from others of the same call."""
    result._node.plan.primitive.sources = [source._node for source in sources]
    for source in sources:
        source._node.plan.primitive.is_source = True


def check_no_hidden_path(op: str, roots: Sequence[tuple[Node, Tensor]], asked: Iterable[Any]) -> None:
    """Raises if a node that a backward pass takes or cuts would miss the gradient of a result computed from it."""
    for node in asked:
        if node is not None and node.plan is not None and getattr(node.plan.primitive, "is_source", False):
            for later in leading_to([root for root, _ in roots], node.edges):
                if later.plan is not None and node in getattr(later.plan.primitive, "sources", ()):
                    raise hidden_path_error(op, "is among the inputs or no_grad_vars")


class _Joint(RuleCall):
    def __init__(self, rule: Rule) -> None:
        self.name, self.rule = rule.name, rule
        self.places = range(rule.inputs, max(rule.outputs) + 1)
        self.outputs = {}
        self.node: Any = None

    def output_node(self, place: int, value: Tensor) -> Node:
        node = self.outputs[place]() if place in self.outputs else None
        if node is None:
            node = Node(Plan(RuleOutput(self.name), place, ()), (self.node(),), value._layout)
            self.outputs[place] = weakref.ref(node)
        return node

    def vjp(self, plan: Plan, g: Any, saved: Values, wanted: Values) -> Values:
        *operands, (held, watched), _ = saved
        values = {place: value for place, value in enumerate(operands) if value is not None}
        for place in self.outputs.keys() & values if state.grad_enabled else ():
            if values[place]._level is plan.params:  # a finished level's tape takes no new edges
                values[place] = shallow_copy(values[place], self.output_node(place, values[place]))
        values = {place: current(value) for place, value in values.items()}
        for place, value in held.items():
            values[place] = current(value)
            if changed_by(value, self.node().time, watched):
                values[STALE] = values[place]
        if not self.rule.takes_masks:
            g = {place: cleaned(each) for place, each in g.items()}
        places = {place for place, edge in enumerate(wanted) if edge is not None}
        if self.rule.branches and not (places := _reached_now(self.rule, values, g, places)):
            return [None] * len(wanted)
        grads = self.rule.backward(values, g, places)
        for place, is_used in self.rule.used_only_if(values).items() if self.rule.branches else ():
            if isinstance(grads.get(place), Tensor):
                grads[place] = masked(grads[place], known(unless_full(is_used)), True)
        return [grads.get(place) for place in range(len(wanted))]


def rule_of(node: Node) -> Rule | None:
    return node.plan.primitive.rule if node.plan is not None and isinstance(node.plan.primitive, _Joint) else None


STALE = -1  # a key of `values` if an input that was only held has been written to


def record_rule(rule: Rule, operands: Values, results: Tensors) -> None:
    """Gives new results of the running level their nodes on its tape, and on no other."""
    edges = [x._node for x in operands[: rule.inputs]]
    if not (state.grad_enabled and any(edges) and results):
        return
    level, joint = state.level, _Joint(rule)

    def kept(place: int) -> Tensor:
        value: Tensor = results[place] if place in results else operands[place]
        if level is not None and value._level is level:
            return frozen_copy(value)
        return shallow_copy(value) if place in results else value

    saved = [kept(place) if place in rule.saves else None for place in range(len(operands))]
    held = {place: kept(place) for place in rule.holds if place not in rule.saves or place in rule.parts}
    watched_parts = {id(held[place]): each for place, each in rule.watched_parts.items() if place in held}
    watched = fingerprints_of([x for x in held.values() if watched_parts.get(id(x), True)], watched_parts)
    parts = {id(saved[place]): each for place, each in rule.parts.items() if operands[place]._level is None}
    layout = next(iter(results.values()))._layout
    node = Node(Plan(joint, level, ()), edges, layout, [*saved, (held, watched), None], parts)
    joint.node = weakref.ref(node)
    for place, result in results.items():
        result._node = joint.output_node(place, result)


@effect
def attach(rule: Rule, *operands: Tensor) -> tuple[Tensor, ...]:
    """The operands in `rule.outputs`, which have no derivatives yet, with those that the rule gives."""
    level, args = state.level, list(map(kept_current, operands))
    if level is None:
        results = {place: detach(args[place]) for place in rule.outputs}
    elif level.is_symbolic:
        layouts = [args[place]._layout for place in rule.outputs]
        results = dict(zip(rule.outputs, level.note_effect(attach, (rule, *args), layouts)))
    else:
        inner, below = level.unwrap(args), rule
        batched = {place for place, x in enumerate(args) if level.is_batched(x)}
        with switched(level=level.parent, grad_enabled=state.grad_enabled or isinstance(level, RecordingBelow)):
            if batched and isinstance(level, BatchLevel):
                for place in set(rule.outputs) - batched:
                    inner[place] = expand(inner[place], (level.size, *inner[place]._layout.shape))
                below = _Batched(rule, batched.union(rule.outputs), level, args[0]._layout.device)
            lower = dict(zip(rule.outputs, attach(below, *inner)))
            results = {place: level.wrap(value, args[place]._layout) for place, value in lower.items()}
            reads = {place: results.get(place, args[place]) for place in (*rule.saves, *rule.holds)}
            level.carry_through(rule.jvp, args[: rule.inputs], reads, results)
    record_rule(rule, args, results)
    return tuple(results.values())
