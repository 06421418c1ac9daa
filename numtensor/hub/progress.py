"""A line on the terminal that counts what is done. Libraries import it from PyTorch under the name `tqdm`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self

SECONDS_BETWEEN_LINES = 0.2


def progress_bar(*args: Any, **options: Any) -> Any:
    """That of tqdm if it is installed, or else a plain counter."""
    try:
        from tqdm import tqdm
    except ImportError:
        return _Counter(*args, **options)
    return tqdm(*args, **options)


class _Counter:
    def __init__(
        self, iterable: Iterable[Any] = (), total: float | None = None, disable: bool = False, **_style: Any
    ) -> None:
        self.iterable, self.total, self.disable = iterable, total, disable
        self.n: float = 0
        self._shown_at = time.monotonic()

    def _show(self, end: str) -> None:
        if not self.disable:
            print(f"\r{self.n / self.total:.0%}" if self.total else f"\r{self.n}", end=end, file=sys.stderr, flush=True)
        self._shown_at = time.monotonic()

    def update(self, n: float = 1) -> None:
        self.n += n
        if time.monotonic() - self._shown_at > SECONDS_BETWEEN_LINES:
            self._show("")

    def close(self) -> None:
        self._show("\n")
        self.disable = True

    def __iter__(self) -> Iterator[Any]:
        with self:
            for item in self.iterable:
                yield item
                self.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
