"""Where tensors live. A Layout holds the device as the name of its back end."""

from __future__ import annotations

from typing import Any

from numtensor.core.state import state
from numtensor.kernels import BACKENDS

_KINDS = ("cpu", "cuda", "meta")


class device:
    """A device, such as `device("cpu")` or `device("cuda", 0)`. In a `with` block it is the default.

    Tensors on `device("meta")` have a shape and a dtype, but no memory and no values.
    """

    __slots__ = ("index", "type")

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        if isinstance(type, int):
            type = f"cuda:{type}"
        if not isinstance(type, (str, device)):
            raise TypeError(f"device: expected a name such as 'cpu', got {type!r}")
        kind, colon, number = str(type).partition(":")
        if kind not in _KINDS or (colon and (index is not None or not number.isdecimal())) or (index or 0) < 0:
            raise RuntimeError(f"device: {type!r} names no device; use 'cpu', 'cuda', 'cuda:0' or 'meta'")
        self.type: str = kind
        self.index: int | None = int(number) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type, self.index)

    def __enter__(self) -> device:
        inner = resolve(self)
        state.outer_devices += (state.default_device,)
        state.default_device = inner
        return self

    def __exit__(self, *_: object) -> None:
        state.default_device = state.outer_devices[-1]
        state.outer_devices = state.outer_devices[:-1]


def resolve(given: Any, default: str | None = None) -> str:
    """The back end that a `device=` argument names. For None it is `default`, or else the thread's default."""
    if given is None:
        return default or state.default_device
    named = given if type(given) is device else device(given)
    if named.type == "cuda":
        BACKENDS["cuda"].device.gpu()  # it raises if there is none
        if named.index:
            raise RuntimeError(
                f"device '{named}' is not available, since a process uses one GPU; "
                f"set CUDA_VISIBLE_DEVICES={named.index} and use 'cuda'"
            )
    return named.type


def has_gpu() -> bool:
    try:
        resolve("cuda")
    except RuntimeError:
        return False
    return True


def of_backend(name: str) -> device:
    made = object.__new__(device)  # libraries ask for `x.device` all the time, and this name needs no parsing
    made.type = name
    made.index = 0 if name == "cuda" else None
    return made


def set_default_device(device: Any) -> None:
    """Where this thread's factories, and so its new modules, put tensors if they get no `device=`. None is the CPU."""
    state.default_device = resolve(device, "cpu")


def get_default_device() -> device:
    """Where this thread's factories put tensors if they get no `device=`."""
    return of_backend(state.default_device)
