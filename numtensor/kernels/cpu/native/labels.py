"""Takes each sample's score at its label, or puts it there."""

from __future__ import annotations

from typing import Any

from numba import int32, uint64

from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, words


def move(name: str) -> Any:
    """A body for `rows.driver` on (scores, values, labels). Its status is the address of a bad label."""
    element = float_type(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, scores_step, values_step, labels_step = w[0], w[1], w[2], w[3]
        classes, stride, ignored, sign, picks = w[4], w[5], w[6], element(w[7]), w[8]
        for i in range(length):
            label = words(at[2] + i * labels_step)[0]
            value = pointer(at[1] + i * values_step, element)
            score = pointer(at[0] + i * scores_step + label * stride, element)
            if label == ignored:
                if picks:
                    value[0] = 0
            elif uint64(label) >= uint64(classes):
                return at[2] + i * labels_step
            elif picks:
                value[0] = sign * score[0]
            else:
                score[0] = sign * value[0]
        return 0

    return run


def clear() -> Any:
    """Fills the result with zeros. The plan has its bytes, and those of a block."""

    def run(plan: int, args: int, start: int, stop: int) -> int:
        nbytes, block = words(plan)[0], words(plan)[1]
        out = pointer(words(args)[0], int32)
        for i in range(start * block // 4, min(stop * block, nbytes) // 4):
            out[i] = 0
        return 0

    return run
