"""What a trace assumes about which gradients are None, and what a replay reports if that is wrong.

An *outcome* is a number with one bit for each condition of a backward pass (`reaching.py`). A replay that meets another
one than its trace did says which, so `compile` goes straight to the variant for that.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from numtensor.base.dtypes import int64
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import ASSUME

BITS = 62  # so that an outcome and its successor are positive int64s. A pass with more conditions has several outcomes.


class OtherGradientsError(RuntimeError):
    """A replay has met the outcome `found`, where its trace `assumed` another."""

    assumed: int
    found: int

    def leads_to(self, tried: Sequence[int], other: Sequence[int]) -> bool:
        """Whether a trace with the `other` outcomes would have got further than the one that raised this."""
        places = [place for place, outcome in enumerate(tried) if outcome == self.assumed]
        return any([*other[: place + 1]] == [*tried[:place], self.found] for place in places)


class Assumption(NamedTuple):
    """It stands in `ASSUME` for the type of the error, and so is called with the culprit as text."""

    outcome: int

    def __call__(self, found: str) -> OtherGradientsError:
        error = OtherGradientsError(
            "a branch or a loop has gone another way than in the trace, so other gradients are None. "
            "Trace again, or pass materialize_grads=True to autograd.grad."
        )
        error.assumed, error.found = self.outcome, int(found)
        return error


def assume(flags: Sequence[tuple[Tensor, bool]]) -> None:
    """Makes each replay check that these 0-d bools have these values."""
    for start in range(0, len(flags), BITS):
        part = list(enumerate(flags[start : start + BITS]))
        found = reduce(add, [cast(flag, int64) * (1 << bit) for bit, (flag, _) in part])
        outcome = sum(value << bit for bit, (_, value) in part)
        apply1(ASSUME, found, (outcome, outcome + 1, Assumption(outcome), "{}"))
