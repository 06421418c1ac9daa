"""A whole norm layer, by the fewest kernels that the device and the caller allow.

To transforms and observers a norm is several primitives: the moments, the result, and the ops that move the running
statistics. Where none of them is listening, one kernel does it all, and the tape gets the node that it would have got.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, current
from numtensor.core.primitive import Plan, Primitive, backend_of
from numtensor.core.state import state
from numtensor.core.tape import record
from numtensor.core.tensor import Tensor, allocate
from numtensor.core.versions import new_version
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.kernels.planning.norms import Norm
from numtensor.primitives.affine_norm import NORMALIZE
from numtensor.primitives.normalization import MOMENTS, moments_of, standardizing
from numtensor.primitives.rule_helpers import is_unseen


class Running(NamedTuple):
    """The statistics that a batch norm moves towards those of the batch."""

    mean: Tensor
    var: Tensor
    momentum: float

    def arguments(self) -> tuple[int, int, float]:
        """For a kernel that is about to write them."""
        self.mean._storage.version = self.var._storage.version = new_version("batch_norm")
        return self.mean._address, self.var._address, self.momentum


def kernel_may_track(
    x: Tensor, mean: Tensor | None, var: Tensor | None, momentum: Any, *others: Tensor | None
) -> Running | None:
    """The running statistics, if a kernel that reads `x` and the `others` can write straight to their memory."""
    if mean is None or var is None or not isinstance(momentum, (int, float)) or not is_unseen(x, mean, var, *others):
        return None
    layout = x._layout.resized(x._layout.shape[1:2])
    if mean._layout is not layout or var._layout is not layout or mean._storage is var._storage:
        return None
    for storage in (mean._storage, var._storage):
        if type(storage.version) is not int or storage is x._storage:  # other kinds of version need `mutation.write`
            return None
        if any(each is not None and each._storage is storage for each in others):
            return None
    return Running(mean, var, float(momentum))


def _primitive(norm: Norm, is_affine: bool) -> tuple[Primitive, Any]:
    """With its params."""
    return (NORMALIZE, norm) if is_affine else (standardizing(norm.centres), norm.sets())


@lru_cache(maxsize=1024)
def _forward_kernel(norm: Norm, tracks: bool, x: Layout, *affine: Layout) -> tuple[Plan, Run]:
    """With the plan of the primitive whose result it gives."""
    primitive, params = _primitive(norm, bool(affine))
    plan = primitive.plan((params, x, MOMENTS.plan((norm.sets(), x)).layout, *affine, float))
    return plan, BACKENDS[x.device].whole_norm.planners(x.dtype).forward((x, *affine), norm, tracks)


def _at_once(
    x: Tensor, norm: Norm, affine: tuple[Tensor, ...], eps: float, running: Running | None
) -> tuple[Tensor, Tensor]:
    tensors = [current(each) for each in (x, *affine)]
    plan, run = _forward_kernel(norm, running is not None, *[each._layout for each in tensors])
    out, moments = allocate(plan.layout), allocate(plan.operands[1])
    tracking = () if running is None else running.arguments()
    run(out._address, *[each._address for each in tensors], moments._address, eps, *tracking)
    edges = [each._node for each in tensors]
    if state.grad_enabled and any(edges):
        record(plan, (tensors[0], moments, *tensors[1:], eps), (edges[0], None, *edges[1:], None), out)
    return out, moments


def _tracked_moments(x: Tensor, norm: Norm, running: Running) -> Tensor:
    """On a GPU, the kernel of the moments takes the running statistics too."""
    plan = MOMENTS.plan((norm.sets(), x._layout))
    if plan.run is None:
        plan.run = MOMENTS.kernel(backend_of(x), plan.layout, plan.operands, plan.params)
    moments = allocate(plan.layout)
    plan.run(moments._address, x._address, *running.arguments())
    return moments


def normalized(
    x: Tensor, norm: Norm, affine: tuple[Tensor, ...], eps: float, running: Running | None
) -> tuple[Tensor, Tensor]:
    """The result and the moments, where `has_affine_norm(x)`. `affine` is the weight and the bias, or neither."""
    if x._layout.dtype in backend_of(x).whole_norm.dtypes and is_unseen(x, *affine):
        return _at_once(x, norm, affine, eps, running)
    moments = moments_of(x, norm.sets(), norm.centres) if running is None else _tracked_moments(x, norm, running)
    primitive, params = _primitive(norm, bool(affine))
    return apply(primitive, x, moments, *affine, eps, params=params), moments


@lru_cache(maxsize=1024)
def _running_kernel(has_weight: bool, has_bias: bool, *tensors: Layout) -> tuple[Layout, Run] | None:
    x = tensors[0]
    kernels = BACKENDS[x.device].whole_norm
    # The pointwise ops keep any other order of the input's dims in memory, and need no copy for it.
    if x.dtype not in kernels.dtypes or not x.is_contiguous or any(each.device != x.device for each in tensors):
        return None
    return x.resized(x.shape), kernels.planners(x.dtype).by_running(tensors, has_weight, has_bias)


def by_running_at_once(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor | None:
    """Batch norm by the running statistics, in one kernel. None if anything needs to see its steps."""
    tensors = [each for each in (x, mean, var, weight, bias) if each is not None]
    if not is_unseen(*tensors) or (state.grad_enabled and any(current(each)._node for each in tensors)):
        return None
    found = _running_kernel(weight is not None, bias is not None, *[each._layout for each in tensors])
    if found is None:
        return None
    out = allocate(found[0])
    found[1](out._address, *[each._address for each in tensors], eps)
    return out
