"""Data loading, and activation checkpointing."""

from numtensor.base.missing import explain_missing as _explain_missing
from numtensor.utils import checkpoint, data

globals()["__getattr__"] = _explain_missing(__name__)

__all__ = ["checkpoint", "data"]
