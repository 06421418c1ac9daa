"""The code and the native objects that are known to depend on their arguments alone, and to change nothing else."""

from __future__ import annotations

import _string  # type: ignore[import-not-found]
import abc
import bisect
import builtins
import cmath
import collections
import enum
import functools
import heapq
import itertools
import math
import operator
import os
import re
import struct
import sys
import sysconfig
import types
import weakref
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core import devices
from numtensor.core.primitive import Primitive
from numtensor.operations.declaring.declaration import DECLARATIONS


class Role(enum.Enum):
    """How the Python code of a module is treated."""

    FOLLOWED = enum.auto()  # instruction by instruction
    LIBRARY = enum.auto()  # numtensor, which tells the tracer what it does
    PURE = enum.auto()
    KERNELS = enum.auto()  # makes and runs kernels, whose results follow from their operands


# The first prefix that fits decides.
_ROLES = {
    ("numtensor.kernels.", "numba.", "llvmlite."): Role.KERNELS,
    # These keep registries and switches in ordinary Python objects, which a guard must check as it does a user's.
    (
        "numtensor.compat.functional_modules.", "numtensor.compat.operators.", "numtensor.compat.switches.",
        "numtensor.compat.trees.",
    ): Role.FOLLOWED,
    ("numtensor.distributions.",): Role.FOLLOWED,  # its objects hold tensors in plain attributes, as users' do
    ("numtensor.",): Role.LIBRARY,
    (
        "numpy.random.", "numpy.testing.", "numpy.ctypeslib.", "numpy.f2py.", "numpy._core.memmap.", "numpy.lib.npyio.",
        "numpy.lib._npyio_impl.", "numpy.lib._format_impl.", "numpy.lib.format.", "numpy.lib._datasource.",
        "numpy.lib._utils_impl.", "numpy._core.records.",
    ): Role.FOLLOWED,
    ("numpy.", "abc.", "re.", "typing.", "typing_extensions."): Role.PURE,
}  # fmt: skip
# Functions of trusted modules that use state which no guard covers. None stands for all of a module or package.
_IMPURE_FUNCTIONS: dict[str, tuple[str, ...] | None] = {
    "numtensor.serialization": None,
    "numtensor.hub": None,
    "numtensor.utils.tensorboard": None,
    "numtensor.profiler": None,
    "numtensor.autograd.edges": ("get_gradient_edge",),
    "numtensor.autograd.multithreading": ("is_multithreading_enabled",),
    "numtensor.autograd.saved_hooks": None,
    "numtensor.history.nodes": ("next_functions", "variable", "metadata", "output_nr", "add_hook"),
    "numtensor.nn.global_hooks": None,
    "numtensor.nn.hooks": ("global_hooks",),
    "numtensor.optim.hooks": ("global_hooks", "add_global"),
    "numtensor.utils.data.dataloader": None,
    "numtensor.utils.data.sampler": None,
    "numtensor.cpu": ("empty_cache",),
    "numtensor.cuda": ("synchronize",),
    "numtensor.cuda.memory": None,
    "numtensor.interop.mpi.world": ("init_process_group", "destroy_process_group"),
    "numtensor.operations.random": ("get_state", "initial_seed"),
    "numtensor.operations.printing": ("set_printoptions",),
    "numpy._core.arrayprint": ("set_printoptions", "get_printoptions"),
    "numpy._core._ufunc_config": ("seterr", "geterr", "seterrcall", "geterrcall", "setbufsize", "getbufsize"),
}
# Attributes of trusted objects that lead to files, addresses or the interpreter's insides.
IMPURE_ATTRIBUTES = frozenset((
    "tofile", "dump", "ctypes", "__array_interface__", "_version", "__globals__", "__closure__", "__builtins__",
    "__subclasses__", "tb_frame", "gi_frame", "cr_frame", "cache_info", "cache_clear",
))  # fmt: skip

_NATIVE_FUNCTIONS = (
    types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType,
    types.GetSetDescriptorType, types.MemberDescriptorType,
)  # fmt: skip
_IMPURE_NAMES = (
    "print", "input", "open", "breakpoint", "exec", "eval", "compile", "locals", "__import__", "fromfile", "datetime64",
    "FrameType", "lru_cache", "_lru_cache_wrapper",
)  # fmt: skip
_PURE_MODULES = (builtins, bisect, cmath, collections, functools, heapq, itertools, math, operator, struct, types, np)
_HEAP_TYPE = 1 << 9
_TUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])
_STATELESS = (object, operator.itemgetter, _TUPLE_FIELD, type(vars(abc.ABC)["_abc_impl"]))
_NUMPY_DISPATCHER = type(np.sum)
_PLAIN_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, range, type(...)))
_native_classes: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


def is_native(kind: type) -> bool:
    """Whether compiled code defines the class, so that its instances may hold state that no attribute shows."""
    if kind not in _native_classes:
        _native_classes[kind] = not kind.__flags__ & _HEAP_TYPE or _has_native_members(kind)
    return _native_classes[kind]


