"""Linear algebra, with the signatures of `torch.linalg`."""

from numtensor.base.namespaces import publish
from numtensor.errors import LinAlgError
from numtensor.operations.declaring.declaration import ops_in

__all__ = ["LinAlgError"]

publish(__name__, ops_in("linalg"))
