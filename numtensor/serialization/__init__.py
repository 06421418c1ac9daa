"""Checkpoints: `save` and `load`. docs/checkpoints.md describes the format."""

from numtensor.serialization.files import load, save
from numtensor.serialization.tensors import CheckpointError

__all__ = ["CheckpointError", "load", "save"]
