"""For ops that do less work if they know the values of their indices, and can also do without."""

from __future__ import annotations

from numtensor.core.state import state


def may_read() -> bool:
    """Whether values may decide shapes. Under a transform they may be batched, and a trace is replayed on others."""
    return state.level is None and not any(observer.traces for observer in state.observers)
