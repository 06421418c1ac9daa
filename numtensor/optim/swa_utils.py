"""Averages of a model's weights over training: stochastic weight averaging (SWA), and exponential moving averages."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from numtensor.base import dtypes
from numtensor.base.namespaces import publish
from numtensor.core.observers import observed
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.nn.layers.normalization import _BatchNorm
from numtensor.nn.module import Module
from numtensor.operations.creation import zeros
from numtensor.optim.optimizer import Optimizer
from numtensor.optim.schedules.base import LRScheduler, half_cosine

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
    "update_bn",
]  # fmt: skip

Average = Callable[[Tensor, Tensor, Any], Tensor]  # (average, present value, how many are averaged) -> new average
AverageInPlace = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _equal_weights(average: Tensor, present: Tensor, count: Any) -> Tensor:
    if average.dtype is dtypes.bool:  # a mask has no mean
        return present
    return average + (present - average) / (count + 1)


def _fading_weights(decay: float, average: Tensor, present: Tensor, count: Any) -> Tensor:
    if average.dtype is dtypes.bool:
        return present
    if average.dtype.has_gradients:
        return average.lerp(present.to(average.dtype), 1 - decay)
    return average * decay + present * (1 - decay)


def _weight_of_present(function: Average, count: Any) -> Any:
    """If `function` is one of the two above."""
    if function is _equal_weights:
        if isinstance(count, Tensor):  # `lerp_` is much faster with a number, which a graph cannot read
            count = count.double() if observed or count._level else count.item()
        return 1 / (count + 1)
    if isinstance(function, partial) and function.func is _fading_weights:
        return 1 - function.args[0]
    return None


def _in_place(function: Average, averages: Sequence[Tensor], presents: Sequence[Tensor], count: Any) -> None:
    with switched(grad_enabled=False):
        weight = _weight_of_present(function, count)
        for average, present in zip(averages, presents, strict=True):
            if weight is not None and average.dtype.has_gradients and present.dtype is average.dtype:
                average.lerp_(present, weight)  # with no temporary copy
            else:
                average.copy_(function(average, present, count))


def _own_formula(function: Any) -> Average | None:
    """The formula for one tensor behind a function from this module. A user's function has none."""
    if isinstance(function, partial) and function.func is _in_place:
        function = function.args[0]
    is_own = function is _equal_weights or (isinstance(function, partial) and function.func is _fading_weights)
    return function if is_own else None


def _copy_at_first(formula: Average, average: Tensor, present: Tensor, count: Tensor) -> Tensor:
    return present.where(count == 0, formula(average, present, count).to(average.dtype))


def get_swa_avg_fn() -> Average:
    """An `avg_fn` for `AveragedModel` that gives all updates the same weight."""
    return _equal_weights


def get_swa_multi_avg_fn() -> AverageInPlace:
    """The same as a `multi_avg_fn`."""
    return partial(_in_place, _equal_weights)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` for `AveragedModel` that gives `decay * average + (1 - decay) * present`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay of a moving average must lie in [0, 1], not {decay}")
    return partial(_fading_weights, decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    """The same as a `multi_avg_fn`."""
    return partial(_in_place, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """Holds a copy of `model` as `module`, whose parameters are the average of those given to `update_parameters`.

    By default all updates count the same. `avg_fn(average, present, count)` returns another average for one tensor,
    and `multi_avg_fn` writes it into a list of them. Buffers are copied, or with `use_buffers` averaged too.
    """

    n_averaged: Tensor

    def __init__(
        self, model: Module, device: Any = None, avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None, use_buffers: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", zeros((), dtype=dtypes.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take `model`'s present weights into the average. The first call copies them."""
        averaged = _pairs("parameters", self.module.parameters(), model.parameters())
        copied = _pairs("buffers", self.module.buffers(), model.buffers())
        update = self.multi_avg_fn or partial(_in_place, self.avg_fn or _equal_weights)
        formula = _own_formula(update) if observed else None
        if formula is not None:  # reading the count would make a compiled step run eagerly
            update = partial(_in_place, partial(_copy_at_first, formula))
        if formula is None and self.n_averaged == 0:
            averaged, copied = [], averaged + copied
        elif self.use_buffers:
            averaged, copied = averaged + copied, []
        reads_count = not observed and _own_formula(update) is not None  # which on the GPU would be a wait
        alike: dict[Any, list[tuple[Tensor, Tensor]]] = {}
        for own, present in averaged:
            alike.setdefault((own._layout.device, own._layout.dtype), []).append((own, present))
        with switched(grad_enabled=False):
            for (device, _), pairs in alike.items():
                count = self.n_averaged if reads_count else self.n_averaged.to(device)
                update([own for own, _ in pairs], [present for _, present in pairs], count)
            for own, present in copied:
                own.copy_(present)
            self.n_averaged.add_(1)


def _pairs(kind: str, own: Iterable[Tensor], given: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    own, given = list(own), list(given)
    if [each.shape for each in own] != [each.shape for each in given]:
        raise ValueError(
            f"AveragedModel.update_parameters: this model's {kind} differ from the average's in number or shape; "
            "pass the model that the average was made from"
        )
    return [
        (mine, other if other._layout.device == mine._layout.device else other.detach().to(mine.device))
        for mine, other in zip(own, given)
    ]


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Set the running statistics of `model`'s batch norms to their means over one pass through `loader`.

    A batch is the model's input, or a list or tuple that starts with it. It is moved to `device`, if that is given.
    """
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    batches = iter(loader)
    first = list(itertools.islice(batches, 1))
    if not first:
        raise ValueError("update_bn: the loader gave no batch; was the iterator used up before?")
    modes = {layer: layer.training for layer in model.modules()}
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None  # all batches count the same
        model.train()
        with switched(grad_enabled=False):
            for batch in itertools.chain(first, batches):
                inputs = batch[0] if isinstance(batch, (list, tuple)) else batch
                model(inputs if device is None else inputs.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(modes[model])
        for module, was_training in modes.items():  # some may have been in another mode than the whole
            module.training = was_training


class SWALR(LRScheduler):
    """Brings the rate to `swa_lr` in `anneal_epochs` steps, along half a cosine or a line, and keeps it there."""

    def __init__(
        self, optimizer: Optimizer, swa_lr: float | list[float], anneal_epochs: int = 10, anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        targets = self._for_each_group(optimizer, "swa_lr", swa_lr)
        self._require(anneal_strategy in ("cos", "linear"), f"anneal_strategy {anneal_strategy!r} is not cos or linear")
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        self._require(is_count, f"anneal_epochs must be an int of at least 0, not {anneal_epochs}")
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        for group, target in zip(optimizer.param_groups, targets):
            group["swa_lr"] = target
        super().__init__(optimizer, last_epoch)

    def _share_left(self, steps: int) -> float:
        """Of the distance to `swa_lr`."""
        if steps >= self.anneal_epochs:
            return 0.0
        done = steps / self.anneal_epochs
        return half_cosine(1, 0, done) if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Any]:
        steps = self._step_count - 1  # its own, since it is made late in a run
        left = self._share_left(steps)
        factor = left and left / self._share_left(max(steps - 1, 0))
        groups = self.optimizer.param_groups
        return [group["swa_lr"] + (rate - group["swa_lr"]) * factor for group, rate in zip(groups, self._rates())]


publish(__name__)
