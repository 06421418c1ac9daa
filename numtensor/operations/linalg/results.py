"""The named tuples of `linalg`, with PyTorch's fields."""

from collections import namedtuple

Eigenpairs = namedtuple("Eigenpairs", "eigenvalues eigenvectors")
SvdFactors = namedtuple("SvdFactors", "U S Vh")
SvdFactorsWithV = namedtuple("SvdFactorsWithV", "U S V")
LeastSquares = namedtuple("LeastSquares", "solution residuals rank singular_values")
QrFactors = namedtuple("QrFactors", "Q R")
Reflectors = namedtuple("Reflectors", "a tau")
LuFactors = namedtuple("LuFactors", "P L U")
LuAndPivots = namedtuple("LuAndPivots", "LU pivots")
LuAndInfo = namedtuple("LuAndInfo", "LU pivots info")
LdlAndPivots = namedtuple("LdlAndPivots", "LD pivots")
LdlAndInfo = namedtuple("LdlAndInfo", "LD pivots info")
CholeskyAndInfo = namedtuple("CholeskyAndInfo", "L info")
InverseAndInfo = namedtuple("InverseAndInfo", "inverse info")
SolutionAndInfo = namedtuple("SolutionAndInfo", "result info")
SolutionAndMatrix = namedtuple("SolutionAndMatrix", "solution cloned_coefficient")
