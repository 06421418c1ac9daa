"""softmax, log_softmax, and the losses that take labels."""

import math

import pytest

import numtensor as torch
from numtensor.kernels.cuda.runtime.abi import THREADS, UNROLL, WARP
from numtensor.kernels.cuda.sets import FEWEST_ROUNDS
from numtensor.nn import functional as F
from tests.support.cuda.against_cpu import agree, compiled, names, normal, to_third_order, transformed, with_gradients
from tests.support.cuda.comparing import FLOATS
from tests.support.op_table import assert_matches

SHARE = 4 * THREADS * UNROLL * FEWEST_ROUNDS  # elements of a row that are worth a block
PLANS = {  # the shape, the dim, and the launches in each direction
    "short rows": ((THREADS + 1, 3), 1, 1),
    "rows of packs": ((3, 8 * WARP + 4), 1, 1),
    "odd rows": ((3, 8 * WARP + 1), 1, 1),
    "shared rows of packs": ((1, 2 * SHARE + 4), 1, 2),
    "shared odd rows": ((2, SHARE + 3), 1, 2),
    "columns": ((2, 11, WARP + 1), 1, 1),
    "shared columns": ((SHARE // 2 + 1, 3), 0, 2),
    "one element": ((5, 1), 1, 1),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("plan", PLANS)
def test_each_plan(plan, dtype, launches):
    shape, dim, count = PLANS[plan]
    for op in (F.softmax, F.log_softmax):
        agree(with_gradients(lambda x, op=op: op(x, dim)), normal(*shape, dtype=dtype) * 5)
    ours = [name for name in names(launches) if name != "copy.copy_pieces"]
    assert ours == (["softmax.forward"] * count + ["softmax.backward"] * count) * 2


def test_strided_misaligned_and_empty_inputs():
    def results(x):
        views = x.T, x[:, ::2], x.flatten()[1:17].view(2, 8), x[:0], x[:, :0], x[0].expand(2, 8)
        return [each.softmax(1) for each in views] + [x[0, 0].softmax(0)]

    agree(with_gradients(lambda x: torch.cat([y.flatten() for y in results(x)])), normal(3, 8))


@pytest.mark.parametrize("length", [4, SHARE + 3])
def test_extreme_rows(length):
    x = torch.full((6, length), -math.inf)
    x[:5, -3:] = torch.tensor(
        [
            [-1e30, -2e30, -math.inf],
            [3e38, 3e38, -3e38],
            [0, math.nan, 1],
            [0, math.inf, 1],
            [-3.4e38, -math.inf, -math.inf],
        ]
    )
    agree(lambda x: [x.softmax(1), x.log_softmax(1)], x)


LABELS = torch.tensor([[2, 1], [0, -100], [1, 1]])
LABELS_ON = {"cpu": LABELS, "cuda": LABELS.cuda()}  # `compile` refuses to move them
FORMS = {
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(2),
    "cross_entropy": lambda x: F.cross_entropy(x, LABELS_ON[x.device.type], reduction="none"),
}


@pytest.mark.parametrize("transform", [to_third_order, transformed, compiled])
@pytest.mark.parametrize("name", FORMS)
def test_rules(name, transform):
    agree(transform(FORMS[name]), normal(3, 3, 2, dtype=torch.float64))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_weighted_losses_with_an_ignored_class(reduction, smoothing):
    def loss(x, weight, labels):
        return F.cross_entropy(x, labels.T, weight, ignore_index=1, reduction=reduction, label_smoothing=smoothing)

    agree(with_gradients(loss), normal(2, 3, 3), normal(3).exp(), LABELS.clamp_min(0).int())


def test_what_an_ignored_sample_holds_does_not_matter():
    x = torch.tensor([[math.nan, math.inf], [-1, -math.inf]])
    for labels in ([-100, 0], [-100, 1], [-100, -100]):
        agree(with_gradients(F.nll_loss), x, torch.tensor(labels))
    agree(F.nll_loss, x[1], torch.tensor(0))
    agree(F.nll_loss, x[:0], torch.zeros(0, dtype=torch.int64))


def test_labels_can_differ_under_vmap():
    agree(torch.vmap(torch.func.grad(F.cross_entropy), (None, 1)), normal(3, 3), LABELS)


@pytest.mark.parametrize("label", [3, -1, 1 << 40])
def test_a_bad_label_raises(label):
    x = normal(2, 3).cuda().requires_grad_()
    with pytest.raises(IndexError, match=f"target {label} is out of bounds for 3 classes"):
        F.cross_entropy(x, torch.tensor([0, label]).cuda()).backward()
        torch.cuda.synchronize()
    assert_matches(F.nll_loss(x, torch.tensor([0, 0]).cuda()), -x[:, 0].mean())


def test_cross_entropy_takes_few_launches(launches):
    x, labels = normal(2, 3).cuda().requires_grad_(), torch.tensor([0, 2]).cuda()
    launches.clear()
    F.cross_entropy(x, labels).backward()
    mask_of_ignored_rows = [kernel for kernel in launches if kernel[1] in ("ne", "where")][1:]
    assert len(mask_of_ignored_rows) == 2
    assert len(launches) - len(mask_of_ignored_rows) <= 12
