"""Products are always in full precision, so `matmul.allow_tf32` changes nothing."""

from types import SimpleNamespace

from numtensor.base.namespaces import publish

__all__ = ["matmul"]

matmul = SimpleNamespace(allow_tf32=False)

publish(__name__)
