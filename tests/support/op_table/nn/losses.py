"""Losses."""

import numpy as np

from tests.support.op_table.nn.activations import log_softmax, sigmoid
from tests.support.op_table.nn.convolutions import S
from tests.support.op_table.nn.norms import P
from tests.support.op_table.nn.rows import row
from tests.support.op_table.operands import Operand, X, given, index
from tests.support.op_table.rows import bad, call


def reducing(losses):
    def reference(*args, reduction="mean", **options):
        values = losses(*args, **options)
        return {"none": values, "mean": values.mean(), "sum": values.sum(), "batchmean": values.sum() / len(values)}[
            reduction
        ]

    return reference


def nll_loss(scores, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    classes = scores.shape[1]
    scores, weight = np.moveaxis(scores, 1, -1), np.ones(classes) if weight is None else weight
    is_soft = target.dtype.kind == "f"
    shares = np.moveaxis(target, 1, -1) if is_soft else np.eye(classes)[target]
    counts = is_soft or target != ignore_index
    losses = -(scores * weight * (shares * (1 - label_smoothing) + label_smoothing / classes)).sum(-1) * counts
    total = losses.size if is_soft else (weight[target] * counts).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


def smooth_l1(x, y, beta=1.0):
    return np.where(abs(x - y) < beta, (x - y) ** 2 / 2 / beta, abs(x - y) - beta / 2)


def binary_cross_entropy(p, target, weight=1, pos_weight=1):
    return -weight * (pos_weight * target * np.log(p) + (1 - target) * np.log1p(-p))


LABELS = Operand(lambda rng, _: rng.permuted([[0, 1, 2], [2, 0, 2]], axis=1), "labels", "int64")
BAD_LABELS = [
    bad(IndexError, X(1, 3), given([3], "int64")),
    bad(IndexError, X(1, 3), given([-1], "int64")),
    bad(ValueError, X(2, 3), given([1], "int64")),
    bad(RuntimeError, X(2, 3), X(2)),
    bad(RuntimeError, X(2, 3), index(2, size=3), X(2)),
    bad(ValueError, X(2, 3), index(2, size=3), reduction="avg"),
]
LOSSES = [
    row("mse_loss", reducing(lambda x, y: (x - y) ** 2), call(X(2, 3), X(2, 3)), call(X(2), X(2), reduction="none")),
    row("l1_loss", reducing(lambda x, y: abs(x - y)), call(X(2, 3), X(2, 3), reduction="sum")),
    row(
        "smooth_l1_loss",
        reducing(smooth_l1),
        call(X(8), X(8), beta=2.0),
        call(X(3), X(3), beta=0.0),
        errors=[bad(RuntimeError, X(2), X(2), beta=-1.0)],
    ),
    row("huber_loss", reducing(lambda x, y, delta: delta * smooth_l1(x, y, delta)), call(X(8), X(8), delta=2.0)),
    row(
        "nll_loss",
        nll_loss,
        call(X(4, 3), index(4, size=3)),
        call(X(2, 3, 3), LABELS, P(3), ignore_index=0),
        errors=BAD_LABELS,
    ),
    row(
        "cross_entropy",
        lambda x, *args, **options: nll_loss(log_softmax(x, 1), *args, **options),
        call(X(4, 3), index(4, size=3), reduction="none"),
        call(X(2, 3, 3), LABELS, P(3), ignore_index=2, label_smoothing=0.2),
        call(X(2, 3), P(2, 3), P(3), label_smoothing=0.1),
        errors=[*BAD_LABELS, bad(RuntimeError, X(2, 3), index(2, size=3), label_smoothing=2.0)],
    ),
    row(
        "kl_div",
        reducing(lambda x, y, log_target=False: np.exp(y) * (y - x) if log_target else y * (np.log(y) - x)),
        call(X(2, 3), P(2, 3), reduction="batchmean"),
        call(X(3), S(3), log_target=True, reduction="none"),
    ),
    row(
        "binary_cross_entropy",
        reducing(binary_cross_entropy),
        call(P(2, 3), P(2, 3), P(3)),
        errors=[
            bad(RuntimeError, given([1.5]), P(1)),
            bad(RuntimeError, P(1), given([-1.0])),
            bad(ValueError, P(2), P(2, 1)),
        ],
    ),
    row(
        "binary_cross_entropy_with_logits",
        reducing(lambda x, *args, **options: binary_cross_entropy(sigmoid(x), *args, **options)),
        call(X(2, 3), P(2, 3), pos_weight=P(3), reduction="none"),
        errors=[bad(ValueError, X(2), P(2, 1))],
    ),
]
