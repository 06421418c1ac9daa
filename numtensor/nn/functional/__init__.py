"""Layers and losses as functions, which take their weights as arguments."""

from numtensor.base.namespaces import publish as _publish
from numtensor.operations.declaring.declaration import ops_in as _ops_in

_publish(__name__, _ops_in("nn.functional"))
