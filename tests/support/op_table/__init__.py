"""One row for each public op: samples, a NumPy reference, and bad inputs.

    for op in OPS:
        for case in op.cases("float32"):
            assert_matches(case(*case.tensors(device="cpu")), case.expected(), case)

A case is a function of its tensors alone, so it can go straight into a transform or a compiler.
"""

from tests.support.op_table import (
    complex,
    creation,
    decompositions,
    fourier,
    indexing,
    linalg,
    nn,
    orders,
    pointwise,
    random,
    reductions,
    samples,
    shape,
    special,
    spellings,
    views,
)
from tests.support.op_table.comparing import as_list, assert_matches
from tests.support.op_table.operands import ALL, COMPLEX, FLOATS
from tests.support.op_table.rows import Case, Op

OPS = [
    complex.with_complex(op)
    for family in (
        pointwise,
        complex,
        reductions,
        orders,
        samples,
        spellings,
        views,
        shape,
        indexing,
        linalg,
        decompositions,
        creation,
        fourier,
        nn,
        special,
    )
    for op in family.OPS
]
# Their references give bounds in place of values.
RANDOM_OPS = list(map(complex.with_complex, random.OPS + decompositions.RANDOM_OPS))

__all__ = ["ALL", "COMPLEX", "FLOATS", "OPS", "RANDOM_OPS", "Case", "Op", "as_list", "assert_matches"]
