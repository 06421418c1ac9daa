"""Data loading, activation checkpointing, and logs for TensorBoard."""

from numtensor.base.namespaces import publish
from numtensor.utils import checkpoint, data

__all__ = ["checkpoint", "data"]

publish(__name__, deferred={"tensorboard": "numtensor.utils.tensorboard"})
