"""The op table in float16 and bfloat16. The reference is the op itself in float32, which the other tests check."""

import zlib

import numpy as np

import numtensor as torch
from tests.support.op_table.calculus import floats, gradients, tracked, weights
from tests.support.op_table.comparing import as_list
from tests.support.op_table.operands import Dtype
from tests.support.op_table.rows import Case
from tests.support.switches import is_switched_on

HALVES = (torch.float16, torch.bfloat16)
GIVING_FLOAT32 = ("fft.irfft", "fft.hfft", "stft", "istft")  # as the other transforms give complex64
REFUSING = """
cholesky cholesky_ex cholesky_inverse cholesky_solve cond det eig eigh eigvals eigvalsh geqrf householder_product inv
inv_ex ldl_factor ldl_factor_ex ldl_solve logdet lstsq lu lu_factor lu_factor_ex lu_solve lu_unpack matrix_rank orgqr
ormqr pinv pinverse qr slogdet solve solve_ex solve_triangular svd svdvals tensorinv tensorsolve triangular_solve
pca_lowrank svd_lowrank view_as_complex complex polar
"""
CHAINS = ("multi_dot", "chain_matmul", "multi_head_attention_forward")  # each product is rounded, as in `a @ b @ c`


def refuses_halves(op):
    """Factorisations need more digits, and there is no complex dtype with 16-bit parts."""
    return op.short_name in REFUSING.split()


def parametrize_in_halves(metafunc, ops, one_in):
    """Gives a test `op` and `dtype`. Kernels compile for each dtype, so by default one op in `one_in` runs, in one."""
    pairs = [(op, dtype) for op in ops for dtype in HALVES]
    if not is_switched_on(metafunc, "all_dtypes"):
        numbered = [(op, zlib.crc32(op.name.encode())) for op in ops]
        pairs = [(op, HALVES[number >> 31]) for op, number in numbered if number % one_in == 0]
    metafunc.parametrize(("op", "dtype"), pairs, ids=str)


class HalfCase:
    """A float32 case, with `dtype` wherever that has the dtype under test."""

    def __init__(self, case, dtype, device="cpu"):
        self.wide, self.narrow = case, Case(case.op, case.sample, dtype.name)
        self.dtype, self.device = dtype, device
        self.tensors = [
            x if operand.dtype else x.to(dtype) for operand, x in zip(case.operands, case.tensors(device=device))
        ]
        self.widened = [x.float() if x.dtype is dtype else x for x in self.tensors]

    def __repr__(self):
        return repr(self.narrow)

    def follows_the_dtype(self):
        """For each result, whether it takes the dtype under test. The same sample in float64 shows that."""
        twin = Case(self.wide.op, self.wide.sample, "float64")
        tensors = [x.double() if x.dtype is self.dtype else x for x in self.tensors]
        names_a_float = any(x.dtype.has_gradients and x.dtype is not self.dtype for x in self.tensors)
        stays_wide = names_a_float or self.wide.op.name.startswith(GIVING_FLOAT32)
        return [y.dtype is torch.float64 and not stays_wide for y in as_list(twin(*tensors, device=self.device))]

    def check_values(self):
        got = as_list(self.narrow(*self.tensors, device=self.device))
        want = as_list(self.wide(*self.widened, device=self.device))
        for a, b, follows in zip(got, want, self.follows_the_dtype(), strict=True):
            allowed = [self.dtype] if follows and b.dtype is torch.float32 else [self.dtype, b.dtype]
            assert a.dtype in allowed and a.shape == b.shape, f"{self}: {a._layout} for {b._layout}"
            name = self.wide.op.short_name
            if name == "nan_to_num":  # by default it gives the largest numbers of its own dtype
                b = b.clamp(torch.finfo(self.dtype).min, torch.finfo(self.dtype).max)
            if name in CHAINS or (name == "einsum" and len(self.tensors) > 2):
                self._assert_within_a_few_roundings(a, b)
            else:
                assert_rounded_once(a, b, self.dtype, self)

    def _assert_within_a_few_roundings(self, got, want):
        a, b = _as_wide_array(got), _as_wide_array(want)
        in_range = abs(b) < torch.finfo(self.dtype).max / 2
        bound = 4 * torch.finfo(self.dtype).eps * abs(b[in_range]).max(initial=1)
        assert (abs(a - b)[in_range] <= bound).all(), f"{self}: {a} in place of {b}"

    def check_gradients(self):
        """A rule may read a result that was rounded, and gradients from several paths add in 16 bits."""

        def derivatives(case, tensors):
            inputs = tracked(tensors)
            outputs = floats(case(*inputs))
            seeds = [weights(y.real, place).to(self.dtype).to(y.dtype) for place, y in enumerate(outputs)]
            first = gradients(outputs, inputs, seeds, create_graph=True)
            assert [g.dtype for g in first] == [x.dtype for x in floats(inputs)], self
            seeds = [weights(g.real, place).to(self.dtype).to(g.dtype) for place, g in enumerate(first)]
            return [*first, *gradients(first, inputs, seeds)]

        for a, b in zip(derivatives(self.narrow, self.tensors), derivatives(self.wide, self.widened), strict=True):
            self._assert_within_a_few_roundings(a, b)


def half_cases(op, dtype, device="cpu"):
    if op.short_name == "nextafter":  # its step is that of the dtype, so it has a test of its own
        return []

    def has_the_dtype(case):
        arguments = (*case.sample.args, *case.sample.kwargs.values())
        return any(not each.dtype for each in case.operands) or any(each == Dtype() for each in arguments)

    return [HalfCase(case, dtype, device) for case in op.cases("float32") if has_the_dtype(case)]


def _as_wide_array(x):
    return x.detach().to(torch.complex128 if x.is_complex() else torch.float64).cpu().numpy()


def assert_rounded_once(got, exact, dtype, context=""):
    """Within half a step of `dtype` from `exact`, apart from the noise of float32."""
    if not exact.dtype.has_gradients:
        assert got.equal(exact), f"{context}: {got} in place of {exact}"
        return
    a, b, rounded = map(_as_wide_array, (got, exact, exact.to(got.dtype)))
    is_close = np.isclose(a, b, rtol=torch.finfo(dtype).eps / 2 + 1e-5, atol=1e-5, equal_nan=True) | (a == rounded)
    assert is_close.all(), f"{context}: {a[~is_close][:4]} in place of {b[~is_close][:4]}"
