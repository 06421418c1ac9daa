"""Fixtures for the tests of `compile`."""

import pytest

from numtensor.compilation import compiled as compiler


@pytest.fixture
def traces(monkeypatch):
    """Grows by one with each trace."""
    made, trace = [], compiler.Compiled._trace
    monkeypatch.setattr(compiler.Compiled, "_trace", lambda *args: made.append(1) or trace(*args))
    return made
