"""The named tuples in which ops give several results."""

from typing import TYPE_CHECKING

from numtensor.base.namespaces import publish

if TYPE_CHECKING:  # each is imported on first use
    from numtensor.operations.histograms import Histogram
    from numtensor.operations.reductions import MinAndMax, ValuesAndIndices
    from numtensor.operations.representation import MantissaAndExponent
    from numtensor.operations.solvers import SignAndLog

__all__ = ["Histogram", "MantissaAndExponent", "MinAndMax", "SignAndLog", "ValuesAndIndices"]

_DEFERRED = dict.fromkeys(
    (
        "CholeskyAndInfo", "Eigenpairs", "InverseAndInfo", "LdlAndInfo", "LdlAndPivots", "LeastSquares", "LuAndInfo",
        "LuAndPivots", "LuFactors", "QrFactors", "Reflectors", "SolutionAndInfo", "SolutionAndMatrix", "SvdFactors",
        "SvdFactorsWithV",
    ),
    "numtensor.operations.linalg.results",
)  # fmt: skip

publish(__name__, deferred=_DEFERRED)
