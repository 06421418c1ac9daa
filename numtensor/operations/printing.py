"""Tensors as text, in PyTorch's style."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.core import devices
from numtensor.core.overriding.diverting import ORDINARY
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import requires_grad
from numtensor.history.nodes import grad_fn
from numtensor.interop.exchange import Array, peek

_DEFAULTS: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_PROFILES = {
    "default": _DEFAULTS,
    "short": _DEFAULTS | {"precision": 2, "edgeitems": 2},
    "full": _DEFAULTS | {"threshold": math.inf},
}
_options = dict(_DEFAULTS)


def set_printoptions(
    precision: int | None = None, threshold: float | None = None, edgeitems: int | None = None,
    linewidth: int | None = None, profile: str | None = None, sci_mode: bool | None = None,
) -> None:  # fmt: skip
    """Set how tensors are printed.

    `precision` is the number of decimals, and `linewidth` the length of a line. A tensor with more than `threshold`
    elements shows only `edgeitems` at each end of each dim. `profile` ("default", "short" or "full") sets all of these,
    and the other arguments override it.
    """
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {list(_PROFILES)}, not {profile!r}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    for name, value in given.items():
        if value is not None and not value >= (lowest := int(name in ("edgeitems", "linewidth"))):
            raise ValueError(f"set_printoptions: {name} must be at least {lowest}, not {value}")
    _options.update(_PROFILES[profile] if profile else {})
    _options.update({name: value for name, value in given.items() if value is not None}, sci_mode=sci_mode)


def _float_format(values: Array) -> str:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)].astype(np.float64))
    whole, scientific = bool((sizes == np.ceil(sizes)).all()), _options["sci_mode"]
    if scientific is None:
        scientific = sizes.size and (sizes.max() > 1000 * min(sizes.min(), 1e5) or sizes.min() < 1e-4)
    precision = _options["precision"]
    return f".{precision}e" if scientific else "#.0f" if whole else f".{precision}f"


def _formatter(values: Array) -> Callable[[Any], str]:
    """One style and width for all the elements that show."""
    if values.size > _options["threshold"]:
        edge = _options["edgeitems"]
        values = values[np.ix_(*(np.r_[:edge, n - edge : n] if n > 2 * edge else np.r_[:n] for n in values.shape))]
    style: Callable[[Any], str] = str
    if values.dtype.kind == "f":
        style = f"{{:{_float_format(values)}}}".format
    elif values.dtype.kind == "c":
        style = f"{{0.real:{_float_format(values.real)}}}{{0.imag:+{_float_format(values.imag)}}}j".format
    width = max(map(len, map(style, values.ravel())))
    return lambda value: style(value).rjust(width)


def describe(self: Tensor) -> str:
    layout, notes = self._layout, []
    is_meta = layout.device == "meta"
    values, batch_dims = (np.empty(0), 0) if is_meta else peek(self)
    if batch_dims:
        notes.append(f"batch_dims={batch_dims}")
    if layout.device != "cpu":
        notes.append(f"device='{devices.of_backend(layout.device)}'")
    if is_meta or (not values.size and values.ndim != 1):
        notes.append(f"size={layout.shape if is_meta else values.shape}")
    is_plain_to_see = layout.dtype in (dtypes.int64, dtypes.bool, dtypes.of_number(complex)) and values.size
    if layout.dtype is not dtypes.default and not is_plain_to_see:
        notes.append(f"dtype={layout.dtype}")
    if requires_grad(self):
        notes.append(f"grad_fn={grad_fn(self)}" if grad_fn(self) else "requires_grad=True")
    name = "tensor" if type(self) in ORDINARY else type(self).__name__
    text = "..." if is_meta else "[]"
    if values.size:
        text = np.array2string(
            values, _options["linewidth"], separator=", ", prefix=f"{name}(", formatter={"all": _formatter(values)},
            threshold=_options["threshold"], edgeitems=_options["edgeitems"],
        )  # fmt: skip
    described = f"{name}({', '.join([text, *notes])})"
    return f"Parameter({described})" if vars(self).get("_is_param") else described


def formatted(self: Tensor, spec: str) -> str:
    if self._layout.device == "meta" and not spec:
        return repr(self)
    values, _ = peek(self)
    if not values.ndim or (spec and values.size == 1):
        return format(values.item(), spec)
    if spec:
        raise TypeError(f"format: {spec!r} applies to one number, not shape {list(values.shape)}; format the elements")
    return repr(self)
