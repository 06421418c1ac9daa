"""Lets `pickle` load what release 4b3927b wrote, although the modules that it names have moved.

A pickle finds a class or a function by its module and name, as in `numtensor.ops.conversion.unpickle`, and has no hook
for renaming. So each such module has an empty stand-in in `sys.modules`, which looks the name up where it lives now.
The stand-ins are not attributes of the package, so `numtensor.ops` and `numtensor.layout` are free for other uses.

Tools walk `sys.modules` and ask each module for some attribute, and an import would break their loop. So a stand-in
imports only for a name that the old module had.
"""

from __future__ import annotations

import importlib
import sys
from operator import attrgetter
from types import ModuleType
from typing import Any

from numtensor.base.namespaces import is_deferred

_TOP = "numtensor"
_TENSOR = "numtensor:Tensor"
_OP_FAMILIES = (
    "arithmetic conversion creation einsum elementary geometry indexing inplace joining logic matrices padding "
    "printing products random reductions searching statistics subscript views"
)
_SOLVERS = "cholesky det inv norm slogdet solve solve_triangular"
_AFFINE = "bilinear embedding linear one_hot"
_PROCESS_GROUP = "destroy_process_group get_rank get_world_size init_process_group is_available is_initialized"

# For each old module, the public namespaces in which its functions and classes are found, in order. None is deferred.
_NAMESPACES: dict[str, tuple[str, ...]] = {
    **{f"ops.{family}": (_TOP, _TENSOR) for family in _OP_FAMILIES.split()},
    "ops": (),
    "ops.solvers": (),
    "basics": (),
    "compiler.compiled": (),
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
    "nn.functional.affine": (),
    "testing.battery": (),
    "world": (),
}

# What is not public, is under another name, or is imported on first use.
_PLACES = {
    **{f"ops.solvers.{name}": f"numtensor.linalg:{name}" for name in _SOLVERS.split()},
    **{f"nn.functional.affine.{name}": f"numtensor.nn.functional:{name}" for name in _AFFINE.split()},
    **{f"world.{name}": f"numtensor.distributed:{name}" for name in _PROCESS_GROUP.split()},
    "basics.TensorBasics": _TENSOR,
    "compiler.compiled.Compiled": "numtensor.compilation.compiled:Compiled",
    "compiler.compiled.compile": "numtensor:compile",
    "leaves.RemovableHandle": "numtensor.history.leaves:RemovableHandle",
    "legacy.tensor_type": f"{_TENSOR}.type",
    "methods.TensorMethods": _TENSOR,
    "ops.conversion.cpu": f"{_TENSOR}.cpu",
    "ops.conversion.cuda": f"{_TENSOR}.cuda",
    "ops.conversion.unpickle": "numtensor.operations.conversion:unpickle",
    "ops.reductions.ValuesAndIndices": "numtensor.operations.reductions:ValuesAndIndices",
    "ops.solvers.SignAndLog": "numtensor.operations.solvers:SignAndLog",
    "ops.statistics.matrix_norm": "numtensor.linalg:matrix_norm",
    "ops.statistics.vector_norm": "numtensor.linalg:vector_norm",
    "testing.battery.check_op": "numtensor.testing:check_op",
}


def _resolve(place: str) -> Any:
    """`pkgutil.resolve_name`, without the import of `pkgutil`."""
    module, _, attributes = place.partition(":")
    found = importlib.import_module(module)
    return attrgetter(attributes)(found) if attributes else found


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        old_module = self.__name__.removeprefix("numtensor.")
        if place := _PLACES.get(f"{old_module}.{name}"):
            return _resolve(place)
        if not name.startswith("_"):  # tools ask every module for `__file__` and the like
            for namespace in map(_resolve, _NAMESPACES[old_module]):
                if name in dir(namespace) and not is_deferred(namespace, name):
                    return getattr(namespace, name)
        raise AttributeError(f"{self.__name__} has no attribute {name!r}; the module exists only to load old pickles")


def add_moved_modules() -> None:
    for old_module in _NAMESPACES:
        name = f"numtensor.{old_module}"
        sys.modules.setdefault(name, _MovedModule(name))
