"""Schemes for initial weights. Each fills its tensor in place, unrecorded, and returns it."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any, cast

import numpy as np

from numtensor.autograd.modes import no_grad
from numtensor.base.dtypes import float64
from numtensor.base.namespaces import publish
from numtensor.core.observers import F
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import from_numpy
from numtensor.kernels.stacks import on_large_stack
from numtensor.operations.arguments.scalars import as_number, refuse_derivatives
from numtensor.operations.creation import eye
from numtensor.operations.random import Generator, rand, randn

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

_LINEAR = ["linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def _unrecorded(fill: F) -> F:
    """`no_grad`, for a scheme whose options would lose their derivatives under it."""
    names = list(inspect.signature(fill).parameters)

    @functools.wraps(fill)
    def run(*args: Any, **kwargs: Any) -> Any:
        for name, value in (*zip(names, args), *kwargs.items()):
            if name != "tensor":
                refuse_derivatives(f"{fill.__name__}: {name}", value)
        with no_grad():
            return fill(*args, **kwargs)

    return cast(F, run)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The recommended factor on the weights' standard deviation for an activation. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else as_number("calculate_gain: param", param)) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}; use leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def _require_rank(tensor: Tensor, lowest: int, highest: float = math.inf) -> None:
    if not lowest <= tensor.ndim <= highest:
        wanted = (
            f"at least {lowest}" if highest == math.inf else lowest if lowest == highest else f"{lowest} to {highest}"
        )
        raise ValueError(f"this initialisation needs a tensor with {wanted} dims, not shape {list(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Scripts call it by this private name of PyTorch's."""
    _require_rank(tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


@_unrecorded
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with samples from the uniform distribution on [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@_unrecorded
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with samples from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@_unrecorded
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill with samples from a normal distribution that is truncated to [a, b]."""
    mean, std, a, b = map(as_number, ("mean", "std", "a", "b"), (mean, std, a, b))
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_: needs std > 0 and a < b, not std={std}, a={a}, b={b}")
    sign = -1 if a + b > 2 * mean else 1  # probabilities keep their digits in the lower tail
    low, high = sorted(math.erfc(sign * (mean - end) / (std * math.sqrt(2))) / 2 for end in (a, b))
    if not high:
        raise ValueError(f"trunc_normal_: [{a}, {b}] lies too far from the mean {mean} for a std of {std}")
    if tensor.is_meta:
        return tensor
    if high - low < high * 2**-30:  # too close to tell shares apart, and the density is as good as flat between them
        return tensor.uniform_(a, b, generator=generator)
    values = randn(tensor.shape, dtype=float64, device="cpu", generator=generator).numpy()
    outside = (mean + std * values < a) | (mean + std * values > b)
    shares = low + (high - low) * rand(int(outside.sum()), dtype=float64, device="cpu", generator=generator).numpy()
    from statistics import NormalDist  # it takes longer to import than all that a small model needs of nn

    values[outside] = [sign * NormalDist().inv_cdf(share) for share in shares.clip(5e-324, 1 - 2**-53).tolist()]
    return tensor.copy_((from_numpy(values) * std + mean).clamp(a, b))


@_unrecorded
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with a constant."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


@_unrecorded
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    _require_rank(tensor, 2, 2)
    return tensor.copy_(eye(*tensor.shape, device=tensor.device))


@_unrecorded
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Convolution weights that pass on as many channels of each group as there is room for."""
    _require_rank(tensor, 3, 5)
    outputs, inputs, *window = tensor.shape
    if groups < 1 or outputs % groups:
        raise ValueError(f"dirac_: {outputs} output channels do not split into {groups} groups")
    identity = eye(outputs // groups, inputs, device=tensor.device)
    tensor.zero_()[(..., *(size // 2 for size in window))].copy_(identity.repeat(groups, 1))
    return tensor


def _xavier_spread(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with uniform samples of variance 2 * gain**2 / (fan_in + fan_out)."""
    bound = math.sqrt(3) * _xavier_spread(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with normal samples of variance 2 * gain**2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_spread(tensor, gain), generator)


def _kaiming_spread(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    fan = _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill with uniform samples of variance gain**2 / fan."""
    bound = math.sqrt(3) * _kaiming_spread(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill with normal samples of variance gain**2 / fan."""
    return normal_(tensor, 0.0, _kaiming_spread(tensor, a, mode, nonlinearity), generator)


@_unrecorded
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with all dims after the first taken as one."""
    _require_rank(tensor, 2)
    if tensor.is_meta:
        return tensor
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    gaussian = randn(max(rows, columns), min(rows, columns), dtype=float64, device="cpu", generator=generator).numpy()
    q, r = on_large_stack(np.linalg.qr, gaussian)
    q *= np.copysign(1.0, r.diagonal()) * as_number("gain", gain)  # without these signs the draw would not be uniform
    return tensor.copy_(from_numpy(q.T if rows < columns else q).reshape(tensor.shape))


@_unrecorded
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Fill with normal samples, and set the fraction `sparsity` of each column to zero."""
    _require_rank(tensor, 2, 2)
    ranks = rand(tensor.shape, device=tensor.device, generator=generator).argsort(dim=0)
    return normal_(tensor, 0.0, std, generator).masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)


publish(__name__)
