"""Checkpoints: `save` and `load`. docs/checkpoints.md describes the format."""

from numtensor.base.namespaces import publish
from numtensor.serialization.admitted import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from numtensor.serialization.files import load, save
from numtensor.serialization.tensors import CheckpointError

__all__ = [
    "CheckpointError",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]

publish(__name__)
