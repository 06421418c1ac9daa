"""The private helpers of `torch.optim` that libraries import to write their own optimisers and schedulers."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.nn.parameter import Parameter
from numtensor.primitives.retyping import as_real


def recorded_if_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def switched_step(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with switched(grad_enabled=bool(self.defaults.get("differentiable"))):
            return step(self, *args, **kwargs)

    return switched_step


def neither_fused_nor_foreach(params: list[Tensor], differentiable: bool, use_fused: bool = False) -> tuple[bool, bool]:
    """A `_foreach_` function is a loop here, so a library's own loop is as fast and needs less memory."""
    return False, False


def has_foreach_support(tensors: Sequence[Tensor], device: Any) -> bool:
    return device_has_foreach_support(device) and all(x is None or type(x) in (Tensor, Parameter) for x in tensors)


def device_has_foreach_support(device: Any) -> bool:
    return device.type in ("cpu", "cuda")


def devices_with_list_kernels() -> list[str]:
    """None: neither the `_foreach_` functions nor `fused=True` have kernels of their own."""
    return []


def grouped_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
) -> dict[tuple[Any, dtypes.dtype], tuple[list[list[Any]], list[int]]]:
    """Splits parallel lists by the device and dtype of the first one's tensors. An empty list stays empty."""
    lengths = [len(tensors) for tensors in tensorlistlist]
    if not lengths or not lengths[0] or set(lengths) - {0, lengths[0]}:
        raise RuntimeError(f"expected a list of tensors, and others that are as long or empty; got lengths {lengths}")
    places: dict[tuple[Any, dtypes.dtype], list[int]] = {}
    for place, x in enumerate(tensorlistlist[0]):
        places.setdefault((x.device, x.dtype), []).append(place)
    groups = {}
    for key, chosen in places.items():
        parts = [[tensors[place] for place in chosen] if tensors else [] for tensors in tensorlistlist]
        groups[key] = parts, chosen if with_indices else []
    return groups


def number_of(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def scalar_dtype(is_fused: bool | None = None) -> dtypes.dtype:
    return dtypes.float32 if is_fused else dtypes.default.compute


def replace_by_real_views(params: list[Tensor], *others: list[Tensor]) -> None:
    """In these lists, wherever the parameter is complex."""
    places = [place for place, param in enumerate(params) if param.is_complex()]
    for tensors in (params, *others):
        for place in places:
            tensors[place] = as_real(tensors[place])


def warn_of_direct_get_lr(scheduler: Any) -> None:
    if not scheduler._get_lr_called_within_step:
        warnings.warn("get_lr() gives the rates of the next step; get_last_lr() has the present ones", stacklevel=3)
