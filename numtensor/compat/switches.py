"""Switches for choices that numtensor does not have to make. Each keeps its value, so that a program can restore it."""

from __future__ import annotations

from types import SimpleNamespace

_DEBUG_MODES = ("default", "warn", "error")
_settings = SimpleNamespace(is_deterministic=False, only_warns=False, interop_threads=1, warns_always=False)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Records the wish. Every op already gives the same bits on each run, so none has to change, warn or raise."""
    if not isinstance(mode, bool) or not isinstance(warn_only, bool):
        raise TypeError(f"use_deterministic_algorithms: expected bools, got {mode!r} and warn_only={warn_only!r}")
    _settings.is_deterministic = mode
    _settings.only_warns = warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return _settings.is_deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return _settings.only_warns


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms` by "default", "warn" or "error", or by 0, 1 or 2."""
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(
            f"set_deterministic_debug_mode: expected 0, 1, 2 or one of {_DEBUG_MODES}, not {debug_mode!r}"
        )
    level = _DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    use_deterministic_algorithms(level > 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """0 if deterministic algorithms were not asked for, 1 if with `warn_only`, and otherwise 2."""
    return 0 if not _settings.is_deterministic else 1 if _settings.only_warns else 2


def set_num_interop_threads(count: int, /) -> None:
    """Records the limit. numtensor starts no threads that run ops side by side."""
    if not isinstance(count, int) or count < 1:
        raise RuntimeError(f"set_num_interop_threads: expected a positive int, got {count!r}")
    _settings.interop_threads = count


def get_num_interop_threads() -> int:
    return _settings.interop_threads


def set_flush_denormal(mode: bool, /) -> bool:
    """Returns False, which says that subnormal numbers cannot be flushed."""
    return False
