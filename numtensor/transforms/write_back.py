"""When a transform ends, the tensors from outside that it wrote to get their final values.

Each is written once, by an ordinary write one level down. If that is a transform too, the write is again done out of
place, and passed on when that one ends. So in `vmap(grad(f))` a write of `f` to its argument goes from grad's stand-in
to vmap's sample, and from there into the memory of the batch.
"""

from __future__ import annotations

from typing import NamedTuple

from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import write


class WriteBack(NamedTuple):
    """The final value of a tensor from outside a transform."""

    op: str
    target: Tensor
    value: Tensor
    recorded: bool
    is_batched: bool  # the target is a batched input of vmap

    def run(self) -> None:
        for observer in state.observers:
            observer.writes_back(self.target)
        with switched(grad_enabled=self.recorded):
            write(self.op, self.target, self.value)


def collect_write_backs(level: Level) -> list[WriteBack]:
    """What is left to write when `level` ends. It must still be running, since a stand-in may have writes to replay."""
    found = []
    for pending in list(level.aliasing.write_backs.values()):
        if pending.fingerprint is not None and pending.fingerprint.is_outdated(0):
            raise RuntimeError(
                f"{level.name}: the function wrote to a tensor by {pending.op}, and then to its memory through NumPy. "
                "The tensor's writes come only when the transform ends, so make both through the tensor."
            )
        stand_in = current(pending.stand_in)
        info = stand_in._alias_info
        assert info.source is not None
        recorded = pending.recorded and level.outer_grad_enabled
        op = f"{pending.op} inside {level.name}"
        found.append(WriteBack(op, info.source, stand_in._inner, recorded, info.batch_stride is not None))
    return found
