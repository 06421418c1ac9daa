"""The sizes of recurrent layers."""

from __future__ import annotations

from typing import NamedTuple


class CellSizes(NamedTuple):
    """How many numbers of each sort a cell has for each of its units."""

    gates: int
    states: int
    slopes: int
    adds_shares: bool = True  # the input's share of the gates and the state's count only as a sum

    @property
    def gate_gradients(self) -> int:
        """The two shares of a sum have the same."""
        return self.gates if self.adds_shares else 2 * self.gates


CELL_SIZES = {
    "RNN_TANH": CellSizes(gates=1, states=1, slopes=1),
    "RNN_RELU": CellSizes(gates=1, states=1, slopes=1),
    "LSTM": CellSizes(gates=4, states=2, slopes=6),
    "GRU": CellSizes(gates=3, states=1, slopes=5, adds_shares=False),
}


class Recurrence(NamedTuple):
    """A cell that runs along a sequence, from its end if `reverse`.

    A sequence of n steps has n + 1 states, which lie in the sequence's order. So in reverse the initial one is last.
    """

    cell: str
    reverse: bool
    keeps_slopes: bool

    @property
    def sizes(self) -> CellSizes:
        return CELL_SIZES[self.cell]

    @property
    def before(self) -> int:
        """The state before step t has the index `t + before`."""
        return int(self.reverse)

    @property
    def after(self) -> int:
        """The state after step t has the index `t + after`."""
        return int(not self.reverse)

    def trace_shape(self, steps: int, batch: int, units: int) -> tuple[int, ...]:
        """For each state, its parts, and then the slopes of the step that gave it."""
        return steps + 1, self.sizes.states + self.keeps_slopes * self.sizes.slopes, batch, units

    def order(self, steps: int) -> range:
        """The steps, as they run."""
        return range(steps)[::-1] if self.reverse else range(steps)
