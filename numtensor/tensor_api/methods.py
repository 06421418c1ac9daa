"""Attaches Tensor's public members, and lists those that no op declares: history, copying, printing and protocols."""

from __future__ import annotations

import builtins
from types import FunctionType
from typing import TYPE_CHECKING, Any

from numtensor.base import first_use
from numtensor.core.overriding import classes
from numtensor.core.overriding.diverting import overridable
from numtensor.core.tensor import Tensor
from numtensor.errors import PYTORCH_TENSOR_NAMES, mark_missing
from numtensor.history import leaves, nodes, repointing
from numtensor.interop import dlpack, exchange
from numtensor.operations import complex, conversion, printing, retyping, subscript, views
from numtensor.operations.arguments.tensors import not_a_tensor
from numtensor.operations.declaring.border import general_border
from numtensor.tensor_api import numpy_functions, storages
from numtensor.tensor_api.basics import TensorBasics
from numtensor.tensor_api.declared import DeclaredMethods
from numtensor.tensor_api.operators import TensorOperators
from numtensor.tensor_api.subclassing import TensorSubclassing
from numtensor.tensor_api.unloaded import UnloadedMethod

if TYPE_CHECKING:
    from numtensor.autograd.gradients import tensor_backward


def _load_backward(name: str) -> Any:
    """It brings in the whole engine."""
    method = first_use.load("numtensor.autograd.gradients").tensor_backward
    _make_overridable(name, method)
    return method


def _set_data(self: Tensor, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise not_a_tensor("data", value)
    repointing.set_data(self, value)


def _set_real(self: Tensor, value: Any) -> None:
    retyping.real(self)[...] = value


def _set_imag(self: Tensor, value: Any) -> None:
    retyping.imag(self)[...] = value


def _set_requires_grad(self: Tensor, value: bool) -> None:
    leaves.requires_grad_(self, value)


_property: Any = property  # type checkers cannot see through a call of it, so an annotation gives the type


class TensorMethods(TensorSubclassing, TensorBasics, TensorOperators, DeclaredMethods):
    """Type checkers take this for the base of Tensor. At run time its members are copied to Tensor."""

    __array_priority__ = 1000  # for the array types whose operators do not ask `__array_ufunc__`
    __array_ufunc__ = numpy_functions.array_ufunc
    __array__ = conversion.as_array
    __array_function__ = numpy_functions.array_function
    __cuda_array_interface__ = property(exchange.cuda_array_interface)
    __dlpack__, __dlpack_device__ = dlpack.to_capsule, dlpack.dlpack_device
    __complex__ = conversion.as_complex
    __float__ = conversion.as_float
    __hash__ = object.__hash__
    __repr__ = printing.describe
    __format__ = printing.formatted
    __reduce__ = conversion.pickled
    __copy__ = conversion.shallow_copy
    __deepcopy__ = conversion.deep_copy
    __getitem__ = subscript.getitem
    __setitem__ = subscript.setitem

    T: Tensor = _property(views.T)
    mT: Tensor = _property(general_border(views.mT, "mT", takes_out=False))
    H: Tensor = _property(general_border(complex.H, "H", takes_out=False))
    mH: Tensor = _property(complex.adjoint)
    real: Tensor = _property(retyping.real, _set_real)
    imag: Tensor = _property(retyping.imag, _set_imag)
    data: Tensor = _property(
        repointing.get_data, _set_data, doc="`detach()`. Assigning to it replaces the memory and keeps the graph."
    )
    grad: Tensor | None = _property(leaves.read_grad, leaves.assign_grad, lambda self: leaves.assign_grad(self, None))
    grad_fn = property(nodes.grad_fn)
    output_nr: builtins.int = _property(nodes.output_nr)
    is_leaf: builtins.bool = _property(leaves.is_leaf)
    requires_grad: builtins.bool = _property(leaves.requires_grad, _set_requires_grad)
    retains_grad: builtins.bool = _property(leaves.retains_grad)
    _set_class = classes.set_class
    if TYPE_CHECKING:
        backward = tensor_backward
    else:
        backward = UnloadedMethod("backward", _load_backward)
    detach_ = leaves.detach_
    register_hook = leaves.register_hook
    register_post_accumulate_grad_hook = nodes.register_post_accumulate_grad_hook
    requires_grad_ = leaves.requires_grad_
    retain_grad = leaves.retain_grad
    set_ = storages.set_
    storage = storages.storage
    untyped_storage = storages.untyped_storage


# These make or keep an instance's class themselves, or leave it to the methods that they call.
_NOT_OVERRIDABLE = ("__copy__", "__deepcopy__", "__iter__", "__reduce__", "_set_class")


def _make_overridable(name: str, member: Any) -> None:
    """`__torch_function__` hears of a property by its `__get__` and `__set__`."""
    if isinstance(member, property):
        for function, reported in ((member.fget, member.__get__), (member.fset, member.__set__)):
            if isinstance(function, FunctionType):
                overridable(function, reported)
    elif isinstance(member, FunctionType) and name not in _NOT_OVERRIDABLE:
        if member.__name__ not in vars(TensorBasics):  # or it is a second name, as `nelement` is
            member.__name__ = name
        overridable(member)


def _attach_members() -> None:
    for part in (TensorSubclassing, TensorBasics, TensorOperators, DeclaredMethods, TensorMethods):
        for name, member in vars(part).items():
            if name not in ("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__"):
                setattr(Tensor, name, member)
                if part in (TensorBasics, TensorMethods):
                    _make_overridable(name, member)
    mark_missing(Tensor, " ".join(set(PYTORCH_TENSOR_NAMES.split()) - vars(Tensor).keys()))  # it would load the others


_attach_members()
