"""When a transform ends, the tensors from outside that it wrote to get their final values."""

from __future__ import annotations

from typing import NamedTuple

from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import write


class WriteBack(NamedTuple):
    """The final value of a tensor from outside a transform."""

    op: str
    target: Tensor
    value: Tensor
    recorded: bool
    is_batched: bool

    def run(self) -> None:
        with switched(grad_enabled=self.recorded):
            write(self.op, self.target, self.value)


def write_backs(level: Level) -> list[WriteBack]:
    """What is left to write, one level down, when `level` ends. It must still be running."""
    found = []
    for stale, recorded in list(level.dirty.values()):
        cover, records = current(stale), recorded and level.outer_grad_enabled
        assert cover._source is not None
        found.append(WriteBack(level.name, cover._source, cover._inner, records, cover._batch_stride is not None))
    return found
