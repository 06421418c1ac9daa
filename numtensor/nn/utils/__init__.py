"""Helpers that work on all of a model's parameters, or change how a layer gets its weight."""

from typing import TYPE_CHECKING

from numtensor.base.namespaces import publish
from numtensor.operations.declaring.declaration import ops_in

if TYPE_CHECKING:  # each is imported on first use
    from numtensor.nn.utils import parametrizations, parametrize, prune, rnn
    from numtensor.nn.utils.construction import skip_init
    from numtensor.nn.utils.reweighting import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "parametrizations", "parametrize", "prune", "remove_spectral_norm", "remove_weight_norm", "rnn", "skip_init",
    "spectral_norm", "weight_norm",
]  # fmt: skip

publish(__name__, ops_in("nn.utils"))
