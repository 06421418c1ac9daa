"""Helpers that work on all of a model's parameters, or change how a layer gets its weight."""

from numtensor.base.namespaces import publish
from numtensor.nn.utils import (
    parameters,  # noqa: F401  (importing it declares its ops)
    parametrizations,
    parametrize,
    prune,
    rnn,
)
from numtensor.nn.utils.construction import skip_init
from numtensor.nn.utils.reweighting import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm
from numtensor.operations.declaring.declaration import ops_in

__all__ = [
    "parametrizations", "parametrize", "prune", "remove_spectral_norm", "remove_weight_norm", "rnn", "skip_init",
    "spectral_norm", "weight_norm",
]  # fmt: skip

publish(__name__, ops_in("nn.utils"))
