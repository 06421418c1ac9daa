"""numtensor does not use cuDNN, so `benchmark`, `deterministic`, `enabled` and `allow_tf32` change nothing."""

from numtensor.base.namespaces import publish

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available"]
benchmark = deterministic = enabled = allow_tf32 = False


def is_available() -> bool:
    """Always false."""
    return False


publish(__name__)
