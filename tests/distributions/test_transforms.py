"""Transforms against their own Jacobians, and the constraints that they map onto."""

import gc
import pickle
import weakref

import pytest

import numtensor as torch
from numtensor import distributions as d
from numtensor.distributions import constraints, utils
from numtensor.testing import assert_close
from tests.support.distributions import TRANSFORMS, input_for


def free_coordinates(transform, y):
    """Without those that the others determine."""
    codomain = getattr(transform.codomain, "base_constraint", transform.codomain)
    if codomain is constraints.corr_cholesky:
        return utils.tril_matrix_to_vec(y, -1)
    return y[..., :-1] if y.shape[-1] == 4 else y


@pytest.mark.parametrize("example", TRANSFORMS, ids=str)
def test_inverse_and_determinant(example):
    transform = example(torch)
    x = input_for(torch, transform)
    y = transform(x)
    assert transform.domain.check(x).all() and transform.codomain.check(y).all()
    assert (transform.forward_shape(x.shape), transform.inverse_shape(y.shape)) == (y.shape, x.shape)
    assert transform.inv.inv is transform and transform.inv == transform.inv
    assert_close(transform(transform.inv(y)), y)
    assert_close(pickle.loads(pickle.dumps(transform)).with_cache()(x), y)
    if not transform.bijective:
        return
    assert_close(transform.inv(y), x)
    log_det = transform.log_abs_det_jacobian(x, y)
    assert log_det.shape == x.shape[: x.ndim - transform.domain.event_dim]
    jacobian = torch.func.jacrev(lambda x: free_coordinates(transform, transform(x)))(x).reshape(18, 18)
    if example.name != "ComposeTransform":  # whose last step acts on one coordinate more than is free
        assert_close(log_det.sum(), jacobian.slogdet().logabsdet)
    assert_close(transform.inv.log_abs_det_jacobian(y, x), -log_det)


def test_a_composition_sums_each_determinant_over_the_whole_event():
    steps = [d.TanhTransform(), d.ReshapeTransform((4,), (2, 2)), d.AffineTransform(1, 3), d.StickBreakingTransform()]
    whole, x = d.ComposeTransform(steps), torch.linspace(-1, 2, 4, dtype=torch.float64)
    assert (whole.domain.event_dim, whole.codomain.event_dim) == (1, 2)
    jacobian = torch.func.jacrev(lambda x: whole(x)[:, :2].flatten())(x)
    assert_close(whole.log_abs_det_jacobian(x, whole(x)), jacobian.slogdet().logabsdet)


def test_a_cache_inverts_what_rounding_has_lost():
    squashed = d.TransformedDistribution(d.Normal(30.0, 1.0), d.TanhTransform(cache_size=1))
    for draw in squashed.sample, squashed.rsample:
        sample = draw()
        assert sample == 1 and squashed.log_prob(sample).isfinite()


def test_a_transform_and_its_inverse_form_no_cycle():
    transform = d.ComposeTransform([d.ExpTransform()])
    inverse, watch = transform.inv, weakref.ref(transform)
    gc.disable()
    try:
        del transform, inverse
        assert watch() is None
    finally:
        gc.enable()


def test_equality():
    class Shift(d.ExpTransform):
        def __init__(self, by):
            super().__init__()
            self.by = by

    assert d.AffineTransform(torch.ones(2), 2) == d.AffineTransform(torch.ones(2), 2) != d.AffineTransform(0, 2)
    assert d.ExpTransform().inv == d.ExpTransform(cache_size=1).inv != d.ExpTransform()
    assert Shift(1) != Shift(2)


def test_a_transform_with_a_batch_gets_independent_noise():
    shifted = d.TransformedDistribution(d.Normal(0.0, 1.0), d.AffineTransform(torch.zeros(2), 1))
    assert shifted.batch_shape == (2,) and shifted.sample().diff() != 0


@pytest.mark.parametrize("registry", [d.biject_to, d.transform_to], ids=["biject_to", "transform_to"])
def test_registered_transforms_reach_their_sets(registry):
    c = constraints
    sets = [c.real, c.positive, c.less_than(-2), c.interval(torch.arange(3.0), 5), c.unit_interval, c.simplex]
    sets += [c.corr_cholesky, c.independent(c.nonnegative, 2), c.cat([c.positive, c.real], -1, [1, 2])]
    sets += [c.lower_cholesky, c.positive_definite, c.positive_semidefinite] if registry is d.transform_to else []
    free = torch.linspace(-2, 2, 9).reshape(3, 3)
    for each in sets:
        assert each.check(registry(each)(free)).all(), each
        assert each is c.real or not each.check(free).all(), each
    with pytest.raises(NotImplementedError, match="no transform is registered"):
        registry(c.boolean)


@pytest.mark.parametrize("diag", [-2, -1, 0, 1, 3])
def test_triangles_and_vectors(diag):
    matrices = torch.arange(32.0).reshape(2, 4, 4)
    assert utils.vec_to_tril_matrix(utils.tril_matrix_to_vec(matrices, diag), diag).equal(matrices.tril(diag))
    with pytest.raises(ValueError, match="no square matrix"):
        utils.vec_to_tril_matrix(torch.ones(5), diag)
