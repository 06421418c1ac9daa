"""The CUDA back end. Its planners launch the kernels in `native`, all on one stream."""

from numtensor.base import dtypes
from numtensor.kernels.backend import Capability, GpuBackend
from numtensor.kernels.cuda import (
    affine_norm,
    conv,
    copy,
    fused,
    generate,
    labels,
    linalg,
    matmul,
    normalization,
    pad,
    pointwise,
    pools,
    reduce,
    replay,
    rows,
    softmax,
    transfer,
    triangular,
    update,
)
from numtensor.kernels.cuda.runtime import device, faults, memory, recording

_FLOATS = (dtypes.float32, dtypes.float64)

BACKEND = GpuBackend(
    memory=memory,
    copy=copy,
    fused=fused,
    generate=generate,
    linalg=linalg,
    matmul=matmul,
    pad=pad,
    pointwise=pointwise,
    reduce=reduce,
    replay=replay,
    rows=rows,
    triangular=triangular,
    affine_norm=Capability(affine_norm, _FLOATS),
    conv=Capability(conv, _FLOATS),
    labels=Capability(labels, _FLOATS),
    normalization=Capability(normalization, _FLOATS),
    pools=Capability(pools, _FLOATS),
    softmax=Capability(softmax, _FLOATS),
    softmax_any_dim=Capability(softmax, _FLOATS),
    update=Capability(update, _FLOATS),
    device=device,
    faults=faults,
    recording=recording,
    transfer=transfer,
)
