"""The methods that ops declare. Type checkers read them from declared.pyi, which is generated."""

from numtensor.operations.declaring.declaration import ops_in
from numtensor.tensor_api.unloaded import UnloadedMethod

_METHODS = ops_in("Tensor")
DeclaredMethods = type("DeclaredMethods", (), {name: UnloadedMethod(name, _METHODS.__getitem__) for name in _METHODS})
