"""Switches for libraries that PyTorch uses and numtensor does not. Scripts may set them; they change nothing."""

from numtensor.backends import cuda, cudnn, mps
from numtensor.base.namespaces import publish

__all__ = ["cuda", "cudnn", "mps"]


def set_float32_matmul_precision(precision: str) -> None:
    """Has no effect: matrix products are always in full float32, which every setting permits."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"set_float32_matmul_precision: expected 'highest', 'high' or 'medium', not {precision!r}")


publish(__name__)
