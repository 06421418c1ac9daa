"""The CPU back end. Its planners make programs of the kernels in `native`."""

from numtensor.kernels.backend import Backend, Capability
from numtensor.kernels.cpu import (
    conv,
    copy,
    fourier,
    fused,
    generate,
    linalg,
    matmul,
    normalization,
    pad,
    pointwise,
    pooling,
    recurrence,
    reduce,
    replay,
    rows,
    softmax,
    triangular,
    update,
)
from numtensor.kernels.cpu.runtime import memory
from numtensor.kernels.formats import COMPUTED, FLOATS, HALVES

BACKEND = Backend(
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
    conv=Capability(conv, FLOATS + HALVES),
    normalization=Capability(normalization, FLOATS),
    recurrence=Capability(recurrence, FLOATS),
    softmax=Capability(softmax, FLOATS),
    top=Capability(rows, COMPUTED),
    update=Capability(update, FLOATS),
    window_argmax=Capability(pooling, FLOATS),
)
