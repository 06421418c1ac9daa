"""Random numbers in a traced body.

A number depends only on its stream's key and its position. So a body carries that *place* from step to step in a
tensor, and each draw is a pure function of it. A step then gets the numbers that eager code would, and a backward pass
that runs the step again gets the same ones. Afterwards the stream is moved to where the branch or loop has ended.
"""

from __future__ import annotations

from collections.abc import Iterable

from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.control.fallback import Unstageable
from numtensor.control.masking import LARGEST_OF_SAMPLES
from numtensor.core.level import Level
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.operations.random import Generator, default_generator
from numtensor.primitives.indexing import iota
from numtensor.primitives.random import PLACE, RANDOM, SEEK, Draw, Stream, drawn_at
from numtensor.primitives.views import reshape
from numtensor.transforms.vmap import BatchLevel


def place_of(stream: Stream, device: str) -> Tensor:
    """Its key and its position. All samples of a vmap share them, so they are read beneath the vmaps."""
    chain = state.level.chain if state.level else ()
    with switched(level=next((level for level in reversed(chain) if level.is_symbolic), None)):
        return RANDOM(params=Draw(PLACE, contiguous((2,), dtypes.int64, device), stream))


def move_to(stream: Stream, place: Tensor) -> None:
    """Under vmap, to the place of the samples that have drawn the most."""
    SEEK(LARGEST_OF_SAMPLES(place), params=stream)


def draw_for_vmaps(draw: Draw, place: Tensor, outer_levels: Iterable[Level]) -> tuple[Tensor, Tensor]:
    """The numbers, and the place after them. A vmap around the body may want other ones for each sample.

    Then the numbers of the whole batch are drawn, as in eager code, and each sample takes its own by its index.
    """
    indices = []
    for level in reversed([each for each in outer_levels if isinstance(each, BatchLevel)]):
        draw = level.for_batch(draw)
        if level.randomness == "different":
            with switched(level=level.parent):
                indices.append(
                    level.wrap(iota(level.size, draw.layout.device), contiguous((), dtypes.int64, draw.layout.device))
                )
    numbers = drawn_at(draw, place)
    for index in reversed(indices):
        shape = numbers._layout.shape
        numbers = reshape(numbers.index_select(0, reshape(index, (1,))), shape[1:]) if shape[0] else numbers.sum(0)
    return numbers, place + iota(2, draw.layout.device) * draw.layout.numel


class StreamWatch:
    """Notices if a body seeds or rewinds a generator, which the carried place would not follow.

    For that each draw moves the real stream on by one, until `restore`.
    """

    def __init__(self, generators: Iterable[Generator]) -> None:
        self._seedings = {each: each._seedings for each in (default_generator, default_generator._gpu, *generators)}
        self._start = {each._stream: each._stream.place() for each in self._seedings}
        self._expected = dict(self._start)

    def drew(self, stream: Stream) -> None:
        if stream not in self._start:
            raise Unstageable("it draws from a Generator that it makes itself, or that it hides")
        self.check()
        stream.advance(1)
        self._expected[stream] = stream.place()

    def check(self) -> None:
        was_seeded = any(each._seedings != count for each, count in self._seedings.items())
        if was_seeded or any(stream.place() != place for stream, place in self._expected.items()):
            raise Unstageable("it seeds or rewinds a generator")

    def restore(self) -> None:
        for stream, place in self._start.items():
            stream.restart(*place)
