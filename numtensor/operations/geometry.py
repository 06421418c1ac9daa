"""Points and vectors: distances, cross products and grids."""

from __future__ import annotations

from numtensor.base.layout import broadcast_shapes
from numtensor.core.dispatch import apply2
from numtensor.core.primitive import backend_of
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.dims import wrap_dim
from numtensor.operations.arguments.scalars import as_scalar, require_that
from numtensor.operations.arguments.tensors import as_tensors, require_floats, require_inexact, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import roll, stack
from numtensor.operations.statistics import vector_norm
from numtensor.operations.views import broadcast_tensors, meshgrid
from numtensor.primitives.distances import DISTANCES
from numtensor.primitives.pointwise import where
from numtensor.primitives.retyping import real_part
from numtensor.primitives.views import expand


@op("numtensor", "Tensor", widens=True)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of input - other."""
    return vector_norm(require_inexact(input) - require_inexact(other), p)


def has_distance_kernel(a: Tensor, b: Tensor, p: Operand) -> bool:
    own, other = a._layout, b._layout
    if isinstance(p, Tensor) or p not in (1, 2) or not (own.numel and other.numel):
        return False
    if 1 in (own.shape[-2], other.shape[-2]):  # the differences to one point cost less than packing the others
        return False
    return own.dtype is other.dtype and own.device == other.device and own.dtype in backend_of(a).distances.dtypes


@op("numtensor", widens=True)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The pairwise p-norm distances (..., P, R) between the rows of (..., P, M) and (..., R, M).

    `compute_mode` has no effect. All P * R * M differences are computed, which is accurate even for close points.
    """
    a, b = (require_floats(require_rank(name, x, 2)) for name, x in (("x1", x1), ("x2", x2)))
    if a.shape[-1] != b.shape[-1]:
        raise RuntimeError(f"x1 and x2 must have as many columns, not {a.shape[-1]} and {b.shape[-1]}")
    order = as_scalar("p", p, a)
    require_that(order >= 0, "p", order, "must not be negative", RuntimeError)
    if has_distance_kernel(a, b, order):
        stack = broadcast_shapes("cdist", [a.shape[:-2], b.shape[:-2]])
        a, b = (expand(x, (*stack, *x.shape[-2:])) for x in (a, b))
        return apply2(DISTANCES, a, b, int(p))
    return vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@op("numtensor", "Tensor", out=True, widens=True)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`, which by default is the first dim of size 3."""
    shapes = input._layout.shape, other._layout.shape
    along = (shapes[0].index(3) if 3 in shapes[0] else 0) if dim is None else wrap_dim(dim, len(shapes[0]))
    if len(shapes[0]) != len(shapes[1]) or any(shape[along : along + 1] != (3,) for shape in shapes):
        raise RuntimeError(f"{list(shapes[0])} and {list(shapes[1])} must have one rank, and size 3 in the same dim")
    a, b = broadcast_tensors(input, other)
    return roll(a * roll(b, -1, along) - roll(a, -1, along) * b, -1, along)


@op("numtensor")
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector, in the order of `itertools.product`."""
    vectors = [require_rank("each tensor", x, 1, 1) for x in as_tensors(tensors)]
    if len(vectors) == 1:
        return vectors[0].clone()
    return stack([grid.flatten() for grid in meshgrid(vectors, indexing="ij")], 1)


@op("numtensor", "Tensor", out=True, in_place=True, widens=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: Operand) -> Tensor:
    """A copy in which each slice along `dim` whose p-norm exceeds `maxnorm` is scaled by maxnorm / (norm + 1e-7)."""
    own = require_rank("input", input, 2)._layout
    dim = wrap_dim(dim, own.ndim)
    x = require_inexact(input)
    order, limit = as_scalar("p", p, real_part(x)), as_scalar("maxnorm", maxnorm, real_part(x))
    require_that(order > 0, "p", order, "must be positive", RuntimeError)
    require_that(limit >= 0, "maxnorm", limit, "must not be negative", RuntimeError)
    norms = vector_norm(x, p, [each for each in range(own.ndim) if each != dim], True)
    return x * where(norms > limit, limit / (norms + 1e-7), 1)
