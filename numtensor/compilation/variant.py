"""One trace, made ready to replay: its kernels, and what a call leaves behind in Python."""

from __future__ import annotations

import enum
import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.autograd.custom import Tensors, attach, note_sources
from numtensor.base import pytree
from numtensor.base.layout import Layout, Size
from numtensor.compilation.executable import Executable
from numtensor.compilation.folding import compute, fold_constants
from numtensor.compilation.history import CompiledCall, is_spent, nodes_behind, spent_node
from numtensor.compilation.program import Buffer, Lowering, Ref
from numtensor.compilation.reads.purity import is_atom
from numtensor.compilation.simplify import Simplifier, without_dead_ops
from numtensor.compilation.tracing import CallTracer
from numtensor.core.dispatch import current
from numtensor.core.observers import observing
from numtensor.core.sharing import Parts
from numtensor.core.state import switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor, handle
from numtensor.core.versions import new_version
from numtensor.history.engine import leading_to, run_backward
from numtensor.history.leaves import set_leaf
from numtensor.history.masks.masked import cleaned, mask_of, tensor_of
from numtensor.history.repointing import set_data
from numtensor.primitives.views import clone, full
from numtensor.transforms.steps import TracedTensor


class Untraceable(Exception):
    """The call must run eagerly, for this reason."""


