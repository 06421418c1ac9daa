"""Activation functions. With `inplace`, the result is written into the input.

A number may be a tensor of one element, and is then learnt. The primitives of `primitives.activations` take only Python
numbers, so such a tensor gets a composite.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from numtensor.base.dtypes import dtype
from numtensor.core.dispatch import apply, apply1
from numtensor.core.frames import users_stacklevel
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.mutation import overwrite, update
from numtensor.operations import elementary, statistics
from numtensor.operations.arguments.dims import wrap_dim
from numtensor.operations.arguments.scalars import as_scalar, require_that
from numtensor.operations.arguments.tensors import require_floats
from numtensor.operations.declaring.declaration import op
from numtensor.operations.declaring.in_place import overwrite_by
from numtensor.operations.logic import fill_value
from numtensor.operations.random import rand_like
from numtensor.primitives.activations import ELU, GELU, GELU_TANH, LEAKY_RELU, LOG_SIGMOID, SILU, SOFTPLUS, SOFTSIGN
from numtensor.primitives.composite import Composite, composite, flat_activation, layer_part
from numtensor.primitives.copies import clone
from numtensor.primitives.families.pointwise import Algebra, Pointwise
from numtensor.primitives.gating import gated
from numtensor.primitives.pointwise import RELU, where
from numtensor.primitives.rule_helpers import is_differentiated
from numtensor.primitives.views import reshape

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _run(function: Callable[..., Tensor], inplace: bool, x: Tensor, *args: Any) -> Tensor:
    if not inplace:
        return function(x, *args)
    if isinstance(function, Composite) and overwrite_by("inplace", x, function, (x, *args)):
        return x
    if isinstance(function, Pointwise) and overwrite("inplace", function, x, (x, *args)):
        return x
    return update("inplace", x, function, *args)


def _real(what: str, value: Any, like: Tensor) -> float | Tensor:
    if type(value) is float:
        return value
    scalar = as_scalar(what, value, like)
    return scalar if isinstance(scalar, Tensor) else float(scalar)


def _below_zero(f: Algebra, x: Any) -> Any:
    """What the branch for x <= 0 is computed from, so that it cannot overflow where it is not taken."""
    return f.where(x > 0, 0, x)


@op("nn.functional")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)"""
    if not inplace:
        return apply1(RELU, input)
    return input if overwrite("relu", RELU, input, (input,)) else update("relu", input, elementary.relu)


@composite
def _prelu(f: Algebra, x: Any, slope: Any) -> Any:
    return f.where(x > 0, x, _below_zero(f, x) * slope)


