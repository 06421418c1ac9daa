"""Many parameters, or their gradients, taken as one vector. `foreach` is PyTorch's choice of kernel, and is ignored."""

from __future__ import annotations

from collections.abc import Iterable

from numtensor.autograd.modes import no_grad
from numtensor.core.tensor import Tensor
from numtensor.ops.arguments import as_tensors, op
from numtensor.ops.creation import zeros
from numtensor.ops.joining import cat, stack
from numtensor.ops.statistics import vector_norm
from numtensor.primitives.indexing import require

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(as_tensors(list(tensors)))


def _gradients(parameters: Tensors) -> list[Tensor]:
    grads = [each.grad for each in _listed(parameters)]
    return list({id(grad): grad for grad in grads if grad is not None}.values())


@op
@no_grad()
def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the elements of `tensors` together."""
    norms = [vector_norm(each, float(norm_type)) for each in _listed(tensors)]
    total = vector_norm(stack(norms), float(norm_type) or 1) if norms else zeros(())
    if error_if_nonfinite:
        require(total.isfinite(), "the total norm is not finite, so the gradients cannot be clipped")
    return total


@op
@no_grad()
def clip_grad_norm_(
    parameters: Tensors, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale all gradients down together, so that their norm is at most `max_norm`. Returns the norm before."""
    grads = _gradients(parameters)
    total = get_total_norm(grads, norm_type, error_if_nonfinite)
    factor = (max_norm / (total + 1e-6)).clamp_max(1.0)
    for grad in grads:
        grad.mul_(factor)
    return total


@op
@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Hold each element of the gradients within [-clip_value, clip_value]."""
    for grad in _gradients(parameters):
        grad.clamp_(-clip_value, clip_value)


@op
def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements in one new vector."""
    return cat([each.reshape(-1) for each in _listed(parameters)])


@op
@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy the parts of a vector into the parameters: the inverse of `parameters_to_vector`."""
    targets = _listed(parameters)
    sizes = [each.numel() for each in targets]
    if vec._layout.shape != (sum(sizes),):
        raise RuntimeError(f"the parameters have {sum(sizes)} elements, and the vector has shape {list(vec.shape)}")
    for target, part in zip(targets, vec.split(sizes)):
        target.copy_(part.reshape(target.shape))
