"""Helpers that work on all of a model's parameters, or change how a layer gets its weight."""

from numtensor.base.missing import explain_missing as _explain_missing
from numtensor.nn.utils.parameters import (
    clip_grad_norm_,
    clip_grad_value_,
    get_total_norm,
    parameters_to_vector,
    vector_to_parameters,
)
from numtensor.nn.utils.reweighting import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

globals()["__getattr__"] = _explain_missing(__name__)

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "get_total_norm",
    "parameters_to_vector",
    "remove_spectral_norm",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
