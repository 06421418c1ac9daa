"""Exceptions that callers may want to tell apart. Each is also the type that PyTorch raises."""

from __future__ import annotations

import sys

op_wrappers: set[int] = set()  # the ids of the code around public ops, which puts their names into errors
_DEEPEST_OP = 12  # calls between a public op and its kernels


def running_op() -> str | None:
    """The name of the public op that led to this call, for an error that will be raised after it has returned."""
    frame = sys._getframe(1)
    for _ in range(_DEEPEST_OP):
        if (caller := frame.f_back) is None:
            break
        if id(caller.f_code) in op_wrappers:
            return frame.f_code.co_name
        frame = caller
    return None


class OutOfMemoryError(RuntimeError, MemoryError):
    """A tensor does not fit in memory."""


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


class BatchedValueError(RuntimeError):
    """Python asked for the one value of a tensor that has a different value for each sample of a vmap."""


class NotOneElementError(RuntimeError, ValueError):
    """A tensor is used as a number. PyTorch raises either base class, and matplotlib catches the second."""


class BadIndexError(IndexError, RuntimeError):
    """An index tensor points outside a dim. PyTorch raises either base class, depending on the op."""


class LinAlgError(RuntimeError):
    """A matrix is singular, or not positive definite."""
