"""assert_close, with the arguments and the default tolerances of PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array

_TOLERANCES = {  # rtol and atol
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    """Leaves side by side. Containers that do not match count as leaves."""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping) and actual.keys() == expected.keys():
        for key in actual:
            yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif _is_sequence(actual) and _is_sequence(expected) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected)):
            yield from _pairs(*pair, f"{path}[{index}]")
    else:
        yield actual, expected, path


def _values(value: Any) -> Array:
    if isinstance(value, Tensor):
        return (value.float() if value.dtype.is_half else value).numpy(force=True)
    if isinstance(value, (np.ndarray, np.generic, int, float, complex)) and np.asarray(value).dtype.kind in "biufc":
        return np.asarray(value)
    raise TypeError(f"assert_close: cannot compare a {type(value).__name__}; give tensors, arrays or numbers")


def _dtype_name(value: Any) -> str:
    return (value if isinstance(value, Tensor) else np.asarray(value)).dtype.name


def _default_tolerances(a: Any, b: Any) -> tuple[float, float]:
    rtol, atol = map(max, zip(*(_TOLERANCES.get(_dtype_name(each), (0, 0)) for each in (a, b))))
    return rtol, atol


def _properties(actual: Any, expected: Any, check_dtype: bool, check_device: bool, check_stride: bool) -> str | None:
    """How two leaves differ, apart from their values."""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        return f"the keys differ: {list(actual)} and {list(expected)}"
    if _is_sequence(actual) and _is_sequence(expected):
        return f"the lengths differ: {len(actual)} and {len(expected)}"
    if actual is None or expected is None:
        return f"only one is None: {actual!r} and {expected!r}"
    a, b = _values(actual), _values(expected)
    found: dict[str, Any] = {"shapes": (list(a.shape), list(b.shape))}
    if check_dtype and (hasattr(actual, "dtype") and hasattr(expected, "dtype")):
        found["dtypes"] = _dtype_name(actual), _dtype_name(expected)
    if isinstance(actual, Tensor) and isinstance(expected, Tensor):
        if check_device:
            found["devices"] = actual.device, expected.device
        if check_stride:
            found["strides"] = actual.stride(), expected.stride()
    return next((f"the {name} differ: {x} and {y}" for name, (x, y) in found.items() if x != y), None)


def _mismatch(a: Array, b: Array, rtol: float, atol: float, equal_nan: bool) -> str | None:
    """How the values of two arrays of one shape differ, if they are not close."""
    # Python's ints neither wrap round nor lose digits.
    kinds = a.dtype.kind, b.dtype.kind
    wide: Any = np.complex128 if "c" in kinds else np.float64 if "f" in kinds else object
    shape = a.shape
    a = a.reshape(-1)
    b = b.reshape(-1)
    places = np.flatnonzero((a != b) & ~((a != a) & (b != b) & equal_nan))
    x = a[places].astype(wide)
    y = b[places].astype(wide)
    with np.errstate(all="ignore"):
        gaps = abs(x - y).astype(np.float64)
        sizes = abs(y).astype(np.float64)
        wrong = ~(np.isfinite(gaps) & (gaps <= atol + rtol * sizes))
    if not wrong.any():
        return None
    worst = np.argmax(np.where(wrong, gaps, -1))
    index = list(map(int, np.unravel_index(places[worst], shape)))
    return (
        f"{wrong.sum()} of {a.size} elements are not close, with rtol={rtol:g} and atol={atol:g}. The greatest "
        f"difference is {gaps[worst]:.3g}, at index {index}: got {a[places[worst]]!s}, expected {b[places[worst]]!s}"
    )


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False,
    check_device: bool = True, check_dtype: bool = True, check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:  # fmt: skip
    """Raises AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    It takes tensors, arrays and numbers, also in sequences and mappings. Shapes must be equal. By default `rtol` and
    `atol` are 1.3e-6 and 1e-5 for float32, both 1e-7 for float64, and 0 for integers. float16 and bfloat16 have an
    `rtol` of 1e-3 and 1.6e-2, with float32's `atol`. A complex dtype has those of its parts. `msg` replaces the
    message, or is a function of it.

    >>> import numtensor as torch
    >>> torch.testing.assert_close(torch.tensor([1.0, 2.0]).sqrt() ** 2, torch.tensor([1.0, 2.0]))
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    for a, b, path in _pairs(actual, expected, ""):
        if a is None and b is None:
            continue
        fault = _properties(a, b, check_dtype, check_device, check_stride)
        if not fault:
            relative, absolute = _default_tolerances(a, b) if rtol is None or atol is None else (rtol, atol)
            fault = _mismatch(_values(a), _values(b), relative, absolute, equal_nan)
        if fault:
            message = f"in item {path}, {fault}" if path else fault
            raise AssertionError(msg(message) if callable(msg) else msg or message)
