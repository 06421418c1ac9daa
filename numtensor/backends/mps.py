"""numtensor does not run on Apple's GPUs."""

__all__ = ["is_available"]


def is_available() -> bool:
    """Always false."""
    return False
