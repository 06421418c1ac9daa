"""Time and memory by op."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from numtensor import cuda
from numtensor.base.namespaces import publish
from numtensor.core.observers import Observer, observing
from numtensor.core.reuse import has_reused
from numtensor.core.state import state
from numtensor.core.tensor import Tensor

__all__ = ["Profile", "profile"]


@dataclass
class OpTotals:
    name: str
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0


class Profile:
    """What `profile` measured. `rows` maps an op's name to its `calls`, `seconds` and the `bytes` of its results."""

    def __init__(self) -> None:
        self.rows: dict[str, OpTotals] = {}
        self.seconds = 0.0  # of the whole block

    def table(self, sort_by: str = "seconds", row_limit: int | None = None) -> str:
        """The rows as text, the largest first by "seconds", "calls" or "bytes"."""
        if sort_by not in ("seconds", "calls", "bytes"):
            raise ValueError(f"table: sort_by must be 'seconds', 'calls' or 'bytes', not {sort_by!r}")
        if row_limit is not None and row_limit < 0:
            raise ValueError(f"table: row_limit is {row_limit}; give a count, or None for all rows")
        rows = sorted(self.rows.values(), key=lambda row: -getattr(row, sort_by))
        inside = sum(row.seconds for row in rows)
        total = max(self.seconds, inside) or 1
        width = max(len(name) for name in ("(between ops)", *self.rows))

        def timed(name: str, seconds: float) -> str:
            return f"{name:{width}} {seconds * 1e3:10.3f} {seconds / total:6.1%}"

        lines = [f"{'op':{width}} {'ms':>10} {'share':>6} {'calls':>8} {'us a call':>10} {'MiB made':>10}"]
        for row in rows[:row_limit]:
            each = row.seconds / row.calls * 1e6
            lines.append(f"{timed(row.name, row.seconds)} {row.calls:8} {each:10.1f} {row.bytes / 2**20:10.2f}")
        return "\n".join([*lines, timed("(between ops)", max(self.seconds - inside, 0))])

    def __str__(self) -> str:
        return self.table()


class _Stopwatch(Observer):
    def __init__(self, result: Profile) -> None:
        self.rows, self.started = result.rows, perf_counter()

    def starts(self) -> None:
        self.started = perf_counter()

    def ran(self, plan: Any, args: Sequence[Any], out: Any) -> None:
        if state.level is None and not plan.primitive.is_view:  # only the lowest level runs kernels
            self._count(plan.primitive.title, [out], 0 if has_reused(plan, args, out) else plan.layout.nbytes)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        self._count(f"({effect.__name__.strip('_')})", args, 0)

    def _count(self, name: str, values: Sequence[Any], nbytes: int) -> None:
        if any(isinstance(each, Tensor) and each._layout.device == "cuda" for each in values):
            cuda.synchronize()
        seconds = perf_counter() - self.started
        row = self.rows.setdefault(name, OpTotals(name))
        row.calls, row.seconds, row.bytes = row.calls + 1, row.seconds + seconds, row.bytes + nbytes


@contextmanager
def profile() -> Iterator[Profile]:
    """Measure the kernels that this thread runs in a `with` block, by op. Print the result for a table.

    >>> import numtensor
    >>> x = numtensor.ones(256, 256)
    >>> with numtensor.profiler.profile() as measured:
    ...     y = (x @ x).tanh() @ x
    >>> measured.rows["matmul"].calls, measured.rows["matmul"].bytes
    (2, 524288)
    """
    result, start = Profile(), perf_counter()
    try:
        with observing(_Stopwatch(result)):
            yield result
    finally:
        result.seconds = perf_counter() - start


publish(__name__)
