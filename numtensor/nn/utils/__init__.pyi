# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Helpers that work on all of a model's parameters, or change how a layer gets its weight."""

import builtins
from collections.abc import Iterable
from numtensor.core.tensor import Tensor
from numtensor.nn.utils.parameters import Tensors
from typing import overload

from typing import TYPE_CHECKING
from numtensor.base.namespaces import publish
from numtensor.operations.declaring.declaration import ops_in
if TYPE_CHECKING:
    from numtensor.nn.utils import parametrizations, parametrize, prune, rnn
    from numtensor.nn.utils.construction import skip_init
    from numtensor.nn.utils.reweighting import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "prune",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

def clip_grad_norm_(parameters: Tensors, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None) -> Tensor:
    """Scale all gradients down together, so that their norm is at most `max_norm`. Returns the norm before.

    Finite gradients keep their direction, even if that norm is too large for their dtype.
    """
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to [-clip_value, clip_value], and of complex ones each part."""
def clip_grads_with_norm_(parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None) -> None:
    """`clip_grad_norm_` for a norm that is known already, as from `get_total_norm`."""
def get_total_norm(tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None) -> Tensor:
    """The norm of all the elements of `tensors` together."""
def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters flattened and concatenated into one new vector."""
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The inverse of `parameters_to_vector`. The parameters then share the vector's memory, and take its dtype."""