def _has_native_members(kind: type) -> bool:
    for name, member in vars(kind).items():
        if type(member) is types.BuiltinFunctionType and member.__self__ is kind:
            return True
        is_own = type(member) in _NATIVE_FUNCTIONS and getattr(member, "__objclass__", None) is kind
        if is_own and type(member) is not types.MemberDescriptorType and name not in ("__dict__", "__weakref__"):
            return True
    return False


def native_base(kind: type) -> type:
    """The class that decides what an instance holds besides its attributes."""
    return next(base for base in kind.__mro__ if is_native(base) and base.__module__ != "typing")


_PURE_NATIVES: dict[int, Any] = {
    id(member): member
    for module in _PURE_MODULES
    for name, member in vars(module).items()
    if name not in _IMPURE_NAMES
    and (type(member) is types.BuiltinFunctionType or (isinstance(member, type) and is_native(member)))
}
_PURE_NATIVES |= {
    id(member): member
    for member in (
        NotImplemented, sys.exc_info, sys.exception, sys.intern, sys.float_info, sys.version_info, os.fspath,
        weakref.ref, re.Pattern, *vars(_string).values(),
    )
}  # fmt: skip


def is_atom(value: Any) -> bool:
    """Whether it cannot change, and equal ones cannot be told apart."""
    kind = type(value)
    return kind in _PLAIN_ATOMS or (
        issubclass(kind, (np.generic, np.dtype, dtypes.dtype, devices.device)) and not issubclass(kind, np.void)
    )


@functools.cache
def _role_by_name(module: str) -> Role:
    return next((role for prefixes, role in _ROLES.items() if f"{module}.".startswith(prefixes)), Role.FOLLOWED)


def role_of(namespace: dict[str, Any]) -> Role:
    """Of the code that has these globals. A name alone proves nothing: they must be those of the imported module."""
    name = namespace.get("__name__")
    if type(name) is not str or (role := _role_by_name(name)) is Role.FOLLOWED:
        return Role.FOLLOWED
    return role if getattr(sys.modules.get(name), "__dict__", None) is namespace else Role.FOLLOWED


def is_standard(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """Whether Python's own library holds the code, or has written it for a named tuple."""
    path = code.co_filename
    if path.startswith(_STANDARD_LIBRARY):
        return not path.removeprefix(_STANDARD_LIBRARY).startswith(("site-packages", "dist-packages"))
    return path.startswith("<frozen ") or "_tuple_new" in namespace


def is_impure(module: str, function: str) -> bool:
    """For a function of a trusted module."""
    for prefix, names in _IMPURE_FUNCTIONS.items():
        if f"{module}.".startswith(f"{prefix}.") and (names is None or function in names):
            return True
    return False


def _is_exported(value: Any) -> bool:
    """Whether a trusted module has this class or function under its own name."""
    namespace = getattr(sys.modules.get(str(value.__module__)), "__dict__", {})
    return namespace.get(value.__name__) is value and role_of(namespace) is not Role.FOLLOWED


def is_trusted_class(kind: type) -> bool:
    if is_native(kind):
        return id(kind) in _PURE_NATIVES or kind.__module__ in ("typing", "numpy.dtypes")
    return kind is not np.memmap and _is_exported(kind)


def makes_seeded_generator(function: Any, seed: Any) -> bool:
    """Whether the call is `default_rng(0)`, which draws the same numbers each time."""
    is_fixed = all(type(each) is int for each in (seed if type(seed) is tuple else (seed,)))
    return is_fixed and "numpy.random" in sys.modules and function is np.random.default_rng


def is_of_numpy(value: Any) -> bool:
    if type(value) is types.ModuleType:
        return value.__name__.partition(".")[0] == "numpy"
    return issubclass(type(value), (np.ndarray, np.generic, np.ufunc, _NUMPY_DISPATCHER))


def is_followed(value: Any) -> bool:
    return type(value) is types.FunctionType and role_of(value.__globals__) is Role.FOLLOWED


def is_constant(value: Any) -> bool:
    """Whether it is pure and holds nothing that could change, so that its identity says all."""
    kind = type(value)
    if id(value) in _PURE_NATIVES or kind in (Layout, types.CodeType, re.Pattern, types.GenericAlias, types.UnionType):
        return True
    if issubclass(kind, type):
        return is_trusted_class(value)
    if kind is types.FunctionType:
        role = role_of(value.__globals__)
        return role in (Role.LIBRARY, Role.PURE) and (
            not value.__closure__ or value in DECLARATIONS or _is_exported(value)
        )
    if kind is np.ufunc:
        return not value.__name__.endswith("(vectorized)")  # which calls a Python function
    if kind is _NUMPY_DISPATCHER:
        return type(value.__wrapped__) is types.BuiltinFunctionType or is_constant(value.__wrapped__)
    if kind in _NATIVE_FUNCTIONS:
        owner = value.__self__ if kind is types.BuiltinFunctionType else value.__objclass__
        is_slot = kind in (types.MemberDescriptorType, types.GetSetDescriptorType) and not is_native(owner)
        return is_slot or (isinstance(owner, type) and is_constant(owner) and value.__name__ not in IMPURE_ATTRIBUTES)
    return issubclass(kind, Primitive) or kind in _STATELESS or kind.__module__ == "typing"
