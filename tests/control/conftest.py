"""Fixtures for the tests of control flow."""

import pytest

from numtensor.compilation import compiled as compiler
from numtensor.compilation import fusion


@pytest.fixture
def traces(monkeypatch):
    """Grows by one with each trace."""
    made, trace = [], compiler.Compiled._trace
    monkeypatch.setattr(compiler.Compiled, "_trace", lambda *args: made.append(1) or trace(*args))
    return made


@pytest.fixture
def fewer_kernels(all_fusions, monkeypatch):
    """Nearly every body would compile fused kernels of its own."""
    if not all_fusions:
        monkeypatch.setattr(fusion, "MAX_OPS", 1)
