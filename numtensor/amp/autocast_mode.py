"""`autocast`, and the functions that read and set what it switches. Each thread has its own settings."""

from __future__ import annotations

import functools
import warnings
from typing import Any, NamedTuple, cast

from numtensor.amp import casting
from numtensor.amp.policies import POLICIES
from numtensor.base import dtypes
from numtensor.base.interrupts import ReusableBlock
from numtensor.core import devices
from numtensor.core.observers import F
from numtensor.core.state import state, switched


class Modes(NamedTuple):
    """The value of `state.autocast`. None stands for these defaults, so that a program without `amp` needs no Modes."""

    enabled: frozenset[str] = frozenset()  # the devices
    cpu: dtypes.dtype = dtypes.bfloat16
    cuda: dtypes.dtype = dtypes.float16
    cache_enabled: bool = True


_DEFAULTS = Modes()


def _current() -> Modes:
    return state.autocast or _DEFAULTS


def changed_modes(
    device: str, enabled: bool | None = None, dtype: dtypes.dtype | None = None, cache_enabled: bool | None = None
) -> Modes | None:
    """The value for `state.autocast` that has the given settings, and otherwise the present ones."""
    modes = _current()
    if enabled:
        casting.install()
        modes = modes._replace(enabled=modes.enabled | {device})
    elif enabled is not None:
        modes = modes._replace(enabled=modes.enabled - {device})
    if dtype is not None:
        modes = modes._replace(cpu=dtype) if device == "cpu" else modes._replace(cuda=dtype)
    if cache_enabled is not None:
        modes = modes._replace(cache_enabled=bool(cache_enabled))
    return None if modes == _DEFAULTS else modes


def checked_device_type(op: str, device_type: Any) -> str:
    if not isinstance(device_type, str):
        raise ValueError(f"{op}: device_type must be a str, not {device_type!r}; of a device, pass its `type`")
    kind = device_type.partition(":")[0]
    if kind not in POLICIES:
        raise RuntimeError(f"{op}: device_type must be 'cpu' or 'cuda', not {device_type!r}")
    return kind


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` knows this kind of device, which need not be present."""
    return device_type in POLICIES


class autocast(ReusableBlock):
    """A block or decorator in which products run in a 16-bit `dtype`, and ops that need the range in float32.

    It concerns the tensors on one kind of device. `dtype` is by default that of the block around it, or else bfloat16
    on the CPU and float16 on the GPU. `cache_enabled` has no effect: a weight is converted anew for each use.

    >>> import numtensor as torch
    >>> x = torch.ones(2, 2)
    >>> with torch.autocast("cpu"):
    ...     y = x @ x
    ...     loss = torch.nn.functional.mse_loss(y, x)
    >>> y.dtype, loss.dtype
    (numtensor.bfloat16, numtensor.float32)
    """

    _owner = state
    _attribute = "autocast"

    def __init__(
        self, device_type: str, dtype: dtypes.dtype | None = None, enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:  # fmt: skip
        self.device = checked_device_type("autocast", device_type)
        self.fast_dtype = get_autocast_dtype(self.device) if dtype is None else dtypes.check("autocast", dtype)
        self._enabled = bool(enabled)
        self._cache_enabled = cache_enabled
        if self._enabled and self.device == "cuda" and not devices.has_gpu():
            warnings.warn("autocast: there is no GPU, so it is disabled for 'cuda'", stacklevel=2)
            self._enabled = False
        # Scripts for the GPU pass float32 to turn mixed precision off.
        is_allowed = self.fast_dtype.is_half or (self.device == "cuda" and self.fast_dtype is dtypes.float32)
        if self._enabled and not is_allowed:
            warnings.warn(f"autocast: it is disabled, since {self.fast_dtype.name} is no 16-bit float", stacklevel=2)
            self._enabled = False

    @property
    def _value(self) -> Modes | None:
        return changed_modes(self.device, self._enabled, self.fast_dtype, self._cache_enabled)

    def __call__(self, function: F, /) -> F:
        if not callable(function):
            raise TypeError(f"autocast: it decorates a function, not {type(function).__name__}")

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with switched(autocast=self._value):
                return function(*args, **kwargs)

        return cast(F, call)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an `autocast` for that kind of device."""
    return checked_device_type("is_autocast_enabled", device_type) in _current().enabled


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Switch `autocast` on or off without a block. A single bool is for "cuda"."""
    if enabled is None and isinstance(device_type, bool):
        enabled = device_type
        device_type = "cuda"
    if not isinstance(enabled, bool):
        raise TypeError(f"set_autocast_enabled: enabled must be a bool, not {enabled!r}")
    state.autocast = changed_modes(checked_device_type("set_autocast_enabled", device_type), enabled)


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype of products under `autocast` on that kind of device, whether or not it is enabled."""
    return getattr(_current(), checked_device_type("get_autocast_dtype", device_type))


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Set what `get_autocast_dtype` gives."""
    if not dtypes.check("set_autocast_dtype", dtype).is_real_float:
        raise TypeError(f"set_autocast_dtype: expected a float dtype, not {dtype.name}")
    state.autocast = changed_modes(checked_device_type("set_autocast_dtype", device_type), dtype=dtype)


def is_autocast_cache_enabled() -> bool:
    """The setting that `autocast` was given as `cache_enabled`, which has no effect."""
    return _current().cache_enabled


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Set what `is_autocast_cache_enabled` gives."""
    state.autocast = changed_modes("cpu", cache_enabled=enabled)


def clear_autocast_cache() -> None:
    """Has no effect: `autocast` keeps no converted weights."""


def is_autocast_cpu_enabled() -> bool:
    """`is_autocast_enabled("cpu")`"""
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cpu")`"""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cuda")`"""
    return get_autocast_dtype("cuda")
