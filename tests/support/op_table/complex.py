"""The ops that exist for complex numbers, and the rows of other families that take them too."""

import zlib
from dataclasses import replace

import numpy as np

from tests.support.op_table.operands import FLOATS, NUMBERS, Dtype, X
from tests.support.op_table.promotion import analytic
from tests.support.op_table.rows import Op, bad, call

TAKE_COMPLEX = """
neg abs square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh sigmoid sinc nan_to_num isnan isinf isfinite logical_not clone Tensor.contiguous Tensor.cpu
Tensor.__pos__ detach Tensor.bool Tensor.byte Tensor.char Tensor.short Tensor.int Tensor.long Tensor.float
Tensor.double Tensor.to Tensor.type_as add sub mul div true_divide pow logaddexp lerp addcmul addcdiv eq ne
logical_and logical_or logical_xor isclose where Tensor.where masked_fill Tensor.__add__ Tensor.__radd__
Tensor.__sub__ Tensor.__rsub__ Tensor.__mul__ Tensor.__rmul__ Tensor.__truediv__ Tensor.__rtruediv__ Tensor.__pow__
Tensor.__rpow__ Tensor.__eq__ Tensor.__ne__ sum mean prod all any count_nonzero Tensor.sum_to_size cumsum cumprod diff
logsumexp var var_mean std std_mean norm linalg.vector_norm nonzero nn.functional.pad cat stack hstack vstack
column_stack flip roll Tensor.repeat tile repeat_interleave tril triu diag diag_embed trace block_diag select_scatter
slice_scatter diagonal_scatter gather index_select take_along_dim take masked_select scatter scatter_add
scatter_reduce index_add index_copy index_reduce index_fill index_put Tensor.__getitem__ Tensor.__setitem__
Tensor.copy_ Tensor.fill_ Tensor.zero_ matmul Tensor.__matmul__ Tensor.__rmatmul__ mm bmm mv dot outer addmm baddbmm
tensordot einsum linalg.inv linalg.det linalg.slogdet linalg.solve linalg.solve_triangular linalg.cholesky
linalg.matrix_norm dist cross cartesian_prod linalg.norm zeros_like Tensor.new_zeros ones_like Tensor.new_ones
full_like Tensor.new_full Tensor.new_tensor nn.functional.tanhshrink nn.functional.softsign nn.functional.silu
nn.functional.rms_norm
nn.functional.glu nn.functional.linear nn.functional.bilinear nn.functional.embedding nn.functional.conv1d
nn.functional.conv2d nn.functional.conv3d nn.functional.conv_transpose1d nn.functional.conv_transpose2d
nn.functional.conv_transpose3d nn.functional.unfold nn.functional.fold nn.functional.avg_pool1d
nn.functional.avg_pool2d nn.functional.avg_pool3d nn.functional.interpolate nn.functional.pixel_shuffle
nn.functional.pixel_unshuffle nn.functional.normalize nn.functional.pairwise_distance nn.functional.l1_loss empty_like
Tensor.new_empty rand_like randn_like Tensor.uniform_ Tensor.normal_
nn.functional.channel_shuffle nn.functional.triplet_margin_loss nn.functional.triplet_margin_with_distance_loss
randint_like Tensor.bernoulli_ Tensor.random_ bincount
"""
_TAKE_COMPLEX = set(TAKE_COMPLEX.split())
REAL_ONLY_OPTIONS = {"amax", "amin", "linear", "bilinear", "trilinear", "bicubic", "lanczos", "area"}


def with_complex(op):
    if op.name not in _TAKE_COMPLEX:
        return op
    is_rarely_complex = zlib.crc32(op.name.encode()) % 5 != 0
    samples = [each.real_only() if _has_real_only_option(each) else each for each in op.samples]
    return replace(op, takes_complex=True, samples=samples, is_rarely_complex=is_rarely_complex)


def _has_real_only_option(sample):
    words = {each for each in (*sample.args, *sample.kwargs.values()) if isinstance(each, str)}
    return bool(words & REAL_ONLY_OPTIONS) or sample.kwargs.get("dtype") == Dtype("float64")


def row(name, reference, samples=None, takes_out=False, **options):
    samples = samples or [call(X(2, 3, nonzero=True)), call(X(nonzero=True)), call(X(0, 2))]
    return Op(name, reference, samples, takes_out=takes_out, takes_complex=True, **options)


def conj(x):
    return x.conj() if x.dtype.kind == "c" else x


def of_two_parts(name, reference):
    def typed(a, b):
        return np.asarray(reference(a, b)).astype(np.result_type(a, np.complex64))

    samples = [call(X(2, 1, low=0.3), X(3)), call(X(low=0.3), X()), call(X(0), X(1))]
    errors = [bad(RuntimeError, X(2), X(2, dtype="float64")), bad(RuntimeError, X(2), X(3))]
    return Op(name, typed, samples, errors, FLOATS)


def angle(x):
    return np.asarray(np.angle(x) if x.dtype.kind == "c" else analytic(np.angle)(x))


def sgn(x):
    return x / abs(x) if x.dtype.kind == "c" else np.sign(x)


OPS = [
    of_two_parts("complex", lambda real, imag: real + 1j * imag),
    of_two_parts("polar", lambda size, angle: size * np.exp(1j * angle)),
    row("conj", conj, is_view=True),
    row("conj_physical", conj, takes_out=True, is_view=True),
    row("resolve_conj", np.copy, is_view=True),
    row("resolve_neg", np.copy, is_view=True),
    row("adjoint", lambda x: conj(x).swapaxes(-1, -2), [call(X(2, 3)), call(X(2, 1, 3)), call(X(0, 2))], is_view=True),
    row("angle", angle, takes_out=True, dtypes=NUMBERS),
    row("sgn", sgn, takes_out=True, dtypes=NUMBERS),
    row("isreal", lambda x: np.asarray(x.imag == 0)),
    row("Tensor.cfloat", lambda x: x.astype("complex64")),
    row("Tensor.cdouble", lambda x: x.astype("complex128")),
]
