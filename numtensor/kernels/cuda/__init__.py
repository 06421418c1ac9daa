"""The CUDA back end. Its planners launch the kernels in `native`, all on one stream."""

from numtensor.kernels.backend import Capability, GpuBackend
from numtensor.kernels.cuda import (
    affine_norm,
    conv,
    copy,
    fourier,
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
from numtensor.kernels.formats import FLOATS, HALVES

BACKEND = GpuBackend(
    memory=memory,
    copy=copy,
    fourier=fourier,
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
    affine_norm=Capability(affine_norm, FLOATS),
    conv=Capability(conv, FLOATS + HALVES),
    labels=Capability(labels, FLOATS),
    normalization=Capability(normalization, FLOATS),
    pools=Capability(pools, FLOATS),
    softmax=Capability(softmax, FLOATS),
    update=Capability(update, FLOATS),
    device=device,
    faults=faults,
    recording=recording,
    transfer=transfer,
)
