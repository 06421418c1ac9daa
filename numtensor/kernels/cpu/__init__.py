"""The CPU back end. Its planners make programs of the kernels in `native`."""

from numtensor.base import dtypes
from numtensor.kernels.backend import Backend, Capability
from numtensor.kernels.cpu import (
    conv,
    copy,
    fused,
    generate,
    linalg,
    matmul,
    normalization,
    pad,
    pointwise,
    pooling,
    reduce,
    replay,
    rows,
    softmax,
    triangular,
    update,
)
from numtensor.kernels.cpu.runtime import memory

_FLOATS = (dtypes.float32, dtypes.float64)

BACKEND = Backend(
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
    conv=Capability(conv, _FLOATS),
    normalization=Capability(normalization, _FLOATS),
    softmax=Capability(softmax, _FLOATS),
    top=Capability(rows, dtypes.ALL),
    update=Capability(update, _FLOATS),
    window_argmax=Capability(pooling, _FLOATS),
)