@op("nn.functional")
def leaky_relu(input: Tensor, negative_slope: Operand = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    slope = _real("negative_slope", negative_slope, require_floats(input))
    return _run(LEAKY_RELU if type(slope) is float else _prelu, inplace, input, slope)


@op("nn.functional")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one in all, or one for each channel."""
    shape, count = input._layout.shape, weight._layout.numel
    if weight._layout.ndim > 1 or (count != 1 and shape[1:2] != (count,)):
        raise RuntimeError(f"weight {list(weight.shape)} needs 1 slope, or one for each channel of {list(shape)}")
    return _prelu(input, reshape(weight, () if count == 1 else (count,) + (1,) * (len(shape) - 2)))


@op("nn.functional", widens=True)
def rrelu(
    input: Tensor, lower: Operand = 1 / 8, upper: Operand = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu`. In training each element has a random slope between `lower` and `upper`, and else their mean."""
    low, high = _real("lower", lower, require_floats(input)), _real("upper", upper, input)
    require_that(low <= high, "lower", low, "cannot be greater than upper", RuntimeError)
    if not training:
        return leaky_relu(input, (low + high) / 2, inplace)
    return _run(_prelu, inplace, input, rand_like(input) * (high - low) + low)


def _clipped(f: Algebra, x: Any, low: Any, high: Any) -> Any:
    """Unlike clamp's, its derivative is 0 at the bounds."""
    return f.where(x <= low, low, f.where(x >= high, high, x))


@flat_activation
def _hardtanh(f: Algebra, x: Any, low: Any, high: Any) -> Any:
    return _clipped(f, x, low, high)


@flat_activation
def _hardsigmoid(f: Algebra, x: Any) -> Any:
    return _clipped(f, x + 3, 0, 6) * (1 / 6)


@flat_activation
def _hardswish(f: Algebra, x: Any) -> Any:
    return f.where(x <= -3, -0.0, f.where(x >= 3, x, x * ((x + 3) * (1 / 6))))


@composite
def _threshold(f: Algebra, x: Any, limit: Any, fill: Any) -> Any:
    return f.where(x <= limit, fill, x)


@composite
def _hardshrink(f: Algebra, x: Any, width: Any) -> Any:
    return f.where(f.abs(x) <= width, 0, x)


@composite
def _softshrink(f: Algebra, x: Any, width: Any) -> Any:
    return f.where(f.abs(x) <= width, 0, f.where(x > 0, x - width, x + width))


@composite
def _tanhshrink(f: Algebra, x: Any) -> Any:
    return x - f.tanh(x)


@op("nn.functional")
def hardtanh(input: Tensor, min_val: Operand = -1.0, max_val: Operand = 1.0, inplace: bool = False) -> Tensor:
    """`input` clamped to [min_val, max_val]."""
    low, high = as_scalar("min_val", min_val, input), as_scalar("max_val", max_val, input)
    require_that(low <= high, "min_val", low, "cannot be greater than max_val", ValueError)
    return _run(_hardtanh, inplace, input, fill_value(low, input), fill_value(high, input))


@op("nn.functional")
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input` clamped to [0, 6]."""
    if input._layout.dtype.is_real_float:
        return _run(_hardtanh, inplace, input, 0.0, 6.0)
    return _run(_hardtanh, inplace, input, fill_value(0, input), fill_value(6, input))


@op("nn.functional", widens=True)
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(input + 3) / 6"""
    return _run(_hardsigmoid, inplace, require_floats(input))


@op("nn.functional", widens=True)
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * hardsigmoid(input)"""
    return _run(_hardswish, inplace, require_floats(input))


@op("nn.functional")
def threshold(input: Tensor, threshold: Operand, value: Operand, inplace: bool = False) -> Tensor:
    """`value` where `input` is at most `threshold`."""
    fill = fill_value(as_scalar("value", value, input), input)
    return _run(_threshold, inplace, input, threshold, fill)


@op("nn.functional")
def hardshrink(input: Tensor, lambd: Operand = 0.5) -> Tensor:
    """0 where |input| is at most `lambd`."""
    return _hardshrink(require_floats(input), lambd)


@op("nn.functional")
def softshrink(input: Tensor, lambd: Operand = 0.5) -> Tensor:
    """`input` moved towards 0 by `lambd`, and no further than 0."""
    lambd = _real("lambd", lambd, require_floats(input))
    require_that(lambd >= 0, "lambd", lambd, "cannot be negative", RuntimeError)
    return _softshrink(input, lambd)


@op("nn.functional", widens=True)
def tanhshrink(input: Tensor) -> Tensor:
    """input - tanh(input)"""
    return _tanhshrink(clone(input) if is_differentiated(input) else input)  # scripts may overwrite it, as for tanh


@op("nn.functional")
def softsign(input: Tensor) -> Tensor:
    """input / (1 + |input|)"""
    return input / (1 + input.abs()) if input._layout.dtype.is_complex else apply1(SOFTSIGN, input)


@composite
def _elu(f: Algebra, x: Any, alpha: Any) -> Any:
    return f.where(x > 0, x, f.expm1(_below_zero(f, x)) * alpha)


@op("nn.functional")
def elu(input: Tensor, alpha: Operand = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and alpha * expm1(input) elsewhere."""
    alpha = _real("alpha", alpha, require_floats(input))
    return _run(ELU if type(alpha) is float else _elu, inplace, input, alpha)


@composite
def _celu(f: Algebra, x: Any, alpha: Any) -> Any:
    return f.where(x > 0, x, f.expm1(f.clamp_max(x, 0) / alpha) * alpha)


@layer_part
def _selu(f: Algebra, x: Any) -> Any:
    return f.elu(x, SELU_ALPHA) * SELU_SCALE


@op("nn.functional", widens=True)
def celu(input: Tensor, alpha: Operand = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and alpha * expm1(input / alpha) elsewhere."""
    alpha = _real("alpha", alpha, require_floats(input))
    require_that(alpha != 0, "alpha", alpha, "cannot be 0 (relu is the limit)", RuntimeError)
    return _run(_celu, inplace, input, alpha)


@op("nn.functional", widens=True)
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the constants that keep a mean of 0 and a variance of 1."""
    return _run(_selu, inplace, require_floats(input))


@op("nn.functional")
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution's CDF at it, or with "tanh" the usual approximation."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return apply1(GELU if approximate == "none" else GELU_TANH, require_floats(input))


@op("nn.functional")
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)"""
    if input._layout.dtype.is_complex:
        return _run(lambda z: z * elementary.sigmoid(z), inplace, input)
    return _run(SILU, True, require_floats(input)) if inplace else apply1(SILU, require_floats(input))


@op("nn.functional")
def softplus(input: Tensor, beta: Operand = 1.0, threshold: Operand = 20.0) -> Tensor:
    """log(1 + exp(beta * input)) / beta, and `input` itself where beta * input exceeds `threshold`."""
    beta, threshold = _real("beta", beta, require_floats(input)), _real("threshold", threshold, input)
    if type(beta) is float and type(threshold) is float:
        return apply(SOFTPLUS, input, beta, threshold)
    is_linear = input * beta > threshold
    curved = apply(SOFTPLUS, where(is_linear, 0, input) * beta, 1.0, math.inf) / beta
    return where(is_linear, input, curved)


@composite
def _mish(f: Algebra, x: Any) -> Any:
    return x * f.tanh(f.softplus(x, 1.0, math.inf))


@op("nn.functional", widens=True)
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * tanh(softplus(input))"""
    return _run(_mish, inplace, require_floats(input))


@op("nn.functional")
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(input)), without underflow."""
    return apply1(LOG_SIGMOID, require_floats(input))


@op("nn.functional", widens=True)
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    dim, shape = wrap_dim(dim, input._layout.ndim), input._layout.shape
    if not shape or shape[dim] % 2:
        raise RuntimeError(f"dim {dim} of shape {list(shape)} must have an even size")
    return gated(input, dim)


def _class_dim(x: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if x._layout.ndim in (0, 1, 3) else 1
        warnings.warn(
            f"softmax was given no dim and takes dim={dim}; pass the one that you mean", stacklevel=users_stacklevel()
        )
    return dim


@op("nn.functional")
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
    return statistics.softmax(input, _class_dim(input, dim), dtype)


@op("nn.functional")
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None) -> Tensor:
    """softmax(-input, dim)"""
    return statistics.softmax(-input, _class_dim(input, dim), dtype)


@op("nn.functional")
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None) -> Tensor:
    """log(softmax(input, dim)), without underflow."""
    return statistics.log_softmax(input, _class_dim(input, dim), dtype)


@op("nn.functional", widens=True)
def gumbel_softmax(logits: Tensor, tau: Operand = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A relaxed sample of a class. With `hard` it is one-hot, with the relaxed sample's derivative. `eps` is unused."""
    noise = -(-rand_like(logits).clamp_min(1e-30).log()).log()
    soft = statistics.softmax((logits + noise) / tau, dim)
    if not hard:
        return soft
    return soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach())
