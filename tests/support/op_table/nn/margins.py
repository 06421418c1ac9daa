"""Losses with a margin, and likelihoods."""

import itertools

import numpy as np

from tests.support.op_table.nn.rows import slow_row
from tests.support.op_table.operands import X, given, index
from tests.support.op_table.rows import bad, call

SIGNS = given([1, -1, -1], "int64")


def reducing(losses):
    return lambda *args, reduction="mean", **options: {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](
        losses(*args, **options)
    )


def hinge(x):
    return np.maximum(x, 0)


def cosine_embedding(a, b, target, margin=0.0):
    cosine = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return np.where(target == 1, 1 - cosine, hinge(cosine - margin))


def multi_margin(x, target, p=1, margin=1.0, weight=None):
    sums = [(hinge(margin - scores[label] + np.delete(scores, label)) ** p).sum() for scores, label in zip(x, target)]
    return np.array(sums) / x.shape[1] * (1 if weight is None else weight[target])


def multilabel_margin(x, target):
    def of_sample(scores, listed):
        labels = list(itertools.takewhile(lambda label: label >= 0, listed))
        return hinge(1 - scores[labels][:, None] + np.delete(scores, labels)).sum() / len(scores)

    return np.array(list(map(of_sample, x, target)))


def triplet(anchor, positive, negative, margin=1.0, p=2, swap=False):
    near, far, across = (
        np.linalg.norm(a - b + 1e-6, p, -1) for a, b in ((anchor, positive), (anchor, negative), (positive, negative))
    )
    return hinge(near - (np.minimum(far, across) if swap else far) + margin)


def gaussian(x, target, var, full=False):
    var = np.reshape(var, np.shape(var) + (1,) * (x.ndim - np.ndim(var)))
    return (np.log(var) + (x - target) ** 2 / var + full * np.log(2 * np.pi)) / 2


def poisson(x, target, log_input=True, full=False):
    losses = np.exp(x) - target * x if log_input else x - target * np.log(x + 1e-8)
    stirling = target * np.log(target) - target + np.log(2 * np.pi * target) / 2
    return losses + np.where(full & (target > 1), stirling, 0)


def ctc_loss(log_probs, targets, durations, lengths, blank=0, reduction="mean", zero_infinity=False):
    """Adds up the probabilities of all paths that spell the target."""
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(lengths)[:-1])
    losses = []
    for sample, (labels, duration, length) in enumerate(zip(rows, durations, lengths)):
        total = 0.0
        for path in itertools.product(range(log_probs.shape[2]), repeat=duration):
            if [label for label, _ in itertools.groupby(path) if label != blank] == list(labels[:length]):
                total += np.exp(log_probs[range(duration), sample, path].sum())
        losses.append(0.0 if zero_infinity and not total else -np.log(total))
    return (
        np.mean(losses / np.maximum(lengths, 1)) if reduction == "mean" else reducing(list)(losses, reduction=reduction)
    )


def linear_cross_entropy(x, weight, target, linear_bias):
    logits = x @ weight.T + linear_bias
    return np.log(np.exp(logits).sum(1)) - logits[range(len(x)), target]


MARGINS = [
    slow_row(
        "margin_ranking_loss",
        reducing(lambda a, b, target, margin=0: hinge(margin - target * (a - b))),
        call(X(3), X(3), SIGNS, 2.5, reduction="none"),
        errors=[bad(RuntimeError, X(3, 1), X(3), SIGNS)],
    ),
    slow_row(
        "hinge_embedding_loss",
        reducing(lambda x, target, margin=1: np.where(target == 1, x, hinge(margin - x))),
        call(X(2, 3), SIGNS, 2.0),
    ),
    slow_row(
        "cosine_embedding_loss",
        reducing(cosine_embedding),
        call(X(3, 4), X(3, 4), SIGNS, -0.5, reduction="none"),
        errors=[bad(RuntimeError, X(3), X(3), SIGNS)],
    ),
    slow_row(
        "soft_margin_loss",
        reducing(lambda x, target: np.logaddexp(0, -x * target)),
        call(X(3), given([1.0, -1.0, -1.0], smooth=True)),
    ),
    slow_row(
        "multilabel_soft_margin_loss",
        reducing(lambda x, target, weight: ((np.logaddexp(0, x) - target * x) * weight).mean(-1)),
        call(X(2, 3), X(2, 3, low=0, high=1), X(3), reduction="none"),
    ),
    slow_row(
        "multi_margin_loss",
        reducing(multi_margin),
        call(X(3, 4), index(3, size=4)),
        call(X(2, 3), index(2, size=3), 2, 2.5, X(3), reduction="none"),
        errors=[bad(RuntimeError, X(1, 3), given([3], "int64")), bad(ValueError, X(1, 3), index(1, size=3), 3)],
    ),
    slow_row(
        "multilabel_margin_loss",
        reducing(multilabel_margin),
        call(X(3, 4), given([[3, 0, -1, 1], [2, 2, 1, -1], [-1, 0, 0, 0]], "int64"), reduction="none"),
        errors=[bad(RuntimeError, X(1, 2), given([[2, 0]], "int64")), bad(RuntimeError, X(1, 2), index(1, 3, size=2))],
    ),
    slow_row(
        "triplet_margin_loss",
        reducing(triplet),
        call(X(3, 2), X(3, 2), X(3, 2), 2.0, 1, swap=True, reduction="none"),
        errors=[bad(ValueError, X(3, 2), X(3, 2), X(3, 2), 0.0), bad(RuntimeError, X(3, 2), X(2), X(3, 2))],
    ),
    slow_row("triplet_margin_with_distance_loss", reducing(triplet), call(X(3, 2), X(3, 2), X(3, 2), margin=4.0)),
    slow_row(
        "gaussian_nll_loss",
        reducing(gaussian),
        call(X(2, 3), X(2, 3), X(2, low=0.5), True, reduction="none"),
        call(X(3), X(3), 0.5),
        errors=[bad(ValueError, X(2), X(2), given([1.0, -1.0])), bad(ValueError, X(2, 3), X(2, 3), X(3, low=1))],
    ),
    slow_row(
        "poisson_nll_loss",
        reducing(poisson),
        call(X(4), X(4, low=0.1)),
        call(X(4, low=0.5), X(4, low=0.1), False, True, reduction="none"),
    ),
    slow_row(
        "linear_cross_entropy",
        reducing(linear_cross_entropy),
        call(X(3, 2), X(4, 2), index(3, size=4), linear_bias=X(4)),
    ),
    slow_row(
        "ctc_loss",
        ctc_loss,
        call(X(3, 2, 3), given([[1, 1], [2, 0]], "int64"), (3, 2), (2, 1)),
        call(X(2, 3, 3), given([0, 1, 1, 1], "int64"), (2, 2, 1), (2, 2, 0), 2, "none", True),
        errors=[
            bad(RuntimeError, X(2, 1, 3), given([[1]], "int64"), (3,), (1,)),
            bad(RuntimeError, X(2, 1, 3), given([[1]], "int64"), (2,), (2,)),
            bad(RuntimeError, X(2, 1, 3), given([1, 2], "int64"), (2,), (1,)),
            bad(RuntimeError, X(2, 1, 3), given([[1]], "int64"), (2,), (1,), 3),
        ],
    ),
]
