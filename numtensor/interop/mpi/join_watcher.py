"""Ends a rank that would wait for ever to join its job.

MPICH's launcher lets a process exit before it has joined, and the others then stay in MPI_Init. That call keeps the
GIL and ignores Python's signal handlers, so the watcher is a process: this file, run as a script. The script
must start quickly and must not act as a rank, so it loads `base.system` by itself, without the package.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING or __name__ != "__main__":
    from numtensor.base import system
else:
    sys.path.append(sys.argv.pop(1))
    import system

SECONDS_BETWEEN_LOOKS = 0.5


def _launcher_and_its_ranks() -> tuple[int, int]:
    """The process that started this host's ranks, and their number. Zeros where the launcher does not tell."""
    # The launcher made the socket through which it talks to a rank, also if a shell stands between the two.
    with contextlib.suppress(KeyError):
        if launcher := system.maker_of_socket(int(os.environ["PMI_FD"])):
            return launcher, int(os.environ["MPI_LOCALNRANKS"])
    return 0, 0


@contextlib.contextmanager
def watched(seconds: float) -> Iterator[None]:
    """The process is killed if the block lasts longer than this, or if another rank on this host ends meanwhile."""
    sys.stdout.flush()
    arguments = map(str, (os.path.dirname(system.__file__), os.getpid(), seconds, *_launcher_and_its_ranks()))
    with subprocess.Popen([sys.executable, "-I", "-S", __file__, *arguments], stdin=subprocess.PIPE) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _cause_to_end(seconds: float, launcher: int, ranks: int) -> str | None:
    """Waits for one. The answer is None once the rank is gone, which closes our input."""
    deadline = time.monotonic() + seconds
    looks_with_a_rank_missing = 0
    reader = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
    reader.start()
    while True:
        reader.join(SECONDS_BETWEEN_LOOKS)
        if not reader.is_alive():
            return None
        # Our own rank is one of the children, so 0 means that they are hidden from us.
        is_missing = ranks and 0 < system.living_children(launcher) < ranks
        looks_with_a_rank_missing = looks_with_a_rank_missing + 1 if is_missing else 0
        if looks_with_a_rank_missing > 2:  # the launcher may still have been starting it
            return "another rank has exited without calling it"
        if time.monotonic() > deadline:
            return f"not all ranks have called it after {seconds:g} s; one has exited, or `timeout` is too short"


if __name__ == "__main__":
    rank, seconds, launcher, ranks = sys.argv[1:]
    if cause := _cause_to_end(float(seconds), int(launcher), int(ranks)):
        print(f"numtensor.distributed: init_process_group ends the job, since {cause}", file=sys.stderr, flush=True)
        time.sleep(0.2)  # the launcher drops the output that it has not passed on yet
        system.kill(int(rank))
