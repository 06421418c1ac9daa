"""Which ops `autocast` changes on each device, and how. The choice is PyTorch's, so that dtypes agree.

A name without a dot stands for the function of `numtensor` or `nn.functional`, and for the method.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any


class Policy(Enum):
    """The dtype to which an op's floats go. Those in float64 always stay."""

    LOWER = auto()  # that of the block: for products, which gain the most
    FLOAT32 = auto()  # for ops that need its range or its digits
    WIDEST = auto()  # of the operands: for ops that refuse a mixture
    REFUSED = auto()  # the op's gradient leaves the range of float16, and its input may already have been rounded


_PRODUCTS = """
__matmul__ __rmatmul__ addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
einsum linalg.multi_dot linalg.vecdot linear matmul mm prelu scaled_dot_product_attention
"""
_LOSSES = """
binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy hinge_embedding_loss huber_loss kl_div l1_loss
margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss poisson_nll_loss smooth_l1_loss
soft_margin_loss triplet_margin_loss
"""
_FACTORISATIONS = """
cholesky cholesky_inverse cholesky_solve geqrf linalg.cholesky linalg.cholesky_ex linalg.cond linalg.eig linalg.eigh
linalg.eigvals linalg.eigvalsh linalg.householder_product linalg.inv linalg.inv_ex linalg.lstsq linalg.matrix_rank
linalg.qr linalg.solve linalg.svd linalg.svdvals linalg.tensorinv linalg.tensorsolve lu lu_solve orgqr ormqr pinverse qr
svd triangular_solve
"""
_FOURIER_TRANSFORMS = """
fft.fft fft.fft2 fft.fftn fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ihfft fft.irfft fft.irfft2 fft.irfftn fft.rfft
fft.rfft2 fft.rfftn stft
"""
_OTHER_FLOAT32_ON_CPU = """
adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy cdist grid_sample max_pool3d max_unpool1d
max_unpool2d max_unpool3d nanquantile pad polar prod quantile trace view_as_complex
"""
_FLOAT32_ON_GPU = """
__rtruediv__ acos asin cdist cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm interpolate
layer_norm linalg.matrix_norm linalg.norm linalg.vector_norm log log10 log1p log2 log_softmax logsumexp norm normalize
pdist pow prod reciprocal renorm rms_norm rsqrt sinh softmax softmin softplus sum tan
"""
_NAMES = {
    "cpu": {
        Policy.LOWER: f"{_PRODUCTS} tensordot",
        Policy.FLOAT32: _LOSSES + _FACTORISATIONS + _FOURIER_TRANSFORMS + _OTHER_FLOAT32_ON_CPU,
        Policy.WIDEST: "index_copy",
    },
    "cuda": {
        Policy.LOWER: f"{_PRODUCTS} addmv addr mv",
        Policy.FLOAT32: _LOSSES + _FLOAT32_ON_GPU,
        Policy.WIDEST: "addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add tensordot vdot",
        Policy.REFUSED: "binary_cross_entropy",
    },
}
POLICIES = {
    device: {name: policy for policy, names in table.items() for name in names.split()}
    for device, table in _NAMES.items()
}


def _copies_its_edges(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> bool:
    return mode in ("reflect", "replicate")


# By device and op: a function of the op's arguments that says whether the policy applies. For other ops it always does.
CONDITIONS: dict[tuple[str, str], Callable[..., bool]] = {("cpu", "pad"): _copies_its_edges}
