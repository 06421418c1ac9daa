"""A CUDA kernel as a user would write it for `custom_op`, and its rule for shapes."""

from numtensor.kernels.cuda.native.target import cuda


@cuda.jit
def difference(out, x, scale):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = scale * (x[i + 1] - x[i])


def shorter(x, scale):
    return (x[0] - 1,)
