"""Products are always in full precision, so `matmul.allow_tf32` changes nothing."""

from types import SimpleNamespace

__all__ = ["matmul"]

matmul = SimpleNamespace(allow_tf32=False)
