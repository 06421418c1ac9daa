"""The four normalisations with one signature, and operands for them."""

import numtensor as torch
from numtensor.kernels.cuda.runtime.abi import THREADS, UNROLL
from numtensor.kernels.cuda.sets import FEWEST_ROUNDS
from numtensor.nn import functional as F
from tests.support.cuda.against_cpu import normal

SHARE = 4 * THREADS * UNROLL * FEWEST_ROUNDS  # elements of a set that are worth a block


def batch(x, weight=None, bias=None):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def instance(x, weight=None, bias=None):
    return F.instance_norm(x, weight=weight, bias=bias)


def group(x, weight=None, bias=None):
    return F.group_norm(x, 2, weight, bias)


def layer(x, weight=None, bias=None):
    return F.layer_norm(x, x.shape[1], weight, bias)


def operands(shape, dtype=torch.float32):
    return normal(*shape, dtype=dtype) + 2, *(normal(shape[1], dtype=dtype, seed=seed) for seed in (1, 2))