class Variant:
    """`leaving` are the tensors that a call hands out: its results, new `.grad`s, and new `.data`."""

    def __init__(self, tracer: CallTracer, results: Any, fuses_sums: bool) -> None:
        self._collect(tracer, results)
        self.steps = list(tracer.steps)
        followed = tracer.watcher.calls_followed
        self._trace_backward(tracer)
        self.backward_reads_state = tracer.watcher.calls_followed > followed
        tracer.check_state()
        self._compile(tracer, fuses_sums)
        self._note_conditions(tracer)

    def _collect(self, tracer: CallTracer, results: Any) -> None:
        for leaf in pytree.leaves(results):
            if not (isinstance(leaf, (Tensor, Size, enum.Enum)) or is_atom(leaf)):
                raise Untraceable(f"it returns a {type(leaf).__name__}; return tensors in tuples, lists or dicts")
        self.results = pytree.tree_map(lambda y: tracer.kept(current(y)) if isinstance(y, Tensor) else y, results)
        made = [y for y in pytree.leaves(results) if isinstance(y, Tensor) and not tracer.is_outside(y)]
        owners = [*tracer.grads_set, *(y for y in made if y._grad is not None)]
        self.grads = [(tracer.kept(owner), tracer.kept(owner._grad)) for owner in owners]
        if any(owner._grad is not None and owner._grad._node is not None for owner in owners):
            raise Untraceable("it leaves a .grad that has a history; use autograd.grad with create_graph")
        handed = [*pytree.leaves(self.results), *(grad for _, grad in self.grads)]
        self.leaving = [
            each for each in dict.fromkeys(x for x in handed if isinstance(x, TracedTensor)) if each not in tracer.nodes
        ]
        self.new_data = list(map(tracer.refer, tracer.data_set))
        nodes = {name: tracer.tensors[name]._node for name in self.leaving}
        self.leaves = [(tracer.refer(x), x._node is not None) for x in tracer.leaves_set]
        self.leaves += [(name, True) for name, node in nodes.items() if node and not node.plan]
        behind = {name: nodes_behind(node, tracer.start) for name, node in nodes.items() if node and node.plan}
        self.spent = [name for name in behind if any(is_spent(x) for x in behind[name] if x.time > tracer.start)]
        self.differentiable = [name for name in behind if name not in self.spent]
        reached = set().union(*(behind[name] for name in self.differentiable))
        if any(node.hooks or (node.plan and node.tensor) for node in reached):
            raise Untraceable("a result's history has a hook or retain_grad")
        if any(nodes[name] in reached for name in nodes if name not in behind):
            raise Untraceable("it returns a leaf that it made, with results that depend on that leaf")
        if reached and (self.grads or tracer.grads_read or self.new_data):
            raise Untraceable("it uses .grad or sets .data, and returns a result with a history; detach() that")
        self._join_views(tracer)
        self._note_bases(tracer)
        joined = {name: tracer.tensors[name]._node for name in self.differentiable}
        self.sources = {}
        for name, node in joined.items() if len(joined) > 1 else ():
            earlier = behind.get(name) or nodes_behind(node, tracer.start)  # type: ignore[arg-type]
            self.sources[name] = [other for other in joined if other is not name and joined[other] in earlier]

    def _join_views(self, tracer: CallTracer) -> None:
        """Results with one base take their history from it, so that a write to one reaches the others'."""
        views = {name: tracer.tensors[name]._base for name in self.differentiable}
        bases = {name: name if base is None else tracer.kept(base) for name, base in views.items()}
        bases = {name: name if base in tracer.captured else base for name, base in bases.items()}
        counts = Counter(bases.values())
        self.views = {name: base for name, base in bases.items() if base is not name and counts[base] > 1}
        self.differentiable = list(dict.fromkeys(self.views.get(name, name) for name in self.differentiable))
        self.leaving = list(dict.fromkeys([*self.leaving, *self.differentiable]))

    def _note_bases(self, tracer: CallTracer) -> None:
        """A view without a history, or one that was made a leaf, must hear of a later write to its base."""
        self.bases: dict[TracedTensor, TracedTensor] = {}
        self.leaf_views = [name for name, _ in self.leaves if name in self.leaving and name in tracer.bases]
        for name in self.leaving:
            base, node = tracer.bases.get(name), tracer.tensors[name]._node
            if base in self.leaving and (node is None or name in self.leaf_views):
                if tracer.tensors[base]._node is None:
                    self.bases[name] = base
                elif name in self.leaf_views:
                    raise Untraceable("it returns a view that it made a leaf, with a base that has a history")

    def _trace_backward(self, tracer: CallTracer) -> None:
        """Runs a backward pass from stand-in gradients, which changes nothing that the caller can see."""
        self.seeds: list[TracedTensor] = []
        self.gradients: dict[int, TracedTensor] = {}  # by an input's place; the mask of one, by ~place
        self.inputs = [name for name, x in tracer.captured.items() if name in tracer.nodes]
        targets: dict[Any, int] = {tracer.tensors[name]._node: place for place, name in enumerate(self.inputs)}
        targets.pop(None, None)
        if not (self.differentiable and targets):
            self.spent, self.differentiable = [*self.spent, *self.differentiable, *self.views], []
            return
        roots: list[Any] = []
        for name in self.differentiable:
            result = tracer.tensors[name]
            roots.append((result._node, full(result._layout.dense(), 0)))
            self.seeds.append(tracer.define(roots[-1][1], f"g{len(self.seeds)}"))
        draws, ran_backward = len(tracer.draws), tracer.ran_backward
        options: Any = {"horizon": tracer.start, "keeps_masks": True}
        with observing(tracer), switched(grad_enabled=False):
            found = tracer.watcher.rehearse(functools.partial(run_backward, roots, targets, True, False, **options))
            if tracer.watcher.reason is not None:
                raise Untraceable(f"in the backward pass of its results {tracer.watcher.reason}")
            for node, grad in found.items():
                self.gradients[targets[node]] = tracer.refer(clone(cleaned(grad)))
                if (mask := tensor_of(mask_of(grad))) is not None:
                    self.gradients[~targets[node]] = tracer.refer(clone(mask))
        tracer.ran_backward = ran_backward
        if next(tracer.snapshot.changes(), None):
            raise Untraceable("the backward pass of its results changes Python's state")
        if len(tracer.draws) > draws:
            raise Untraceable("the backward pass of its results draws random numbers")

    def _compile(self, tracer: CallTracer, fuses_sums: bool) -> None:
        self.inputs = [name for name in tracer.captured if name in tracer.nodes]
        rates = [name for name, x in tracer.captured.items() if id(x) in tracer.numbers_by_id]
        self.outside = [tracer.tensors[name] for name in self.inputs]
        self.numbers = [tracer.numbers_by_id[id(tracer.tensors[name])] for name in rates]
        self.rate_layouts, self.inputs = [name.layout for name in rates], self.inputs + rates
        self.constants = {name: x for name, x in tracer.captured.items() if name not in self.inputs}

        lowering = Lowering(list(tracer.draws))
        inputs = [lowering.new(name, is_input=True).buffer for name in self.inputs]
        alias_groups: dict[int, Buffer] = {}
        for name, buffer in zip(self.inputs, inputs):
            buffer.alias_group = alias_groups.setdefault(_place(tracer, name)[0], buffer)
        for name, value in self.constants.items():
            constant = lowering.new(name).buffer
            constant.is_constant, constant.value = True, value
        seeds = [lowering.new(name, is_input=True).buffer for name in self.seeds]
        forward = lowering.lower(self.steps)
        handed = {name: lowering.refs[name] for name in (*self.leaving, *self.new_data)}
        backward = lowering.lower(tracer.steps[len(self.steps) :])
        gradients = {place: lowering.refs[name] for place, name in self.gradients.items()}
        for ref in (*handed.values(), *gradients.values()):
            ref.buffer.escapes = True
        for ref in (ref for op in backward for ref in op.reads):
            ref.buffer.is_saved = True
        if any(lowering.refs[name].buffer.escapes or lowering.refs[name].buffer.is_written for name in self.constants):
            raise Untraceable("it returns or writes to memory that it took from NumPy; copy it with numtensor.tensor")
        self.written = [place for place, buffer in enumerate(inputs) if buffer.alias_group.is_written]
        self.alias_groups = [inputs.index(buffer.alias_group) for buffer in inputs]
        if self.differentiable and (
            any(handed[name].buffer.is_input for name in self.differentiable)
            or any(self.alias_groups.count(self.alias_groups[place]) > 1 for place in self.written)
            or any(place in self.gradients for place in self.written)
        ):
            raise Untraceable("a result with a history is a view of an input, or depends on an input that it changes")

        simplifier = Simplifier(compute)
        forward, backward = simplifier.simplified(forward), simplifier.simplified(backward)
        handed = {name: simplifier.final(ref) for name, ref in handed.items()}
        gradients = {place: simplifier.final(ref) for place, ref in gradients.items()}
        needed = {ref.buffer for ref in gradients.values()}
        fold_constants(without_dead_ops(forward + backward, needed | {ref.buffer for ref in handed.values()}))
        forward, backward = ([op for op in ops if not op.out.buffer.is_constant] for ops in (forward, backward))
        backward = without_dead_ops(backward, needed)
        made = dict.fromkeys(ref.buffer for ref in handed.values() if not ref.buffer.is_input)
        made |= dict.fromkeys(op.out.buffer for op in forward if op.out.buffer in needed)
        forward = without_dead_ops(forward, set(made))
        devices = {ref.layout.device for op in (*forward, *backward) for ref in (op.out, *op.reads)} or {"cpu"}
        if len(devices) > 1:
            raise Untraceable("it moves tensors between devices, maybe a 0-d one from the CPU; move them outside")

        (device,) = devices
        self.forward = Executable(forward, inputs, list(made), device, fuses_sums)
        at_hand = [*inputs, *made]
        self.handed = [
            (name, _placed(ref, at_hand), tracer.tensors[name]._base is not None or name in self.leaf_views)
            for name, ref in handed.items()
        ]
        self.output_places = range(len(inputs), len(inputs) + len(self.differentiable))
        skipped, kept = len(self.differentiable), [buffer for buffer in at_hand if buffer in needed]
        self.read_by_backward = [at_hand.index(buffer) + skipped * (not buffer.is_input) for buffer in kept]
        self.earlier = {place: at for at, place in enumerate(self.written, len(at_hand) + skipped)}
        self.saved_places = {*self.read_by_backward, *self.earlier.values()}
        self.saved_parts = _parts_read(inputs, [*(ref for op in backward for ref in op.reads), *gradients.values()])
        results = list(dict.fromkeys(ref.buffer for ref in gradients.values()))
        self._gradient_places = {place: _placed(ref, results) for place, ref in gradients.items()}
        self._build_backward = functools.partial(Executable, backward, [*kept, *seeds], results, device, fuses_sums)

    @functools.cached_property
    def backward(self) -> Executable:
        return self._build_backward()

    def _note_conditions(self, tracer: CallTracer) -> None:
        self.draws, self.may_catch = list(tracer.draws.values()), tracer.may_catch
        starts = {each._stream: position for each, (_, _, position) in tracer.generators.items()}
        self.advances = {stream: stream.position - starts[stream] for stream, _ in self.draws}
        histories = [tracer.snapshot.seen[id(x)].links["history_of($)"].value for x in self.outside]
        if 3 in histories and tracer.ran_backward:
            raise Untraceable("a tensor from outside has a hook or retain_grad")
        self.results_from_outside = [place for place, kind in enumerate(histories) if kind == 2 and tracer.ran_backward]
        self.minds_aliases = bool(self.written or self.grads or self.leaves or self.new_data or any(histories))
        self.aliasing = self._aliasing([_place(tracer, name) for name in self.inputs[: len(self.outside)]])

    def _aliasing(self, places: Sequence[tuple[int, int, int]]) -> Any:
        """Of (storage, address, tensor), by their ids."""
        if len({storage for storage, _, _ in places}) == len(places):
            return None
        first: dict[int, int] = {}
        return [
            (at := first.setdefault(storage, place), place in self.written and address - places[at][1],
             first.setdefault(tensor, place))
            for place, (storage, address, tensor) in enumerate(places)
        ]  # fmt: skip

    def fits(self, tensors: list[Tensor]) -> bool:
        """Whether the inputs share memory and history as those of the trace did."""
        may_differ = self.minds_aliases and (self.aliasing or len({id(x._storage) for x in tensors}) < len(tensors))
        if may_differ and self._aliasing([(id(x._storage), x._address, id(x)) for x in tensors]) != self.aliasing:
            return False
        for place in self.results_from_outside:
            node: Any = tensors[place]._node
            if node in leading_to([node], {x._node for x in tensors if x._node and x._node is not node}):
                return False
        return True

    def __call__(
        self, tensors: list[Tensor], numbers: list[float], is_unchanged: Callable[[], bool] | None = None
    ) -> Any:
        inputs = tensors + list(map(full, self.rate_layouts, numbers))
        starts = {stream: stream.advance(count) for stream, count in self.advances.items()}
        late = [word for stream, offset in self.draws for word in (starts[stream][0], starts[stream][1] + offset)]
        earlier = [clone(inputs[place].detach()) for place in self.written] if self.differentiable else []
        try:
            made = self.forward(inputs, late)
        finally:
            for place in self.written:
                inputs[place]._storage.version = new_version("a compiled call")
        at_hand, values = inputs + made, dict(zip(self.inputs, inputs))
        handed = [(name, _at(where, at_hand, is_view)) for name, where, is_view in self.handed]
        for name, value in handed:  # only now, since new `.data` moves an input
            if name in self.new_data:
                set_data(values[name], value)
            else:
                values[name] = value
        for name, base in self.bases.items():
            values[name]._base = values[base]
        for name, wanted in self.leaves:
            set_leaf(values[name], wanted)
        for owner, grad in self.grads:
            values[owner]._grad = grad and values[grad]
        for name in self.spent:
            values[name]._base, values[name]._node = None, spent_node(values[name])
        if self.differentiable:
            rule = CompiledCall(self, list(starts.items()), is_unchanged)
            results = [values[name] for name in self.differentiable]
            with switched(grad_enabled=True):
                values.update(zip(self.differentiable, attach(rule, *inputs, *results, *made, *earlier)))
            for name, sources in self.sources.items():
                if sources and values[name]._node is not None:
                    note_sources(values[name], [values[source] for source in sources])
            for name, base in self.views.items():
                view = values[name]
                view._base, view._base_node, view._synced_at = values[base], None, -1
                current(view)
        return pytree.tree_map(lambda leaf: values[leaf] if type(leaf) is TracedTensor else leaf, self.results)

    def pull_back(self, kept: list[Tensor], seeds: list[Tensor]) -> Tensors:
        made = self.backward(kept + seeds)
        return {input: _at(place, made, False) for input, place in self._gradient_places.items()}

    def __str__(self) -> str:
        lines = [f"# inputs: {', '.join(f'{name}: {name.layout}' for name in self.inputs)}", str(self.forward)]
        return "\n".join(lines + (["# backward", str(self.backward)] if self.differentiable else []))


