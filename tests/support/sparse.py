"""Checks of sparse Jacobians."""

from unittest import mock

import numpy as np

import numtensor as torch
from numtensor import func
from numtensor.transforms.sparse import compression


def assert_same_matrix(sparse, dense, tolerance=1e-10, context=""):
    """Where `dense` has a NaN, as from 0 * inf, the pattern may know better."""
    want = dense.detach().cpu().numpy().reshape(sparse.shape)
    got = sparse.to_dense().detach().cpu().numpy()
    is_finite = np.isfinite(want)
    scale = max(1, np.abs(want[is_finite]).max(initial=0))
    np.testing.assert_allclose(got[is_finite], want[is_finite], rtol=0, atol=tolerance * scale, err_msg=str(context))


def in_mode(mode, function):
    """`sparse_jacobian`, with all its passes in this mode even where the other would take fewer."""
    jacobian = func.sparse_jacobian(function)
    splits = compression._splits

    def only_whole(pattern, is_transposed):
        return [next(splits(pattern, is_transposed))] if is_transposed == (mode == "reverse") else []

    def call(*args):
        with mock.patch.object(compression, "_splits", only_whole):
            return jacobian(*args)

    return call


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))
