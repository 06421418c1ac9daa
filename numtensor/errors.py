"""Exceptions that callers may want to tell apart. Each is also the type that PyTorch raises."""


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
