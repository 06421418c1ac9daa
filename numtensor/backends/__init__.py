"""Switches for libraries that PyTorch uses and numtensor does not. Scripts may set them; they change nothing."""

from numtensor.backends import cuda, cudnn, mps
from numtensor.base.namespaces import publish

__all__ = ["cuda", "cudnn", "mps"]


_matmul_precision = "highest"


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return _matmul_precision


def set_float32_matmul_precision(precision: str) -> None:
    """Has no effect: matrix products are always in full float32, which every setting permits."""
    global _matmul_precision
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"set_float32_matmul_precision: expected 'highest', 'high' or 'medium', not {precision!r}")
    _matmul_precision = precision


publish(__name__)
