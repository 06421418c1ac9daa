"""Saving and restoring the state of the default generator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from numtensor.core import devices as _devices
from numtensor.core.tensor import Tensor
from numtensor.operations.random import get_rng_state, set_rng_state


@contextmanager
def fork_rng(
    devices: Any = None, enabled: bool = True, _caller: str = "", _devices_kw: str = "", device_type: str | None = None
) -> Iterator[None]:
    """A block after which random numbers go on as if it had drawn none. One state covers the CPU and the GPU."""
    before = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(before)


def get_gpu_state(device: Any = "cuda") -> Tensor:
    _devices.resolve(device)
    return get_rng_state()


def set_gpu_state(new_state: Tensor, device: Any = "cuda") -> None:
    """The devices share their generator, so this restores the CPU's state too."""
    _devices.resolve(device)
    set_rng_state(new_state)


def get_gpu_states() -> list[Tensor]:
    return [get_rng_state()] if _devices.has_gpu() else []


def set_gpu_states(new_states: Iterable[Tensor]) -> None:
    for index, each in enumerate(new_states):
        set_gpu_state(each, index)
