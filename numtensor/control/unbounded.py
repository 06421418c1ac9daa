"""The construct of `while_loop`, and that of its backward pass.

No tensor can hold the carries of all steps, since their number is unknown. So the backward pass is a construct that
runs the loop again, keeps the carries on a stack of its own, and then goes back through them. Its derivatives need no
new kind of construct. It computes `J(x)' g` for the loop's Jacobian, and second derivatives are symmetric, so

    <v, J(x)' g> = <J(x) v, g>

has as its gradient by x the backward pass of the loop that carries the tangents `v` too, and by g that loop's tangents.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from numtensor.autograd.conditions import Condition, either, narrowed
from numtensor.autograd.custom import Tensors
from numtensor.base.layout import Layout
from numtensor.compilation.assembling import Assembler, Slot
from numtensor.control.backward import BackwardStep
from numtensor.control.bodies import Body
from numtensor.control.eager import run_while
from numtensor.control.emitting import LoopStep, Stack
from numtensor.control.fallback import Unstageable
from numtensor.control.levels import Gradients, Transformable, pulled_back_through, pushed_forward_through
from numtensor.control.loops import Loop, packed
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import as_tensor
from numtensor.kernels.planning.routines import JumpUnless, Label
from numtensor.primitives.views import expand
from numtensor.transforms.forward import RecordedTangentLevel, TangentLevel
from numtensor.transforms.reverse import Tape
from numtensor.transforms.vmap import vmap


class While(Loop):
    """Steps for as long as the first carry holds."""

    is_conditional = True

    def __repr__(self) -> str:
        return f"while{self.body}"

    def in_python(self, operands: Sequence[Tensor]) -> list[Tensor]:
        constants = operands[self.carries :]
        return run_while(lambda *carries: self.body(*carries, *constants), operands[: self.carries])

    def pulled_back(
        self, operands: Sequence[Tensor], history: Tensors, seeds: Gradients, wanted: Collection[int]
    ) -> Tensors:
        step = BackwardStep(self, {place: as_tensor(seed) for place, seed in seeds.items()}, wanted)
        if not step.result_places():
            return {}
        carries = step.carries()
        # The first run has made the checks. So a repeated one is dropped if only its backward pass is needed.
        loop = replace(self, may_raise=False)
        backward = WhileBackward(self.op, loop, step.body, len(carries), step.seed_places(), step.result_places())
        return dict(zip(backward.gradients, backward([*carries, *operands, *step.captured])))

    def emit(self, assembler: Assembler, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        step = LoopStep(assembler, self.body, operands[: self.carries], (), operands[self.carries :])
        top, done = Label(), Label()
        assembler.add(top, JumpUnless(step.carries[0].address, done))
        step.emit()
        assembler.jump(top)
        assembler.add(done)
        assembler.copy(results, step.carries)


@dataclass(eq=False, repr=False)
class WhileBackward(Transformable):
    """Its operands are the inputs of `step`: the backward loop's carries, the loop's operands, and more constants."""

    op: str
    loop: While
    step: Body
    carries: int  # of the backward loop
    seeds: dict[int, int]  # for a result of the loop, the operand that is its gradient
    gradients: dict[int, int]  # one for each result: for an operand of the loop, the carry that ends as its gradient

    may_raise = False

    def __repr__(self) -> str:
        return f"backward of {self.loop} by {self.step}"

    @property
    def layouts(self) -> list[Layout]:
        return [packed(self.step.inputs[place].layout) for place in self.gradients.values()]

    def has_users_rules(self) -> bool:
        return self.loop.has_users_rules()

    def dependent_results(self, places: Collection[int]) -> set[int]:
        return set(range(len(self.gradients)))

    @property
    def branches(self) -> bool:
        return True

    def reaches(
        self, operands: Sequence[Tensor], seeds: Mapping[int, Condition], wanted: Collection[int]
    ) -> dict[int, Condition]:
        """It depends on the loop's operands only if that takes a step, and on those that its seeded results do."""
        any_seed = either(*seeds.values())
        found = dict.fromkeys(wanted, any_seed)
        if own := self._of_loop({place: operands[place] for place in wanted}):
            given = self._split(operands)[0]
            reached = self.loop.reaches(given, dict.fromkeys(self.seeds, narrowed(any_seed, given[0])), own)
            found |= {self.carries + place: condition for place, condition in reached.items()}
        return found

    def _of_loop(self, values: dict[int, Tensor]) -> Tensors:
        """Those that belong to the loop's operands, by their places there."""
        own = range(self.carries, self.carries + len(self.loop.body.inputs))
        return {place - self.carries: x for place, x in values.items() if place in own}

    def _split(self, operands: Sequence[Tensor]) -> tuple[list[Tensor], Tensors]:
        """The loop's operands, and the seeds."""
        given = list(self._of_loop(dict(enumerate(operands))).values())
        return given, {result: operands[place] for result, place in self.seeds.items()}

    def in_python(self, operands: Sequence[Tensor]) -> list[Tensor]:
        return list(pulled_back_through(self.op, self.loop.in_python, *self._split(operands), self.gradients).values())

    def batched(self, operands: Sequence[Tensor], mapped: Collection[int], size: int) -> list[Tensor]:
        """Each sample has gradients of its own, so it gets its own view of an operand that wants one."""
        own = {*mapped, *self.seeds.values(), *(self.carries + place for place in self.gradients)}
        operands = [
            expand(x, (size, *x._layout.shape)) if place in own and place not in mapped else x
            for place, x in enumerate(operands)
        ]
        given, seeds = self._split(operands)
        dims = [0 if self.carries + place in own else None for place in range(len(given))]
        loop = vmap(self.loop, (dims,))
        return list(pulled_back_through(self.op, loop, given, seeds, self.gradients).values())

    def _tape_with_tangents(
        self, kind: type[TangentLevel], given: Sequence[Tensor], tangents: Tensors, tracked: Collection[int]
    ) -> Tape:
        """Of the loop with tangents. Its output is the seeded results, and their tangents."""
        if self.has_users_rules():  # such a rule need not be a true derivative, and so need not be symmetric
            raise Unstageable("it has a Function, and is differentiated twice")

        def with_tangents(values: Tensors) -> tuple[Tensors, Tensors]:
            operands = [values.get(place, x) for place, x in enumerate(given)]
            return pushed_forward_through(kind("jvp"), self.loop, operands, tangents, self.seeds)

        return Tape(self.op, with_tangents, ({place: given[place] for place in tracked},), False)

    def pushed_forward(
        self, kind: type[TangentLevel], operands: Sequence[Tensor], tangents: Tensors
    ) -> tuple[list[Tensor], Tensors]:
        given, seeds = self._split(operands)
        tape = self._tape_with_tangents(kind, given, self._of_loop(tangents), self.gradients)
        cotangents = [*map(tangents.get, self.seeds.values()), *seeds.values()]
        return self(operands), dict(enumerate(_pulled_back(tape, cotangents).values()))

    def pulled_back(
        self, operands: Sequence[Tensor], history: Tensors, seeds: Gradients, wanted: Collection[int]
    ) -> Tensors:
        given, loop_seeds = self._split(operands)
        directions = {place: as_tensor(seeds[index]) for index, place in enumerate(self.gradients) if index in seeds}
        tracked = self._of_loop({place: operands[place] for place in wanted})
        tape = self._tape_with_tangents(RecordedTangentLevel, given, directions, tracked)
        found = _pulled_back(tape, [*[None] * len(loop_seeds), *loop_seeds.values()])
        by_seeds = {place: tape.output[1][result] for result, place in self.seeds.items() if place in wanted}
        return by_seeds | {self.carries + place: grad for place, grad in found.items()}

    def emit(self, assembler: Assembler, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        first_constant = self.carries + self.loop.carries
        loop_constants = operands[first_constant : self.carries + len(self.loop.body.inputs)]
        forward = LoopStep(assembler, self.loop.body, operands[self.carries : first_constant], (), loop_constants)
        read = self.step.inputs_read()
        kept = [place for place in range(self.loop.carries) if self.carries + place in read]
        stack = Stack(assembler, [forward.carries[place].layout for place in kept])
        top, turn = Label(), Label()
        assembler.add(top, JumpUnless(forward.carries[0].address, turn))
        stack.push([forward.carries[place] for place in kept])
        forward.emit()
        assembler.jump(top)

        assembler.add(turn)
        history = dict(enumerate(forward.carries)) | dict(zip(kept, stack.top))
        backward = LoopStep(
            assembler, self.step, operands[: self.carries], list(history.values()), operands[first_constant:]
        )
        back, done = Label(), Label()
        assembler.add(back)
        stack.pop_or_jump(done)
        backward.emit()
        assembler.jump(back)
        assembler.add(done)
        assembler.copy(results, [backward.carries[place] for place in self.gradients.values()])


def _pulled_back(tape: Tape, cotangents: Sequence[Tensor | None]) -> Tensors:
    """For one or None for each of its outputs."""
    tape.outputs = [node for node, g in zip(tape.outputs, cotangents) if g is not None]
    return tape.pull_back([g for g in cotangents if g is not None], False, state.grad_enabled)[0]
