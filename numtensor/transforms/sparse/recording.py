"""One run of a function, as the list of differentiable steps that lead from its inputs to its results."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from numtensor.base import pytree
from numtensor.base.dtypes import int64
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply_all, current
from numtensor.core.level import Level
from numtensor.core.primitive import LinearPrimitive, Plan, Values
from numtensor.core.state import state, switched, tick
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.windows import Windows
from numtensor.primitives.copies import COPY, clone
from numtensor.primitives.families.bilinear import BilinearPrimitive
from numtensor.primitives.families.pointwise import Comparison, Pointwise
from numtensor.primitives.markers import RuleCall
from numtensor.primitives.pooling import POOL_ARGMAX
from numtensor.primitives.random import RANDOM
from numtensor.primitives.views import RESHAPE
from numtensor.transforms.reverse import GradLevel, Tape
from numtensor.transforms.running import Defer, run_at, split_aux, tensor_leaves

# The forward rules of these read only what their backward rules save, and the layouts of the rest.
SAVES_ENOUGH = (Pointwise, LinearPrimitive, BilinearPrimitive)
_time_of = operator.attrgetter("time")


class Origin(IntEnum):
    """How likely the next call is to bring other values. A result has the highest origin among its operands.

    It only decides what a pattern relies on, and each call checks that anyway. So a wrong origin could cost a new
    detection, but never an entry.
    """

    FIXED = 0
    INCIDENTAL = 1  # a float argument that is not differentiated, or a comparison of floats
    VARYING = 2  # a differentiated input, or a random number


class _Call(NamedTuple):
    time: int
    operands: Values
    result: Tensor


class RecordingLevel(GradLevel):
    """Besides its tape, it notes where values come from. Its tables go by the ids of inner values."""

    must_see_every_op = True  # or the pattern of a loop would be dense
    reads_saved_values = True

    def __init__(self, name: str, arguments: Iterable[Any]) -> None:
        super().__init__(name)
        self._float_arguments = {id(x) for x in arguments if isinstance(x, Tensor) and x._layout.dtype.has_gradients}
        self._origins: dict[int, Origin] = {}  # all but VARYING
        self._maxima: dict[int, tuple[Windows, Tensor]] = {}  # it holds the tensors, so that their ids stay theirs
        self._calls: list[_Call] = []

    def enter(self, source: Tensor) -> Tensor:
        """The tape saves a copy, so that the function may write to its argument after it has used it."""
        tensor = super().enter(source)
        tensor._inner = clone(source)
        return tensor

    def origin(self, tensor: Tensor) -> Origin:
        if tensor._level is self:
            return self._origins.get(id(tensor._inner), Origin.VARYING)
        return Origin.INCIDENTAL if id(tensor) in self._float_arguments else Origin.FIXED

    def windows_of(self, index: Tensor) -> Windows | None:
        """If the index holds the places of the maxima of windows, in the order of those."""
        found = self._maxima.get(id(index._inner)) if index._level is self else None
        return None if found is None else found[0]

    def call_of(self, node: Node) -> _Call:
        """For a primitive that does not save enough. Its node was made right after it had run."""
        return self._calls[bisect.bisect(self._calls, node.time, key=_time_of) - 1]

    def process(self, plan: Plan, args: Values) -> Tensor:
        inner = self.unwrap(args)
        result = apply_all(plan.primitive, inner, plan.params)
        out = self.wrap(result, plan.layout)
        if not isinstance(plan.primitive, SAVES_ENOUGH):
            self._calls.append(_Call(tick(), inner, result))
            if plan.primitive is POOL_ARGMAX:
                self._maxima[id(result)] = plan.params, result
        keeps_places = plan.primitive is RESHAPE or (plan.primitive is COPY and plan.layout.dtype is int64)
        if keeps_places and (windows := self.windows_of(args[0])):
            self._maxima[id(result)] = windows, result
        is_first_varying = args and inner[0] is not args[0] and id(inner[0]) not in self._origins  # a short cut
        if not is_first_varying and (origin := self._origin_of_result(plan, args)) is not Origin.VARYING:
            self._origins[id(result)] = origin
        return out

    def _origin_of_result(self, plan: Plan, args: Values) -> Origin:
        if plan.primitive is RANDOM:
            return Origin.VARYING
        compares_floats = isinstance(plan.primitive, Comparison) and any(map(_holds_floats, plan.operands))
        own = Origin.INCIDENTAL if compares_floats else Origin.FIXED
        return max([own, *(self.origin(arg) for arg in args if isinstance(arg, Tensor))])

    def wrap(self, inner: Tensor, layout: Layout) -> Tensor:
        self._origins.pop(id(inner), None)  # that of a value which has died
        return Level.wrap(self, inner, layout)


def _holds_floats(operand: Any) -> bool:
    return type(operand) is Layout and operand.dtype.has_gradients


class Step(NamedTuple):
    """All that the pattern of a step depends on, apart from `facts`. It holds no tensor.

    The inputs and then the steps are numbered from 0. `sources` has such a number for each operand that depends on an
    input, and None for the others.
    """

    primitive: Any  # or for the nodes of a user's Function, which has new primitives in each call, their class
    params: Any
    operands: Values
    layout: Layout
    sources: tuple[int | None, ...]


_new_step = partial(tuple.__new__, Step)  # in half the time of the constructor


class Structure(NamedTuple):
    """Two runs with equal structures and facts have one pattern."""

    inputs: list[Layout]
    outputs: list[Layout]
    results: list[int | None]  # the source of each output
    steps: list[Step]


class Recording(Tape):
    """The writes of the function to tensors from outside go to `defer`, since the passes still need the old values."""

    level: RecordingLevel

    def __init__(
        self, op: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool, arguments: Any, defer: Defer
    ) -> None:
        self.level = RecordingLevel(op, pytree.leaves(arguments))
        self.primals = primals
        sources = tensor_leaves(op, "differentiated inputs", primals, floats=True)
        if not sources:
            raise RuntimeError(f"{op}: the differentiated inputs hold no tensor")
        inputs = [self.level.enter(current(x)) for x in sources]
        self.inputs = [x._node for x in inputs]
        layouts = [x._layout for x in inputs]
        with switched(grad_enabled=True):
            results = run_at(self.level, func, pytree.rebuild(primals, inputs), {}, defer)
        self.output, self.aux = split_aux(op, results, has_aux)  # both still wrapped
        outputs = tensor_leaves(op, "the function's results", self.output)
        if not outputs:
            raise RuntimeError(f"{op}: the function's results hold no tensor")
        self.outputs = [y._node for y in outputs]

        self.nodes: list[Node] = []  # one for each step
        self.has_outer_history = any(node.edges for node in self.inputs)  # the entries may have a gradient
        self.structure = self._traced(layouts, [y._layout for y in outputs])

    def _traced(self, inputs: list[Layout], outputs: list[Layout]) -> Structure:
        numbers: dict[Node | None, int] = {node: number for number, node in enumerate(self.inputs)}
        steps = []
        for node in nodes_between(self.inputs, self.outputs):
            sources = tuple(map(numbers.get, node.edges))
            constants = sources.count(None)
            if constants > node.edges.count(None):
                self.has_outer_history = True
            if constants == len(sources):
                continue
            numbers[node] = len(numbers)
            self.nodes.append(node)
            plan: Any = node.plan
            if plan.operands:
                steps.append(_new_step((plan.primitive, plan.params, plan.operands, node.layout, sources)))
            else:
                kind = RuleCall if isinstance(plan.primitive, RuleCall) else type(plan.primitive)
                steps.append(Step(kind, None, (), node.layout, sources))
        return Structure(inputs, outputs, list(map(numbers.get, self.outputs)), steps)

    def gradients(self, seeds: Values) -> list[Tensor]:
        """One pass in reverse mode. As in forward mode, hooks do not run: no pattern could show what they do."""
        for node in (*self.inputs, *self.nodes):
            node.hooks = None
        return pytree.leaves(self.pull_back(seeds, True, state.grad_enabled))


def nodes_between(inputs: Sequence[Node], outputs: Sequence[Node | None]) -> list[Node]:
    """Those that lead to the outputs and are newer than the inputs, from the oldest to the newest."""
    start = inputs[-1].time
    found = [node for node in set(outputs) if node is not None and node.time > start]
    seen = set(found)
    for node in found:
        for edge in node.edges:
            if edge is not None and edge.time > start and edge not in seen:
                seen.add(edge)
                found.append(edge)
    return sorted(found, key=_time_of)


def last_uses(steps: Sequence[Step], kept: Iterable[int | None]) -> list[list[int]]:
    """For each step, the sources that no later one reads, apart from those to be kept."""
    readers = {source: place for place, step in enumerate(steps) for source in step.sources if source is not None}
    finished: list[list[int]] = [[] for _ in steps]
    for source in readers.keys() - kept:
        finished[readers[source]].append(source)
    return finished
