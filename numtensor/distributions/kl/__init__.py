"""The Kullback-Leibler divergence between two distributions, in closed form."""

# ruff: noqa: F401  (importing the formulas registers them)

from numtensor.distributions.kl import across_families, within_families
from numtensor.distributions.kl.dispatch import _KL_REGISTRY, kl_divergence, register_kl
