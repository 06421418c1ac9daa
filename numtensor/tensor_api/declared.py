"""The methods that ops declare. Type checkers read them from declared.pyi, which is generated."""

from numtensor.operations.declaring.declaration import ops_in
from numtensor.tensor_api import legacy  # noqa: F401  (it declares `type` and `new`)

DeclaredMethods = type("DeclaredMethods", (), ops_in("Tensor"))
