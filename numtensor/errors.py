"""The exceptions of numtensor, each also of the type that PyTorch raises, and the errors for names that it lacks."""

from __future__ import annotations

import sys
from typing import Any

op_wrappers: set[int] = set()  # the ids of the code around public ops, which puts their names into errors
_DEEPEST_OP = 13  # calls between a public op and its kernels, or another op that it uses


def running_op() -> str | None:
    """The name of the outermost public op that led to this call, for an error that comes after it has returned."""
    name = None
    frame = sys._getframe(1)
    frames_left = _DEEPEST_OP
    while frames_left and (caller := frame.f_back) is not None:
        frames_left -= 1
        if id(caller.f_code) in op_wrappers:
            name = frame.f_code.co_name
            frames_left = _DEEPEST_OP
        frame = caller
    return name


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


def no_values_message(doing: str) -> str:
    return (
        f"{doing} needs values, and a tensor on the meta device has none. Give a module memory with "
        "to_empty(device=...) and then initialise it, or use load_state_dict(..., assign=True)."
    )


# Members of PyTorch's Tensor that get `missing_name_error` if ours lacks them, so a name may stay here once it exists.
# They are listed because a `__getattr__` on the class would slow down every attribute of every tensor.
PYTORCH_TENSOR_NAMES = """
as_strided_ ccol_indices chalf coalesce col_indices crow_indices dense_dim dequantize hardshrink hash_tensor indices
int_repr is_coalesced q_scale q_zero_point qscheme row_indices share_memory_ smm sparse_dim sparse_mask sspaddmm
to_mkldnn to_padded_tensor to_sparse to_sparse_coo to_sparse_csc to_sparse_csr values
"""


def _where_to_look(listed_by: str) -> str:
    return (
        f"numtensor has a part of PyTorch's API: docs/api.md lists the namespaces, and dir({listed_by}) the names "
        "here. For replacements, see docs/limits.md."
    )


def missing_name_error(owner: str, name: str, listed_by: str) -> AttributeError:
    return AttributeError(f"{owner} has no attribute {name!r}. {_where_to_look(listed_by)}")


def missing_module_error(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(f"No module named {name!r}. {_where_to_look(name.rpartition('.')[0])}", name=name)


class MissingMember:
    """Stands in a class for what it lacks. `hasattr` is false for it, and an instance may still set the name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        raise missing_name_error(f"{owner.__name__!r} object", self.name, "tensor")


def mark_missing(cls: type, names: str) -> None:
    absent = {name for name in names.split() if not hasattr(cls, name)}
    for name in absent:
        setattr(cls, name, MissingMember(name))
    cls.__dir__ = lambda self: [name for name in object.__dir__(self) if name not in absent or hasattr(self, name)]  # type: ignore[method-assign, assignment, misc]
