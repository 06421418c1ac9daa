"""Many parameters, or their gradients, taken as one vector. `foreach` is PyTorch's choice of kernel, and is ignored."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from numtensor.autograd.modes import no_grad
from numtensor.base.dtypes import dtype, promote_types
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.scalars import as_number, refuse_derivatives
from numtensor.operations.arguments.tensors import as_tensors
from numtensor.operations.creation import ones_like, zeros
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import cat, stack
from numtensor.operations.statistics import vector_norm
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import require_now
from numtensor.primitives.pointwise import where
from numtensor.primitives.retyping import as_real
from numtensor.primitives.transfer import to_device

Tensors = Tensor | Iterable[Tensor]
FIRST_FACTOR = 2.0**-64
MOST_JOINED = 1 << 18  # elements of a tensor


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(as_tensors(list(tensors)))


def _gradients(parameters: Tensors) -> list[Tensor]:
    grads = [each.grad for each in _listed(parameters)]
    return list({id(grad): grad for grad in grads if grad is not None}.values())


def _order(norm_type: float | str) -> float:
    return float(norm_type if isinstance(norm_type, str) else as_number("norm_type", norm_type))


def _with_small_ones_joined(tensors: list[Tensor]) -> list[Tensor]:
    """The same elements in fewer tensors. On the GPU, a small tensor's launches cost more than a copy of it."""
    large = []
    small: dict[dtype, list[Tensor]] = {}
    for each in tensors:
        if each._layout.device == "cuda" and each._layout.numel <= MOST_JOINED:
            small.setdefault(each._layout.dtype, []).append(each.reshape(-1))
        else:
            large.append(each)
    return large + [cat(parts) for parts in small.values()]


@no_grad()
def _total_norm(tensors: list[Tensor], order: float, error_if_nonfinite: bool = False) -> Tensor:
    """For 16-bit tensors it is a float32, since theirs overflows easily. It is on the first tensor's device."""
    norms = [vector_norm(cast(each, each._layout.dtype.compute), order) for each in _with_small_ones_joined(tensors)]
    norms = [to_device(each, tensors[0]._layout.device) for each in norms]
    total = vector_norm(stack(norms), order or 1) if norms else zeros(())
    if error_if_nonfinite:
        require_now(total.isfinite(), "the total norm is not finite, so the gradients cannot be clipped")
    return total


def _multiply(grads: list[Tensor], factor: Tensor) -> None:
    """A model may have parts on both devices."""
    factors = {device: to_device(factor, device) for device in {grad._layout.device for grad in grads}}
    for grad in grads:
        grad.mul_(factors[grad._layout.device])


def _rounded_like(total: Tensor, tensors: list[Tensor]) -> Tensor:
    if not tensors:
        return total
    return cast(total, reduce(promote_types, {each._layout.dtype for each in tensors}).to_real())


@op("nn.utils")
def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the elements of `tensors` together."""
    listed = _listed(tensors)
    return _rounded_like(_total_norm(listed, _order(norm_type), error_if_nonfinite), listed)


@op("nn.utils")
def clip_grad_norm_(
    parameters: Tensors, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale all gradients down together, so that their norm is at most `max_norm`. Returns the norm before.

    Finite gradients keep their direction, even if that norm is too large for their dtype.
    """
    refuse_derivatives("max_norm", max_norm)
    grads, order = _gradients(parameters), _order(norm_type)
    total = _total_norm(grads, order, error_if_nonfinite)
    with no_grad():
        # Where the norm has overflowed, or a single factor would underflow, an exact one goes first.
        first = where(total * FIRST_FACTOR > max_norm, FIRST_FACTOR, ones_like(total))
        _multiply(grads, first)
        norm = (_total_norm(grads, order) if order else total * first) + 1e-6 * first
        _multiply(grads, where(norm <= max_norm * first, 1 / first, max_norm / norm))
    return _rounded_like(total, grads)


@op("nn.utils")
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_` for a norm that is known already, as from `get_total_norm`."""
    refuse_derivatives("max_norm", max_norm)
    with no_grad():
        factor = (max_norm / (cast(total_norm, total_norm._layout.dtype.compute) + 1e-6)).clamp_max(1)
        _multiply(_gradients(parameters), factor)


@op("nn.utils")
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to [-clip_value, clip_value], and of complex ones each part."""
    refuse_derivatives("clip_value", clip_value)
    with no_grad():
        for grad in _gradients(parameters):
            as_real(grad).clamp_(-clip_value, clip_value)


@op("nn.utils")
def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters flattened and concatenated into one new vector."""
    return cat([each.reshape(-1) for each in _listed(parameters)])


@op("nn.utils")
@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The inverse of `parameters_to_vector`. The parameters then share the vector's memory, and take its dtype."""
    targets = _listed(parameters)
    sizes = [each.numel() for each in targets]
    if vec._layout.shape != (sum(sizes),):
        raise RuntimeError(f"the parameters have {sum(sizes)} elements, and the vector has shape {list(vec.shape)}")
    for target, part in zip(targets, vec.split(sizes)):
        target.data = part.reshape(target.shape)
