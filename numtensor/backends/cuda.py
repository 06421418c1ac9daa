"""Products are always in full precision, so `matmul.allow_tf32` changes nothing."""

from types import SimpleNamespace

matmul = SimpleNamespace(allow_tf32=False)
