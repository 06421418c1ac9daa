"""Building blocks of models."""

from numtensor.nn import functional

__all__ = ["functional"]
