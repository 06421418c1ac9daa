"""The body of a loop's backward pass: it runs one step again from that step's carries, and pulls gradients through it.

So a loop saves only its carries. The backward pass is itself a loop, from the last step to the first, with

- as carries: the gradients of the carries, the masks of some of those, and the totals of the constants' gradients;
- as sequences: the gradients of the outputs and their masks, the carries of each step, and the loop's own sequences;
- as outputs: the gradients of the sequences' rows.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from numtensor.autograd.custom import Tensors
from numtensor.base.layout import Layout
from numtensor.control.bodies import Body
from numtensor.control.fallback import Unstageable
from numtensor.control.levels import Gradients
from numtensor.control.loops import Loop, packed
from numtensor.control.masking import carried_mask
from numtensor.control.staging import stage
from numtensor.core.dispatch import current
from numtensor.core.state import state, switched
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.engine import run_backward
from numtensor.history.masks.masked import Masked, as_tensor, known, mask_of, masked, tensor_of
from numtensor.history.masks.tensors import with_rank
from numtensor.primitives.views import expand, zeros
from numtensor.transforms.reverse import GradLevel
from numtensor.transforms.running import run_at


def _layouts(tensors: Tensors) -> dict[int, Layout]:
    return {place: packed(x._layout) for place, x in tensors.items()}


def _row_layouts(tensors: Tensors) -> dict[int, Layout]:
    return {place: x._layout.resized(x._layout.shape[1:]) for place, x in tensors.items()}


class BackwardStep:
    """For the gradients `seeds` of some results of a loop, and the operands that want theirs. All are by place."""

    def __init__(self, loop: Loop, seeds: Gradients, wanted: Collection[int], repeats: bool = True) -> None:
        if loop.has_users_rules() and not any(observer.traces for observer in state.observers):
            raise Unstageable("nothing checks that the backward rules in it are pure")
        self._loop = loop
        self._wanted = wanted
        self._tracked = sorted(loop.dependent_inputs(wanted))
        self._create_graph = state.grad_enabled
        self._repeats = repeats
        layouts = loop.input_layouts()

        self._grads: Tensors = {}  # the first values of the new loop's carries, in three groups
        self._masks: Tensors = {}
        self._totals: Tensors = {}
        self._output_grads: Tensors = {}
        self._output_masks: Tensors = {}
        for place, seed in seeds.items():
            self._add_seed(place, seed)
        self._seeded = set(seeds)
        self._found: list[int] = []  # the inputs to which a step gives a gradient

        while True:
            groups = [_layouts(each) for each in (self._grads, self._masks, self._totals)]
            groups += [_row_layouts(each) for each in (self._output_grads, self._output_masks)]
            body, self.captured = stage(loop.op, self._run, *groups, layouts)
            new = [place for place in self._found if place not in self._grads and place not in self._totals]
            new = [place for place in new if not loop.carries <= place < loop.first_constant]
            if not new:
                break
            for place in new:
                (self._grads if place < loop.carries else self._totals)[place] = zeros(layouts[place])
                if place < loop.carries and repeats:
                    self._masks[place] = carried_mask(None, loop.mask_like(layouts[place]))
        self.body: Body = body.pruned(keeps_checks=False)

    def _add_seed(self, place: int, seed: Any) -> None:
        grad = as_tensor(seed)
        mask = tensor_of(mask_of(seed))
        is_carry = place < self._loop.carries
        (self._grads if is_carry else self._output_grads)[place] = grad
        if mask is not None and is_carry:
            self._masks[place] = mask
        elif mask is not None:
            mask = with_rank(mask, grad._layout.ndim)
            self._output_masks[place] = expand(mask, (grad._layout.shape[0], *mask._layout.shape[1:]))

    def _run(
        self, grads: Tensors, masks: Tensors, totals: Tensors, output_grads: Tensors, output_masks: Tensors,
        inputs: list[Tensor],
    ) -> list[list[Tensor]]:  # fmt: skip
        all_masks = masks | output_masks
        seeds = {
            place: masked(g, known(all_masks.get(place)), True)
            for place, g in (grads | output_grads).items()
            if self._repeats or place in self._seeded
        }
        found = self._pulled_back(inputs, seeds)
        self._found = sorted(found)
        return [
            [as_tensor(found[place]) if place in found else zeros(g._layout) for place, g in grads.items()],
            [carried_mask(found.get(place), mask._layout) for place, mask in masks.items()],
            [total + as_tensor(found[place]) for place, total in totals.items()],
            [as_tensor(found[place]) for place in self._rows()],
        ]

    def _pulled_back(self, inputs: list[Tensor], seeds: Gradients) -> Gradients:
        """As `Tape` does, but an input that gets no gradient is left out."""
        level = GradLevel(self._loop.op)
        earlier_step = Node(None, (), inputs[0]._layout)
        places: dict[Any, int] = {}
        for place in self._tracked:
            inputs[place] = level.enter(inputs[place])
            node: Any = inputs[place]._node
            places[node] = place
            if place in self._masks:
                node.edges = (earlier_step,)  # the engine drops the mask of a gradient that goes no further
        nodes = [y._node for y in run_at(level, self._loop.body, inputs, {})]
        roots: list[Any] = [(nodes[place], seed) for place, seed in seeds.items() if nodes[place] is not None]
        with switched(levels_in_backward=(*state.levels_in_backward, level)):
            found = run_backward(roots, places, False, self._create_graph, keeps_masks=True)
            return {places[node]: g if type(g) is Masked else current(g) for node, g in found.items()}

    def _rows(self) -> list[int]:
        return [place for place in self._found if self._loop.carries <= place < self._loop.first_constant]

    def carries(self) -> list[Tensor]:
        """The first carries of the backward loop."""
        return [*self._grads.values(), *self._masks.values(), *self._totals.values()]

    def sequences(self) -> list[Tensor]:
        """Those of its sequences that come before the inputs of the forward body."""
        return [*self._output_grads.values(), *self._output_masks.values()]

    def seed_places(self) -> dict[int, int]:
        """For each carry that has a seed, the place of that among `carries`."""
        return {place: index for index, place in enumerate(self._grads) if place in self._seeded}

    def result_places(self) -> dict[int, int]:
        """For each wanted operand that gets a gradient, the place of that among the backward loop's results."""
        owners: Sequence[int | None] = [*self._grads, *[None] * len(self._masks), *self._totals, *self._rows()]
        return {place: index for index, place in enumerate(owners) if place is not None and place in self._wanted}

    def gradients(self, results: Sequence[Tensor]) -> Tensors:
        return {place: results[index] for place, index in self.result_places().items()}
