"""Last layers of a classifier that hold their own weights and give the loss."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.nn.containers import ModuleList, Sequential
from numtensor.nn.functional.reading import may_read
from numtensor.nn.layers.linear import Linear
from numtensor.nn.layers.losses import _WeightedLoss
from numtensor.nn.module import Module
from numtensor.operations.arguments.dims import as_ints
from numtensor.operations.joining import cat
from numtensor.primitives.indexing import require
from numtensor.primitives.pointwise import where


class LinearCrossEntropyLoss(_WeightedLoss):
    """CrossEntropyLoss of the logits `(N, num_classes, *out_features)` that a Linear layer gives."""

    _shown = (
        "in_features={in_features}, num_classes={num_classes}, out_features={out_features}, bias={has_bias}, "
        "reduction={reduction}, ignore_index={ignore_index}, label_smoothing={label_smoothing}, options={options}"
    )

    def __init__(
        self, in_features: int, num_classes: int, *, out_features: Sequence[int] = (), bias: bool = False,
        device: Any = None, dtype: Any = None, reduction: str = "mean", weight: Tensor | None = None,
        ignore_index: int | None = None, label_smoothing: float = 0.0, options: None = None,
    ) -> None:  # fmt: skip
        super().__init__(weight, reduction=reduction)
        self.in_features, self.num_classes, self.out_features = in_features, num_classes, tuple(out_features)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.has_bias, self.options = bias, options
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        outputs, bias = (self.num_classes, *self.out_features), self.linear.bias
        return F.linear_cross_entropy(
            input, self.linear.weight.unflatten(0, outputs), target,
            linear_bias=None if bias is None else bias.reshape(outputs), weight=self.weight, reduction=self.reduction,
            ignore_index=self.ignore_index, label_smoothing=self.label_smoothing, options=self.options,
        )  # fmt: skip


class ScoresAndLoss(NamedTuple):
    output: Tensor  # the log-probability of each target
    loss: Tensor


def _log_probability(logits: Tensor, labels: Tensor) -> Tensor:
    return -F.cross_entropy(logits, labels, reduction="none")


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over many classes, numbered from the most frequent, that spends little on the rare ones.

    The head scores the classes below `cutoffs[0]`, and one cluster from each cutoff on. Each cluster scores its own
    classes through `div_value` times fewer features than the one before.
    """

    def __init__(
        self, in_features: int, n_classes: int, cutoffs: Sequence[int], div_value: float = 4.0, head_bias: bool = False,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.cutoffs = [*as_ints("cutoffs", list(cutoffs)), n_classes]
        if len(self.cutoffs) < 2 or any(low >= high for low, high in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(f"cutoffs must rise strictly between 0 and n_classes = {n_classes}, unlike {cutoffs}")
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size = self.cutoffs[0]
        self.n_clusters = len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**depth), high - low
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in itertools.pairwise(sizes))))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> ScoresAndLoss:
        if target_.ndim > 1 or input_.ndim == 0 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"takes an input (N, features) with a target (N,), or both without N, not {list(input_.shape)} and "
                f"{list(target_.shape)}"
            )
        features, labels = input_.reshape(target_.numel(), input_.shape[-1]), target_.reshape(-1)
        is_class = (labels >= 0) & (labels < self.n_classes)
        require(is_class, f"AdaptiveLogSoftmaxWithLoss: each target must lie in [0, {self.n_classes})")
        head_labels, scores = labels, features.new_zeros(len(labels))
        for place, (cluster, (low, high)) in enumerate(zip(self.tail, itertools.pairwise(self.cutoffs))):
            inside = (labels >= low) & (labels < high)
            head_labels = where(inside, self.shortlist_size + place, head_labels)
            if not may_read():  # then every row goes through every cluster
                within = _log_probability(cluster(features), where(inside, labels - low, 0))
                scores = where(inside, within, scores)
            elif len(rows := inside.nonzero()[:, 0]):
                within = _log_probability(cluster(features[rows]), labels[rows] - low)
                scores = scores.index_copy(0, rows, within.to(scores.dtype))
        scores = scores + _log_probability(self.head(features), head_labels)
        return ScoresAndLoss(scores.reshape(target_.shape), -scores.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        shortlist, *clusters = self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        tails = [share + cluster(input).log_softmax(-1) for share, cluster in zip(clusters, self.tail)]
        return cat([shortlist, *tails], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The most probable class of each row."""
        if input.ndim != 2 or not may_read():
            return self.log_prob(input).argmax(-1)
        best = self.head(input).argmax(-1)
        rows = (best >= self.shortlist_size).nonzero()[:, 0]  # a class is no more probable than its cluster
        return best.index_copy(0, rows, self.log_prob(input[rows]).argmax(-1))
