"""The leading singular values of a large matrix, from a random sketch (Halko, Martinsson and Tropp, 2011)."""

from __future__ import annotations

from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.linalg.factorisations import qr
from numtensor.operations.linalg.spectra import svd
from numtensor.operations.products import product
from numtensor.operations.random import Generator, randn
from numtensor.operations.solvers import matrices
from numtensor.primitives.solvers import adjoint

MOST_ROUNDS = 10_000  # a few are usual


def leading_factors(a: Tensor, q: int, niter: int, generator: Generator | None) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V, for at most `q` values."""
    m, n = matrices(a)._layout.shape[-2:]
    if as_int("q", q) < 0 or as_int("niter", niter) < 0:
        raise ValueError(f"q and niter must not be negative, got {q} and {niter}")
    if niter > MOST_ROUNDS:
        raise ValueError(f"niter can be at most {MOST_ROUNDS}, not {niter}; for exact factors use linalg.svd")

    def mirrored(basis: Tensor) -> Tensor:
        """a.mH @ basis, with no copy of a complex `a`."""
        return adjoint(product(adjoint(basis), a))

    sketch = randn(n, min(q, m, n), generator=generator, dtype=a.dtype, device=a.device)
    basis = qr(product(a, sketch)).Q
    for _ in range(niter):  # each round weakens the smaller values, and each QR keeps them from drowning in rounding
        basis = qr(product(a, qr(mirrored(basis)).Q)).Q
    v, values, uh = svd(mirrored(basis), full_matrices=False)
    return product(basis, adjoint(uh)), values, v
