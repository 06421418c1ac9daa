"""Fits every table of coefficients in `numtensor/kernels/scalar`, in mpmath.

    python -m tools.fit_polynomials                 # says which tables differ from their fits
    python -m tools.fit_polynomials --write DIGAMMA # fits this one, and writes it into its module

A recipe is a function that returns a table. Its decorator names the module in which the table stands.
"""

from tools.fit_polynomials import elementary, special  # noqa: F401  (importing a module registers its recipes)
from tools.fit_polynomials.recipes import RECIPES

__all__ = ["RECIPES"]
