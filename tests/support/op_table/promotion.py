"""PyTorch's dtype rules in NumPy, for the references."""

import functools

import numpy as np

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_OF_NUMBER = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}


def promote(a, b):
    a, b = np.dtype(a), np.dtype(b)
    if {a.kind, b.kind} == {"f", "c"}:
        return np.promote_types(a, b)
    return np.promote_types(a, b) if _KINDS[a.kind] == _KINDS[b.kind] else max(a, b, key=lambda x: _KINDS[x.kind])


def result_type(*operands):
    arrays = [x for x in operands if isinstance(x, np.ndarray)]
    ranks = (
        [x.dtype for x in arrays if x.ndim],
        [x.dtype for x in arrays if not x.ndim],
        [np.dtype(_OF_NUMBER[type(x)]) for x in operands if type(x) in _OF_NUMBER],
    )
    return functools.reduce(_outranking, [functools.reduce(promote, each) for each in ranks if each])


def _outranking(higher, lower):
    """An operand of a lower rank counts only by its kind. A complex one keeps the precision of a float above it."""
    if (higher.kind, lower.kind) == ("f", "c"):
        return np.promote_types(higher, "complex64")
    return lower if _KINDS[lower.kind] > _KINDS[higher.kind] else higher


def floating(dtype):
    return dtype if dtype.kind in "fc" else np.dtype("float32")


def widened(dtype):
    """What sums and products give."""
    return dtype if dtype.kind in "fc" else np.dtype("int64")


def promoted(function):
    """Computed in the common dtype of the operands."""
    return lambda *args: function(*(np.asarray(x).astype(result_type(*args)) for x in args))


def analytic(function):
    """Computed in float64 or complex128, and given in the inexact dtype of the operands."""

    def reference(*args):
        dtype = floating(result_type(*args))
        wide = np.promote_types(dtype, "float64")
        return np.asarray(function(*(np.asarray(x).astype(dtype).astype(wide) for x in args))).astype(dtype)

    return reference
