"""The kernel for QR of medium matrices, against LAPACK through NumPy."""

import numpy as np
import pytest

import numtensor as torch


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def assert_like_lapack(a, mode="reduced", tolerance=1e-11):
    q, r = torch.linalg.qr(torch.from_numpy(a), mode)
    expected = np.linalg.qr(a, "complete" if mode == "complete" else "reduced")
    np.testing.assert_allclose(r.numpy(), expected.R, rtol=0, atol=tolerance * abs(a).max())
    assert not np.tril(r.numpy(), -1).any()
    if mode != "r":
        np.testing.assert_allclose(q.numpy(), expected.Q, rtol=0, atol=tolerance)


@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize("shape", [(32, 32), (67, 21), (35, 50), (2, 3, 41, 9), (40, 1), (350, 200)])
def test_shapes(shape, mode):
    assert_like_lapack(normal(*shape), mode)
    assert_like_lapack(normal(*shape).mT.copy().mT, mode)


@pytest.mark.parametrize("scale", [1, 1e-10, 1e-25, 1e15, 1e25])
def test_float32_of_any_size(scale):
    assert_like_lapack((normal(2, 70, 19) * scale).astype(np.float32), tolerance=1e-5)


def test_columns_that_need_no_reflection():
    a = np.triu(normal(40, 12))
    a[:, 3] = 0
    assert_like_lapack(a)


def test_a_nan_spoils_only_its_own_matrix_from_its_column_on():
    a = normal(2, 40, 12)
    a[1, 20, 5] = np.nan
    r = torch.linalg.qr(torch.tensor(a)).R
    assert r[0].isfinite().all() and r[1, :, :5].isfinite().all() and r[1, 5, 5].isnan()
