"""Lets `pickle` load what release 4b3927b wrote, although the modules that it names have moved.

A pickle finds a class or a function by its module and name, as in `numtensor.ops.conversion.unpickle`, and has no hook
for renaming. So each such module has an empty stand-in in `sys.modules`, which looks the name up where it lives now.
The stand-ins are not attributes of the package, so `numtensor.ops` and `numtensor.layout` are free for other uses.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

_TOP = "numtensor"
_TENSOR = "numtensor:Tensor"
_LINALG = "numtensor.linalg"
_OP_FAMILIES = (
    "arithmetic conversion creation einsum elementary geometry indexing inplace joining logic matrices padding "
    "printing products random reductions searching statistics subscript views"
)

# For each old module, the public namespaces in which its functions and classes are found, in order.
_NAMESPACES: dict[str, tuple[str, ...]] = {
    **{f"ops.{family}": (_TOP, _TENSOR, _LINALG) for family in _OP_FAMILIES.split()},
    "ops": (),
    "ops.solvers": (_LINALG,),
    "basics": (),
    "compiler": (),
    "compiler.compiled": (_TOP,),
    "devices": (_TOP,),
    "dlpack": (_TOP,),
    "dtypes": (_TOP,),
    "exchange": (_TOP,),
    "kernels.cpu.threads": (_TOP,),
    "layout": (_TOP,),
    "leaves": (_TENSOR,),
    "legacy": (_TOP, _TENSOR, "numtensor.autograd"),
    "memory_formats": (_TOP,),
    "methods": (),
    "testing.battery": ("numtensor.testing",),
    "world": ("numtensor.distributed",),
}

# What is not public, or is under another name.
_PLACES = {
    "basics.TensorBasics": _TENSOR,
    "compiler.compiled.Compiled": "numtensor.compilation.compiled:Compiled",
    "leaves.RemovableHandle": "numtensor.history.leaves:RemovableHandle",
    "legacy.tensor_type": f"{_TENSOR}.type",
    "methods.TensorMethods": _TENSOR,
    "ops.conversion.cpu": f"{_TENSOR}.cpu",
    "ops.conversion.cuda": f"{_TENSOR}.cuda",
    "ops.conversion.unpickle": "numtensor.operations.conversion:unpickle",
    "ops.reductions.ValuesAndIndices": "numtensor.operations.reductions:ValuesAndIndices",
    "ops.solvers.SignAndLog": "numtensor.operations.solvers:SignAndLog",
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        from pkgutil import resolve_name  # here, since few programs get this far

        old_module = self.__name__.removeprefix("numtensor.")
        if place := _PLACES.get(f"{old_module}.{name}"):
            return resolve_name(place)
        if not name.startswith("_"):  # tools ask every module for `__file__` and the like
            for namespace in map(resolve_name, _NAMESPACES[old_module]):
                if hasattr(namespace, name):
                    return getattr(namespace, name)
        raise AttributeError(f"{self.__name__} has no attribute {name!r}; the module exists only to load old pickles")


def add_moved_modules() -> None:
    for old_module in _NAMESPACES:
        name = f"numtensor.{old_module}"
        sys.modules.setdefault(name, _MovedModule(name))
