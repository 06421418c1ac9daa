"""Decorators that say how an `autograd.Function` behaves under `autocast`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numtensor.amp.autocast_mode import changed_modes, checked_device_type, get_autocast_dtype, is_autocast_enabled
from numtensor.amp.casting import is_eligible
from numtensor.autograd.context import FunctionCtx
from numtensor.base import dtypes, pytree
from numtensor.core.state import switched
from numtensor.primitives.copies import cast


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None
) -> Any:
    """Decorates the `forward` of a Function whose `backward` has `custom_bwd`, and also its `setup_context` if any.

    With `cast_inputs`, a call inside `autocast` gets its floats in that dtype, and runs with `autocast` off.
    """
    device = checked_device_type("custom_fwd", device_type)
    to = None if cast_inputs is None else dtypes.check("custom_fwd", cast_inputs)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device, cast_inputs=to)

    @functools.wraps(fwd)
    def forward(*args: Any, **kwargs: Any) -> Any:
        is_enabled = is_autocast_enabled(device)
        if args and isinstance(args[0], FunctionCtx):
            vars(args[0])["_autocast_name"] = get_autocast_dtype(device).name if is_enabled and to is None else None
        if to is None or not is_enabled:
            return fwd(*args, **kwargs)
        args, kwargs = pytree.tree_map(lambda x: cast(x, to) if is_eligible(x, device) else x, (args, kwargs))
        with switched(autocast=changed_modes(device, False)):
            return fwd(*args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates the `backward` of a Function, which then runs under the same `autocast` as its `forward` did."""
    device = checked_device_type("custom_bwd", device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        if not hasattr(ctx, "_autocast_name"):
            raise RuntimeError("custom_bwd: the method that fills ctx, forward or setup_context, must have custom_fwd")
        name = ctx._autocast_name
        with switched(autocast=changed_modes(device, name is not None, dtypes.BY_NAME.get(name))):
            return bwd(ctx, *grads)

    return backward
