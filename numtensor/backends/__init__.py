"""Switches for libraries that PyTorch uses and numtensor does not. Scripts may set them; they change nothing."""

from numtensor.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
