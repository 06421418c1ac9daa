"""Data loading, and activation checkpointing."""

from numtensor.base.namespaces import publish
from numtensor.utils import checkpoint, data

__all__ = ["checkpoint", "data"]

publish(__name__)
