"""Data loading, and activation checkpointing."""

from numtensor.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
