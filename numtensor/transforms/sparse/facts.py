"""The values that a pattern relies on: indices, masks, and the zeros of stencils and matrices.

Without them `x[index]` would be dense. But the caller may change `index` at any time. So the detection asks for each
value through `Facts`, which notes the question and the answer, and the pattern serves a later call only if that gives
the same answers. Under `compile` the comparison becomes a kernel of the replay.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.masks.tensors import without_repeats
from numtensor.interop.exchange import Array, peek
from numtensor.kernels.planning.windows import Windows
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import ASSUME, StaleTraceError
from numtensor.transforms.sparse.constants import tensor_from
from numtensor.transforms.sparse.recording import Origin, Recording

Answer = Array | Windows | None  # an array broadcasts to the operand's shape, and None says that it could be anything
_STALE = "the indices, masks or zeros behind a sparse pattern have changed since it was traced; trace it again"


class Role(Enum):
    """What an operand is to its step."""

    INDEX = auto()  # the answer has its values, or the windows whose maxima it points at
    MASK = auto()  # the answer has its values
    FACTOR = auto()  # the answer says where it is not zero


class Question(NamedTuple):
    step: int
    position: int
    role: Role


def _operand(recording: Recording, question: Question) -> Tensor:
    return recording.nodes[question.step].unpacked()[0][question.position]


def _below(recording: Recording, operand: Tensor) -> Tensor:
    """Its values one level down, without the copies that broadcasting has made."""
    return without_repeats(recording.level.unwrap([operand])[0])


def _answer(recording: Recording, question: Question) -> Answer:
    operand = _operand(recording, question)
    role = question.role
    if role is Role.INDEX and (windows := recording.level.windows_of(operand)):
        return windows
    highest = Origin.INCIDENTAL if role is Role.INDEX else Origin.FIXED  # there is no good pattern for any index
    if recording.level.origin(operand) > highest or operand._layout.device == "meta":
        return None
    with switched(observers=()):
        tensor = _below(recording, operand)
        # An entry that is zero for now would still have a derivative by the factor.
        if role is Role.FACTOR and (operand._node is not None or has_derivatives(tensor, even_unrecorded=True)):
            return None
        values, batch_dims = peek(tensor)
    if batch_dims:
        return None
    if role is not Role.FACTOR:
        return values
    return None if values.all() else np.asarray(values != 0)


def _are_same(first: Answer, second: Answer) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return type(first) is type(second) and first == second


class Facts:
    """What one detection has asked about its recording."""

    def __init__(self) -> None:
        self._answers: dict[Question, Answer] = {}

    def ask(self, recording: Recording, question: Question) -> Answer:
        answer = _answer(recording, question)
        self._answers[question] = answer.copy() if isinstance(answer, np.ndarray) else answer
        return self._answers[question]

    def hold_in(self, recording: Recording) -> bool:
        """For another recording with the same structure."""
        return all(_are_same(_answer(recording, question), then) for question, then in self._answers.items())

    def check_in_replays(self, recording: Recording) -> None:
        """A replay runs no Python, so a trace gets ops that make the comparisons."""
        if not (state.observers and any(observer.traces for observer in state.observers)):
            return
        for question, answer in self._answers.items():
            if isinstance(answer, np.ndarray):
                tensor = _below(recording, _operand(recording, question))
                now = tensor != 0 if question.role is Role.FACTOR else tensor
                is_same = (now == tensor_from(answer, tensor._layout.device)).all()
                apply1(ASSUME, cast(is_same, dtypes.int64), (1, 2, StaleTraceError, _STALE))
