"""Layers and losses as functions, which take their weights as arguments."""

from numtensor.base.namespaces import publish as _publish
from numtensor.nn.functional import (  # noqa: F401  (importing a family declares its ops)
    activations,
    affine_maps,
    attention,
    convolutions,
    dropouts,
    grids,
    likelihoods,
    lookups,
    losses,
    margins,
    multi_head,
    normalization,
    other_pools,
    pooling,
    resampling,
)
from numtensor.operations.declaring.declaration import ops_in as _ops_in

_publish(__name__, _ops_in("nn.functional"))
