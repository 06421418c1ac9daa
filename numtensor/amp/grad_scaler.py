"""Loss scaling, which keeps small gradients from vanishing in float16."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numtensor.amp.autocast_mode import checked_device_type
from numtensor.base import dtypes
from numtensor.core import devices
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.operations.creation import full
from numtensor.operations.joining import stack

_RANGE = dtypes.finfo(dtypes.float32)  # of the scale


@dataclass
class _Unscaled:
    """What has happened to one optimiser since the last `update`."""

    optimizer: Any  # which keeps its id from being used again
    verdicts: list[Tensor]  # for each device, whether all gradients there are finite
    has_stepped: bool = False

    @cached_property
    def is_finite(self) -> bool:
        """It is read once, since a second wait would be for the optimiser's step too."""
        return all(self.verdicts)


def _between(name: str, value: Any, low: float, high: float) -> float:
    if not low < float(value) < high:
        raise ValueError(f"GradScaler: {name} must lie strictly between {low:g} and {high:g}, unlike {float(value)}")
    return float(value)


class GradScaler:
    """Multiplies a loss by a large factor, and divides the gradients by it before the optimiser's step.

    A step whose gradients are not finite is skipped, and the factor shrinks by `backoff_factor`. After
    `growth_interval` good steps in a row it grows by `growth_factor`. With `enabled=False` nothing is scaled.

    >>> import numtensor as torch
    >>> weight = torch.ones(1, requires_grad=True)
    >>> optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler("cpu", init_scale=8)
    >>> scaler.scale(weight.square().sum()).backward()
    >>> scaler.step(optimizer)
    >>> scaler.update()
    >>> weight.item()
    0.5
    """

    def __init__(
        self, device: str = "cuda", init_scale: float = 65536.0, growth_factor: float = 2.0,
        backoff_factor: float = 0.5, growth_interval: int = 2000, enabled: bool = True,
    ) -> None:  # fmt: skip
        kind = checked_device_type("GradScaler", device.type if isinstance(device, devices.device) else device)
        self._enabled = bool(enabled)
        if self._enabled and kind == "cuda" and not devices.has_gpu():
            warnings.warn("GradScaler: there is no GPU, so it is disabled; for the CPU pass 'cpu'", stacklevel=2)
            self._enabled = False
        # A tensor that is changed in place, so that a compiled function which calls `scale` is not traced again.
        self._scale = full((), 1.0, dtype=dtypes.float32)
        self._set_scale(init_scale)
        self.set_growth_factor(growth_factor)
        self.set_backoff_factor(backoff_factor)
        self.set_growth_interval(growth_interval)
        self._good_steps = 0  # in a row, since the scale last changed
        self._unscaled: dict[int, _Unscaled] = {}  # by the id of the optimiser

    def scale(self, outputs: Any) -> Any:
        """A tensor, or a list or tuple of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"GradScaler.scale: expected a tensor or an iterable of tensors, not {outputs!r}")
        scaled = map(self.scale, outputs)
        if type(outputs) is tuple:
            return tuple(scaled)
        return list(scaled) if type(outputs) is list else scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimiser's gradients by the scale, as before clipping them. Otherwise `step` does it."""
        if not self._enabled:
            return
        if record := self._unscaled.get(id(optimizer)):
            done = "step" if record.has_stepped else "unscale_"
            raise RuntimeError(f"GradScaler.unscale_: {done} has been called for this optimiser; call update first")
        found = [param.grad for group in optimizer.param_groups for param in group["params"]]
        grads = {id(grad): grad for grad in found if grad is not None}.values()
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError(
                "GradScaler: float16 gradients would vanish when unscaled; "
                "keep the parameters in float32, and run the model under autocast"
            )
        factor = 1 / self.get_scale()
        by_device: dict[str, list[Tensor]] = {}
        with switched(grad_enabled=False):
            for grad in grads:
                by_device.setdefault(grad._layout.device, []).append(grad.mul_(factor).isfinite().all())
        self._unscaled[id(optimizer)] = _Unscaled(optimizer, [stack(each).all() for each in by_device.values()])

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step(*args, **kwargs)` on the unscaled gradients, or None if any of them is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if kwargs.get("closure") is not None or any(map(callable, args[:1])):
            raise RuntimeError("GradScaler.step: a closure would make scaled gradients again; call backward beforehand")
        if id(optimizer) not in self._unscaled:
            self.unscale_(optimizer)
        record = self._unscaled[id(optimizer)]
        if record.has_stepped:
            raise RuntimeError("GradScaler.step: step has been called for this optimiser; call update first")
        try:
            is_finite = record.is_finite
        except Exception:  # the GPU reports a bad index here, and the loop may go on with the next batch
            self._unscaled.clear()
            raise
        record.has_stepped = True
        return optimizer.step(*args, **kwargs) if is_finite else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adapt the scale, or set it to `new_scale`. Call it once in each iteration, after all optimisers' steps."""
        if self._enabled:
            self._set_scale(self._adapted_scale() if new_scale is None else new_scale)
            self._unscaled = {}

    def _adapted_scale(self) -> float:
        """It stays a normal float32, from which it can always come back."""
        if not self._unscaled:
            raise RuntimeError("GradScaler.update: no gradients have been checked since the last one; call step first")
        scale = self.get_scale()
        if not all(record.is_finite for record in self._unscaled.values()):
            self._good_steps = 0
            return max(scale * self._backoff_factor, _RANGE.tiny)
        self._good_steps += 1
        if self._good_steps < self._growth_interval:
            return scale
        self._good_steps = 0
        return scale * self._growth_factor if scale * self._growth_factor < _RANGE.max else scale

    def _set_scale(self, scale: float | Tensor) -> None:
        value = _between("the scale", scale, _RANGE.tiny / 2, math.nextafter(_RANGE.max, math.inf))
        if value != self._scale.item():  # a needless write would spoil the graphs that have saved it
            self._scale.fill_(value)

    def get_scale(self) -> float:
        """The factor by which `scale` now multiplies."""
        return float(self._scale) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """The factor for the scale after `growth_interval` good steps."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """It must be above 1."""
        self._growth_factor = _between("growth_factor", new_factor, 1, math.inf)

    def get_backoff_factor(self) -> float:
        """The factor for the scale after a skipped step."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """It must lie between 0 and 1."""
        self._backoff_factor = _between("backoff_factor", new_factor, 0, 1)

    def get_growth_interval(self) -> int:
        """After how many good steps in a row the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """It must be positive."""
        self._growth_interval = math.ceil(_between("growth_interval", new_interval, 0, math.inf))

    def is_enabled(self) -> bool:
        """Whether it scales anything."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """The scale and the settings, as numbers under PyTorch's keys. It is empty if the scaler is disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._good_steps,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a `state_dict`. A disabled scaler ignores it."""
        if not self._enabled:
            return
        if missing := self.state_dict().keys() - state_dict.keys():
            raise RuntimeError(f"GradScaler.load_state_dict: it lacks {sorted(missing)}; was it a disabled scaler's?")
        self._set_scale(state_dict["scale"])
        self.set_growth_factor(state_dict["growth_factor"])
        self.set_backoff_factor(state_dict["backoff_factor"])
        self.set_growth_interval(state_dict["growth_interval"])
        self._good_steps = int(state_dict["_growth_tracker"])
