"""Random numbers, and the streams that they come from."""

from __future__ import annotations

import operator
import threading
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from numtensor.base import system
from numtensor.base.interrupts import AtomicBlock, set_attribute, temporarily
from numtensor.base.layout import Layout
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.cpu.runtime.program import wrapping
from numtensor.primitives.views import narrow, zeros

PLACE = "place"  # as a distribution: it draws nothing, and gives the stream's key and position as two int64s
_latest = threading.local()  # its `place` is where this thread's last draw began


class Stream:
    """A key, and how many numbers were drawn under it."""

    __slots__ = ("key", "position")
    _lock = threading.Lock()

    def __init__(self, seed: int) -> None:
        self.restart(seed)

    def restart(self, seed: int, position: int = 0) -> None:
        with self._lock:
            self.key = (operator.index(seed) + 2**63) % 2**64 - 2**63
            self.position = position

    def place(self) -> tuple[int, int]:
        return self.key, self.position

    def advance(self, count: int) -> tuple[int, int]:
        with self._lock:
            self.position += count
            return self.key, self.position - count

    def move_on_to(self, position: int) -> None:
        with self._lock:
            self.position = max(self.position, position)

    def __repr__(self) -> str:
        return "stream"


def replaying(*places: tuple[Stream, tuple[int, int]]) -> AtomicBlock:
    """A block in which each stream draws the numbers from its place again, and after which it is where it was."""
    changes = []
    for stream, (key, position) in places:
        changes += [set_attribute(stream, "key", key), set_attribute(stream, "position", position)]
    return temporarily(*changes)


system.after_fork_in_child(lambda: setattr(Stream, "_lock", threading.Lock()))


class Draw(NamedTuple):
    distribution: str
    layout: Layout
    stream: Stream
    low: int = 0
    high: int = 1

    def __repr__(self) -> str:
        bounds = f", {self.low}, {self.high}" if self.distribution == "integers" else ""
        return f"{self.distribution}({self.layout}{bounds})"


class Random(Primitive):
    """params: a Draw. vmap batches it according to its `randomness`."""

    differentiable = False

    def layout(self, operands: Values, params: Draw) -> Layout:
        if params.distribution == PLACE and params.layout.shape != (2,):
            raise RuntimeError(
                "vmap: a graph that draws random numbers inside cond, while_loop or scan cannot give each sample its "
                "own. Put the vmap inside the function that make_graph traces."
            )
        return params.layout

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Draw) -> Run:
        if params.distribution == PLACE:
            return _place_kernel(backend, out, params.stream)
        run = backend.generate.random(params.distribution, out, params.low, params.high)

        def draw(target: int, place: tuple[int, int] | None = None) -> None:
            _latest.place = place = place or params.stream.advance(out.numel)
            run(target, *place)

        return draw


def _place_kernel(backend: Backend, out: Layout, stream: Stream) -> Run:
    fill = backend.copy.copy(out.resized(()), None)

    def run(target: int, place: tuple[int, int] | None = None) -> None:
        _latest.place = key, position = place or stream.place()
        fill(target, key)
        fill(target + 8, position)

    return run


class RandomAt(Primitive):
    """(key, position): the numbers that a stream has there, for a loop that carries its place. params: a Draw."""

    differentiable = False

    def layout(self, operands: Values, params: Draw) -> Layout:
        return params.layout

    def takes_halves(self, params: Draw) -> bool:
        return True

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Draw) -> Run:
        run = backend.generate.random(params.distribution, out, params.low, params.high)
        word_at = backend.replay.word_at
        # A native program takes its numbers by address anyway.
        return wrapping(run, lambda target, key, position: run(target, word_at(key), word_at(position)))

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        """The samples that run a step all have one place."""
        if not size:
            return zeros(plan.layout)
        return self(*[narrow(x, 0, 0, None) if has else x for x, has in zip(args, batched)], params=plan.params)


class Seek(Primitive):
    """(place): moves the stream in params on to that place. Its result means nothing."""

    differentiable = False
    may_raise = True  # so that it is never dropped or moved
    may_have_state = True

    def layout(self, operands: Values, params: Stream) -> Layout:
        return operands[0].resized(())

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Stream) -> Run:
        return lambda target, place: params.move_on_to(backend.replay.word_at(place + 8))

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        """It ends at the furthest place of any sample."""
        for sample in range(size):
            self(narrow(args[0], 0, sample, None), params=plan.params)
        return zeros(plan.layout)


def drawn_at(draw: Draw, place: Tensor) -> Tensor:
    return RANDOM_AT(narrow(place, 0, 0, None), narrow(place, 0, 1, None), params=draw)


def repeating(plan: Plan) -> Run:
    """A kernel that gives the numbers of this thread's last draw again, and leaves the stream alone."""
    assert plan.run is not None
    return partial(plan.run, place=_latest.place)


class AmbiguousDraw(Primitive):
    """A copy of a random sample, whose derivative could be 0, for a score function, or that of its path."""

    def layout(self, operands: Values, params: None) -> Layout:
        return operands[0].dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        return backend.copy.copy(out, operands[0])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        raise RuntimeError(_AMBIGUOUS)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        raise RuntimeError(_AMBIGUOUS)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return self(args[0])


_AMBIGUOUS = (
    "normal: a derivative reached a draw from normal(mean, std). To hold the draw fixed, as REINFORCE does, pass "
    "mean.detach() and std.detach(). To differentiate through it, write mean + std * randn_like(mean)."
)
RANDOM = Random("random")
RANDOM_AT = RandomAt("random_at")
SEEK = Seek("seek")
AMBIGUOUS_DRAW = AmbiguousDraw("ambiguous_draw")
