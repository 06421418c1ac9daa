"""The public ops: argument checks and composites of primitives, a file for each family."""

from numtensor.operations import (  # noqa: F401  (importing a family declares its ops)
    arithmetic,
    conversion,
    creation,
    einsum,
    elementary,
    geometry,
    indexing,
    inplace,
    joining,
    logic,
    matrices,
    padding,
    products,
    random,
    reductions,
    searching,
    solvers,
    statistics,
    subscript,
    views,
)
