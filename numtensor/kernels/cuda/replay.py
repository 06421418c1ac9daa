"""Plans for sequences of kernels: on a GPU, a CUDA graph for each stretch of steps that do not need the host."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numtensor.kernels.cuda import faults
from numtensor.kernels.cuda.driver import Driver
from numtensor.kernels.cuda.graph import Graph
from numtensor.kernels.cuda.program import Run
from numtensor.kernels.cuda.recording import Recording, record
from numtensor.kernels.cuda.runtime import gpu
from numtensor.kernels.fusion import Late, Place, resolved

Steps = Sequence[tuple[Run, Sequence[Any]]]
Replay = Callable[[Sequence[int], Sequence[int]], None]


def _one_by_one(steps: Steps, bases: Sequence[int], late: Sequence[int]) -> None:
    for kernel, args in steps:
        kernel(*resolved(args, bases, late))


class _Stretch:
    """Steps that only launch. One with new arguments is recorded again, since its kernel may depend on them."""

    def __init__(self, driver: Driver, steps: Steps, scratch: dict[Any, Any]) -> None:
        self.driver, self.steps, self.scratch = driver, steps, scratch
        self.users: dict[tuple[int, int], set[int]] = defaultdict(set)  # of each base, and of each late value
        for number, (_, args) in enumerate(steps):
            for arg in args:
                if type(arg) in (Place, Late):
                    self.users[type(arg) is Late, arg[0]].add(number)
        self.lock, self.refused = threading.Lock(), False
        self.graph: Graph | None = None
        self.recordings: list[Recording] = []
        self.starts: list[int] = []
        self.given: tuple[Sequence[int], Sequence[int]] = (), ()

    def _record(self, number: int, bases: Sequence[int], late: Sequence[int]) -> Recording:
        kernel, args = self.steps[number]
        recording = record(kernel, resolved(args, bases, late), self.scratch)
        if recording is None or (self.recordings and len(recording.launches) != len(self.recordings[number].launches)):
            raise RuntimeError("a step does not make the launches that it made before")
        return recording

    def _prepared(self, bases: Sequence[int], late: Sequence[int]) -> Graph:
        graph, self.graph = self.graph, None  # one that is half updated must never run
        given = tuple(bases), tuple(late)
        if graph is None:
            self.recordings = [self._record(number, bases, late) for number in range(len(self.steps))]
            self.starts = [0, *itertools.accumulate(len(each.launches) for each in self.recordings)]
            graph = Graph(self.driver, [launch for each in self.recordings for launch in each.launches])
        elif given != self.given:
            moved = [users for (kind, k), users in self.users.items() if given[kind][k] != self.given[kind][k]]
            for number in set().union(*moved):
                self.recordings[number] = recording = self._record(number, bases, late)
                for place, launch in enumerate(recording.launches, self.starts[number]):
                    graph.replace(place, launch)
        self.graph, self.given = graph, given
        return graph

    def __call__(self, bases: Sequence[int], late: Sequence[int]) -> None:
        with self.lock:
            if not self.refused:
                try:
                    graph = self._prepared(bases, late)
                except RuntimeError as error:
                    self.refused, self.recordings = True, []
                    warnings.warn(f"compile: no CUDA graph, so kernels are launched one by one: {error}", stacklevel=1)
                else:
                    graph.launch()
                    return faults.launched([site for each in self.recordings for site in each.sites])
        _one_by_one(self.steps, bases, late)


def _parts(driver: Driver, steps: Steps, bases: Sequence[int], late: Sequence[int]) -> list[Replay]:
    parts: list[Replay] = []
    scratch: dict[Any, Any] = {}  # it lives within a step, and all graphs run on one stream, so they share it
    recorded = ((step, record(step[0], resolved(step[1], bases, late), {})) for step in steps)
    counted = [(step, recording and len(recording.launches)) for step, recording in recorded]
    for needs_host, group in itertools.groupby(counted, lambda each: each[1] is None):
        stretch, counts = zip(*group)
        is_worth_a_graph = not needs_host and sum(counts) > 1
        parts.append(_Stretch(driver, stretch, scratch) if is_worth_a_graph else partial(_one_by_one, stretch))
    return parts


def sequence(steps: Steps) -> Replay:
    """run(bases, late) calls each kernel on its arguments: numbers, and a Place or a Late for the others."""
    driver = gpu()
    if not isinstance(driver, Driver):
        return partial(_one_by_one, steps)
    parts: list[Replay] | None = None

    def run(bases: Sequence[int], late: Sequence[int]) -> None:
        nonlocal parts
        if parts is None:  # two threads may both make them, and either's will do
            parts = _parts(driver, steps, bases, late)
        for part in parts:
            part(bases, late)

    return run
