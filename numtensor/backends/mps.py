"""numtensor does not run on Apple's GPUs."""

from numtensor.base.namespaces import publish

__all__ = ["is_available"]


def is_available() -> bool:
    """Always false."""
    return False


publish(__name__)
