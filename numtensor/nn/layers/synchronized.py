"""Batch norm over the batches of all processes."""

from __future__ import annotations

from typing import Any

from numtensor.autograd.function import Function
from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.nn.layers.normalization import _BatchNorm
from numtensor.nn.module import Module
from numtensor.operations.joining import cat
from numtensor.primitives.indexing import require_now


class _SumOverRanks(Function):
    """Every rank's loss depends on the sum, so its gradient is such a sum again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        from numtensor.distributed import all_reduce  # MPI is loaded on first use

        total = x.clone()
        all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverRanks.apply(grad)


def _has_other_ranks() -> bool:
    from numtensor.distributed import get_world_size, is_initialized

    return is_initialized() and get_world_size() > 1


class SyncBatchNorm(_BatchNorm):
    """Batch norm of (N, C, ...) that in training takes its statistics over the batches of all ranks."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, process_group: None = None, device: Any = None, dtype: Any = None, *,
        bias: bool = True,
    ) -> None:  # fmt: skip
        if process_group is not None:
            raise NotImplementedError("SyncBatchNorm: there is only the group of all ranks; leave out process_group")
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_rank(self, input: Tensor) -> None:
        if input.ndim < 2 or input.shape[1] != self.num_features:
            raise ValueError(f"SyncBatchNorm: the input must be (N, {self.num_features}, ...), not {list(input.shape)}")

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not _has_other_ranks():
            return super().forward(input)
        self._check_rank(input)
        x = input.movedim(1, -1).to(input.dtype.compute)
        rows = x.reshape(-1, self.num_features)
        sums = rows.sum(0, dtype=dtypes.float64)  # which also counts exactly
        totals = _SumOverRanks.apply(cat([sums, sums.new_full((1,), len(rows))]))
        count = totals[-1].detach()
        require_now(count > 1, "SyncBatchNorm: training needs more than one value for each channel over all ranks")
        mean = totals[:-1] / count
        gaps = rows - mean.to(x.dtype)
        variance = _SumOverRanks.apply(gaps.square().sum(0, dtype=dtypes.float64)) / count
        if self.track_running_stats and self.running_mean is not None:
            self._track(mean.detach(), variance.detach() * count / (count - 1))
        out = gaps * (variance + self.eps).rsqrt().to(x.dtype)
        out = out if self.weight is None else out * self.weight
        out = out if self.bias is None else out + self.bias
        return out.reshape(x.shape).movedim(-1, 1).to(input.dtype).contiguous()

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        share = 1 / self.num_batches_tracked.to(mean.dtype) if self.momentum is None else self.momentum
        for running, value in ((self.running_mean, mean), (self.running_var, variance)):
            running.copy_(running + (value - running) * share)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: None = None) -> Module:
        """`module`, with each batch norm in it replaced by one of this class that has the same tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            options = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
            result = cls(*options, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(result, name, getattr(module, name))
        for name, child in list(module.named_children()):
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result
