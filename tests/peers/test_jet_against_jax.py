"""`func.jet` has the conventions of JAX's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor

jax = pytest.importorskip("jax")
jax_jet = pytest.importorskip("jax.experimental.jet").jet


@pytest.mark.parametrize("factorial_scaled", [True, False])
def test_two_curves_and_two_results(factorial_scaled):
    def f(xp, x, w):
        h = xp.tanh(x @ w)
        return {"sum": xp.exp(h).sum(), "ratio": xp.sin(h) / (2 + x @ x)}

    rng = np.random.default_rng(0)
    x, w = (list(rng.uniform(-1, 1, (5, *shape)).astype(np.float32)) for shape in ((3,), (3, 2)))

    def results(jet, xp, convert):
        first, second = ([convert(each) for each in terms] for terms in (x, w))
        primals, series = (first[0], second[0]), (first[1:], second[1:])
        return jet(lambda *args: f(xp, *args), primals, series, factorial_scaled=factorial_scaled)

    values, terms = results(numtensor.func.jet, numtensor, numtensor.tensor)
    wanted_values, wanted_terms = results(jax_jet, jax.numpy, jax.numpy.asarray)
    for name in wanted_values:
        assert_allclose(values[name].numpy(), wanted_values[name], rtol=1e-5)
        assert type(terms[name]) is type(wanted_terms[name]) is list
        assert_allclose(numtensor.stack(terms[name]).numpy(), np.stack(wanted_terms[name]), rtol=1e-4, atol=1e-5)
