"""Plans for sequences of kernels: on a GPU, a CUDA graph for each stretch of steps that do not need the host."""

from __future__ import annotations

import ctypes
import itertools
import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from numtensor.kernels.backend import Replay, Run, Steps
from numtensor.kernels.cuda.runtime import faults
from numtensor.kernels.cuda.runtime.blas import CublasError
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.driver import Driver
from numtensor.kernels.cuda.runtime.graph import CudaGraph, Node, node
from numtensor.kernels.cuda.runtime.recording import Recording, needs_host, record
from numtensor.kernels.planning.fusion import LateAddress, LateInt, resolved
from numtensor.kernels.planning.routines import Instruction, Routine, interpreted

Given = tuple[tuple[int, ...], tuple[int, ...]]  # the bases and the late values of one call
KEPT_RECORDINGS = 16  # for each step


def _one_by_one(steps: Steps, bases: Sequence[int], late: Sequence[int]) -> None:
    for kernel, args in steps:
        kernel(*resolved(args, bases, late))


class _Recorded(NamedTuple):
    """What one step launches, for one set of arguments."""

    recording: Recording
    nodes: list[Node]


class _Step:
    """A step with new arguments is recorded again, since its kernels may depend on them.

    A training loop gets the same few addresses in turn, so the last recordings are kept.
    """

    def __init__(self, driver: Driver, kernel: Run, args: Sequence[Any], scratch: dict[Any, Any]) -> None:
        self.driver, self.kernel, self.args, self.scratch = driver, kernel, args, scratch
        self.varying = [arg for arg in args if type(arg) in (LateAddress, LateInt)]
        self.known: dict[tuple[int, ...], _Recorded] = {}

    def recorded(self, bases: Sequence[int], late: Sequence[int]) -> _Recorded:
        key = tuple(resolved(self.varying, bases, late))
        if (found := self.known.get(key)) is None:
            recording = record(self.kernel, resolved(self.args, bases, late), self.scratch)
            if recording is None:
                raise RuntimeError("a step needs the host, which it did not before")
            if len(self.known) >= KEPT_RECORDINGS:
                del self.known[next(iter(self.known))]
            found = self.known[key] = _Recorded(recording, [node(self.driver, each) for each in recording.launches])
        return found


class _Stretch:
    """Steps that only launch, as one graph."""

    def __init__(self, driver: Driver, steps: Steps, scratch: dict[Any, Any]) -> None:
        self.driver, self.plain_steps = driver, steps
        self.steps = [_Step(driver, kernel, args, scratch) for kernel, args in steps]
        self.users: dict[tuple[int, int], set[int]] = defaultdict(set)  # of each base, and of each late value
        for number, step in enumerate(self.steps):
            for arg in step.varying:
                self.users[type(arg) is LateInt, arg[0]].add(number)
        self.lock = threading.Lock()
        self.refused = False
        self.graph: CudaGraph | None = None
        self.current: list[_Recorded] = []  # what the graph holds for each step
        self.starts: list[int] = []  # the position of each step's first node
        self.sites: list[tuple[faults.Site, None]] = []
        self.given: Given = (), ()

    def _built(self, given: Given) -> CudaGraph:
        self.current = [step.recorded(*given) for step in self.steps]
        self.starts = [0, *itertools.accumulate(len(each.nodes) for each in self.current)]
        self.sites = [(site, None) for each in self.current for site in each.recording.sites]
        return CudaGraph(self.driver, [one for each in self.current for one in each.nodes])

    def _update(self, graph: CudaGraph, given: Given) -> bool:
        """Whether the graph could be brought to the new arguments."""
        moved = [users for (kind, k), users in self.users.items() if given[kind][k] != self.given[kind][k]]
        for number in set().union(*moved):
            old = self.current[number]
            new = self.steps[number].recorded(*given)
            if list(map(type, old.nodes)) != list(map(type, new.nodes)) or old.recording.sites != new.recording.sites:
                return False
            for k, launch in enumerate(new.recording.launches):
                if launch != old.recording.launches[k] and not graph.replace(self.starts[number] + k, new.nodes[k]):
                    return False
            self.current[number] = new
        return True

    def _prepared(self, given: Given) -> CudaGraph:
        graph, self.graph = self.graph, None  # one that is half updated must never run
        if graph is None or (given != self.given and not self._update(graph, given)):
            graph = self._built(given)
        self.graph, self.given = graph, given
        return graph

    def __call__(self, bases: Sequence[int], late: Sequence[int]) -> None:
        with self.lock:
            if not self.refused:
                try:
                    graph = self._prepared((tuple(bases), tuple(late)))
                except CublasError:  # no step has run, and the next call tries again
                    raise
                except RuntimeError as error:
                    self.refused = True
                    self.steps = []
                    self.current = []
                    warnings.warn(f"compile: no CUDA graph, so kernels are launched one by one: {error}", stacklevel=1)
                else:
                    return faults.run_noting(self.sites, graph.launch)
        _one_by_one(self.plain_steps, bases, late)


def _parts(driver: Driver, steps: Steps, bases: Sequence[int], late: Sequence[int]) -> list[Replay]:
    parts: list[Replay] = []
    scratch: dict[Any, Any] = {}  # it lives within a step, and all graphs run on one stream, so they share it
    recorded = ((step, record(step[0], resolved(step[1], bases, late), {})) for step in steps)
    counted = [(step, recording and len(recording.launches)) for step, recording in recorded]
    for is_on_host, group in itertools.groupby(counted, lambda each: each[1] is None):
        stretch, counts = zip(*group)
        is_worth_a_graph = not is_on_host and sum(counts) > 1
        parts.append(_Stretch(driver, stretch, scratch) if is_worth_a_graph else partial(_one_by_one, stretch))
    return parts


def sequence(steps: Steps) -> Replay:
    """run(bases, late) calls each kernel on its arguments: numbers, and a LateAddress or a LateInt for the others."""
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


def _downloaded(value: Any, address: int) -> Any:
    needs_host()
    faults.download(ctypes.addressof(value), address, ctypes.sizeof(value))
    return value.value


def routine(instructions: Sequence[Instruction]) -> Routine:
    """The host steps through it, and waits for the GPU at each condition."""
    return interpreted(instructions, lambda address: _downloaded(ctypes.c_bool(), address))


def leave_to_host() -> None:
    """A kernel calls this first if Python must run it anew each time, so that no graph takes its place."""
    needs_host()


def word_at(address: int) -> int:
    return int(_downloaded(ctypes.c_int64(), address))
