"""`multiprocessing.spawn`, with `fork` for speed. test_runner.py uses the other ways to start a process."""

import multiprocessing
import os
import signal
import time

import pytest

import numtensor as torch

mp = torch.multiprocessing
pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def test_each_process_gets_its_index():
    queue = mp.get_context("fork").SimpleQueue()
    context = mp.start_processes(lambda index, to: to.put(index), [queue], 3, join=False, start_method="fork")
    while not context.join():
        pass
    assert sorted(queue.get() for _ in context.pids()) == [0, 1, 2]


def long_error():
    raise KeyError("the cause" + "." * 200_000)  # more than a pipe holds


@pytest.mark.parametrize(
    ("failure", "kind", "cause"),
    [
        (long_error, mp.ProcessRaisedException, "the cause"),
        (lambda: os._exit(7), mp.ProcessExitedException, "exit code 7"),
        (lambda: signal.raise_signal(signal.SIGKILL), mp.ProcessExitedException, "SIGKILL"),
    ],
)
def test_one_failure_ends_the_others(failure, kind, cause):
    before = set(multiprocessing.active_children())
    with pytest.raises(kind, match=cause) as raised:
        mp.spawn(lambda index: failure() if index else time.sleep(600), nprocs=2, start_method="fork")
    assert raised.value.error_index == 1 and set(multiprocessing.active_children()) <= before
