"""Function transforms, with the signatures of `torch.func`. They nest in any order."""

from numtensor.base.namespaces import publish
from numtensor.nn.stateless import functional_call, stack_module_state
from numtensor.transforms.forward import jvp
from numtensor.transforms.functionalize import functionalize
from numtensor.transforms.graph import Graph, make_graph
from numtensor.transforms.jacobians import hessian, jacfwd, jacrev, linearize
from numtensor.transforms.reverse import grad, grad_and_value, vjp
from numtensor.transforms.sparse.derivatives import sparse_hessian, sparse_jacobian
from numtensor.transforms.sparse.matrix import SparseMatrix
from numtensor.transforms.taylor.jets import jet, partials
from numtensor.transforms.taylor.traces import divergence, laplacian
from numtensor.transforms.vmap import vmap

__all__ = [
    "Graph",
    "SparseMatrix",
    "divergence",
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jet",
    "jvp",
    "laplacian",
    "linearize",
    "make_graph",
    "partials",
    "sparse_hessian",
    "sparse_jacobian",
    "stack_module_state",
    "vjp",
    "vmap",
]

publish(__name__, deferred={"scan": "numtensor.control.looping"})