def _parts_read(inputs: list[Buffer], reads: list[Ref]) -> dict[int, Parts]:
    """By place, what is read of the inputs that are not read whole."""
    found: dict[Buffer, list[tuple[int, Layout]]] = {}
    for ref in dict.fromkeys(reads):
        found.setdefault(ref.buffer, []).append((ref.offset, ref.layout))
    return {
        place: parts
        for place, buffer in enumerate(inputs)
        if (parts := found.get(buffer)) and not any(_is_all_of(buffer.layout, layout) for _, layout in parts)
    }


def _is_all_of(whole: Layout, part: Layout) -> bool:
    distinct = math.prod(size for size, stride in zip(part.shape, part.strides) if stride)
    return part is whole or (distinct >= whole.numel and part.span >= whole.span)


def _place(tracer: CallTracer, name: TracedTensor) -> tuple[int, int, int]:
    """Where an input lay on entry: the id of its storage, its address, and its own id."""
    x = tracer.tensors[name]
    return tracer.snapshot.places.get(id(x), (id(x._storage), x._address, id(x)))


def _placed(ref: Ref, buffers: list[Buffer]) -> tuple[int, Any, int]:
    return buffers.index(ref.buffer), ref.layout, ref.offset


def _at(place: tuple[int, Any, int], tensors: list[Tensor], is_view: bool) -> Tensor:
    index, layout, offset = place
    base = tensors[index]
    result = handle(layout, base._storage, base._address + offset)
    if is_view:
        result._base = base if base._base is None else base._base
        result._base_node = None if result._base._node is None else TAKEN_UNDER_NO_GRAD
    return result
