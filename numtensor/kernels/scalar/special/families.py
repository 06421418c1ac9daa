"""The families of orthogonal polynomials, by the numbers that their kernel takes. Nothing here imports Numba."""

CHEBYSHEV_T, CHEBYSHEV_U, CHEBYSHEV_V, CHEBYSHEV_W, LEGENDRE, HERMITE_H, HERMITE_HE, LAGUERRE = range(8)
SHIFTED = 8  # added to a family, it makes the argument 2 x - 1

# A recurrence takes a step for each degree. The values of Chebyshev's polynomials take one for each of its bits.
HIGHEST_DEGREE = 100_000
HIGHEST_CHEBYSHEV_DEGREE = 2**40
