"""Checkpoints: `save` and `load`. docs/checkpoints.md describes the format."""

from numtensor.base.namespaces import publish
from numtensor.serialization.files import load, save
from numtensor.serialization.tensors import CheckpointError

__all__ = ["CheckpointError", "load", "save"]

publish(__name__)
