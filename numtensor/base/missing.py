"""Errors for names that PyTorch has and numtensor lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# A class-level __getattr__ would slow down every attribute of every tensor, so these are listed.
TENSOR_NAMES = """
H addbmm addmv addr adjoint aminmax angle apply_ argwhere as_strided as_strided_ as_subclass
cauchy_ cdouble cfloat cholesky cholesky_inverse cholesky_solve coalesce conj copysign corrcoef cov
cummax cummin deg2rad diagflat digamma dsplit erfinv erfinv_ fill_diagonal_ fix fliplr flipud float_power
fmax fmin frexp gcd geometric_ ger hardshrink heaviside histc histogram hsplit i0 igamma imag index_reduce indices inner
is_inference is_nonzero is_pinned is_shared isneginf isposinf isreal istft kron kthvalue lcm ldexp lgamma log_normal_
logaddexp2 logcumsumexp logdet lu lu_solve mH masked_scatter masked_scatter_ matrix_exp matrix_power mode msort
nanmean nanmedian nanquantile nansum nextafter pinverse polygamma put_ qr quantile rad2deg real record_stream
register_post_accumulate_grad_hook renorm renorm_ resize_ resize_as_ rot90 set_ sgn share_memory_ signbit
split_with_sizes stft storage storage_offset svd to_dense to_sparse triangular_solve unique_consecutive
untyped_storage values vdot vsplit
"""


def _error(owner: str, name: str, listed_by: str) -> AttributeError:
    return AttributeError(
        f"{owner} has no attribute {name!r}. numtensor has a part of PyTorch's API: "
        f"docs/api.md lists the namespaces, and dir({listed_by}) the names here. "
        "For replacements, see docs/limits.md."
    )


def explain_missing(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def __getattr__(name: str) -> Any:
        raise _error(f"module {module!r}", name, module)

    return __getattr__


class MissingMember:
    """Stands in a class for what it lacks. `hasattr` is false for it, and an instance may still set the name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        raise _error(f"{owner.__name__!r} object", self.name, "tensor")


def mark_missing(cls: type, names: str) -> None:
    absent = {name for name in names.split() if not hasattr(cls, name)}
    for name in absent:
        setattr(cls, name, MissingMember(name))
    cls.__dir__ = lambda self: [name for name in object.__dir__(self) if name not in absent or hasattr(self, name)]  # type: ignore[method-assign, assignment, misc]
