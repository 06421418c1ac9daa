"""Which input element each element of a padded dim shows."""

from __future__ import annotations

from typing import NamedTuple

Widths = tuple[tuple[int, int], ...]
MODES = ("constant", "reflect", "replicate", "circular", "symmetric")


class Span(NamedTuple):
    """`length` outputs from `target` show the inputs from `source`, `step` apart; so again every `period`."""

    target: int
    source: int
    length: int
    step: int
    repeats: int = 1
    period: int = 0


def _cycle(size: int, mode: str) -> list[tuple[int, int, int]]:
    """One period of the endless padded signal, from input element 0, as runs of (source, length, step)."""
    mirror = {"circular": (0, 0, 0), "symmetric": (size - 1, size, -1), "reflect": (size - 2, size - 2, -1)}[mode]
    return [(0, size, 1), mirror] if mirror[1] > 0 else [(0, size, 1)]


def spans(size: int, before: int, after: int, mode: str) -> list[Span]:
    """A few spans that cover all outputs which show an input, whatever the widths. The interior comes first."""
    total = before + size + after

    def clipped(target: int, source: int, length: int, step: int) -> list[Span]:
        first = max(target, 0)
        last = min(target + length, total)
        return [Span(first, source + (first - target) * step, last - first, step)] if first < last else []

    result = clipped(before, 0, size, 1)
    if mode == "constant":
        return result
    if mode == "replicate" or size == 1:
        return result + clipped(0, 0, before, 0) + clipped(before + size, size - 1, after, 0)
    cycle = _cycle(size, mode)
    period = sum(length for _, length, _ in cycle)
    origin = before
    for source, length, step in cycle:
        # Copy k of this run starts at origin + k * period. Those from `low` to `high` lie whole in the output.
        low = -(origin // period)
        high = (total - length - origin) // period
        interior = 0 if step == 1 else None
        for k in sorted({low - 1, high + 1} - {interior}):
            result += clipped(origin + k * period, source, length, step)
        for first, last in ((low, min(high, -1)), (max(low, 1), high)) if step == 1 else ((low, high),):
            if first <= last:
                result.append(Span(origin + first * period, source, length, step, last - first + 1, period))
        origin += length
    return result
