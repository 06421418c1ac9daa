"""Linear algebra, with the signatures of `torch.linalg`."""

from numtensor.base.namespaces import publish
from numtensor.errors import LinAlgError
from numtensor.kernels.cpu.matrices import plans  # noqa: F401  (a traced call must not be the first to import it)
from numtensor.operations.declaring.declaration import ops_in

__all__ = ["LinAlgError"]

publish(__name__, ops_in("linalg"))
