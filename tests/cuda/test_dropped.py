"""Dropped elements on the GPU, where no mask may be looked at."""

import math

import pytest

import numtensor as torch

F = torch.nn.functional


def gradients(f, *inputs):
    leaves = [x.cuda().requires_grad_() for x in inputs]
    return [g.cpu() for g in torch.autograd.grad(f(*leaves).sum(), leaves)]


def test_a_dropped_branch():
    (got,) = gradients(lambda x: torch.where(x > 0, x.sqrt(), 3 * x), torch.tensor([4.0, 0.0, -1.0]))
    assert got.tolist() == [0.25, 3, 3]


@pytest.mark.parametrize(
    "drop",
    [
        lambda y: y[:2],
        lambda y: y[torch.tensor([1, 0])],
        lambda y: torch.where(torch.tensor([True, True, False]).cuda(), y.sum(1), 0),
    ],
)
def test_a_dropped_row_leaves_the_weights_alone(drop):
    def layers(x, w):
        return F.layer_norm(F.hardtanh(x @ w, -1, 0.5), (3,), w[0], w[1]).square()

    x, w = torch.linspace(-1, 1, 9).reshape(3, 3), torch.linspace(0.3, 2, 9).reshape(3, 3).cos()
    wanted = torch.func.grad(lambda x, w: layers(x[:2], w).sum(), (0, 1))(x, w)
    x[2] = math.nan
    torch.testing.assert_close(gradients(lambda x, w: drop(layers(x, w)), x, w), list(wanted), rtol=1e-4, atol=1e-4)


def test_logits_with_an_ignored_label():
    logits, labels = torch.tensor([[0.0, 0.0], [-math.inf, -math.inf]]), torch.tensor([0, -100]).cuda()
    assert gradients(lambda x: F.cross_entropy(x, labels), logits)[0].tolist() == [[-0.5, 0.5], [0, 0]]


def test_pixels_with_an_ignored_label():
    logits, labels = torch.tensor([[[0.0, math.nan, 0.0]] * 2]), torch.tensor([[0, -100, 1]]).cuda()
    (slope,) = gradients(lambda x: F.cross_entropy(x, labels, reduction="none")[:, :2].sum(), logits)
    assert slope.tolist() == [[[-0.5, 0, 0], [0.5, 0, 0]]]


def test_ordinary_layers_apply_no_mask(launches):
    layers = torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)
    loss = F.cross_entropy(torch.nn.Sequential(*layers).cuda()(torch.ones(2, 3).cuda()), torch.tensor([0, 1]).cuda())
    launches.clear()
    loss.backward()
    assert any("relu_backward" in str(kernel) for kernel in launches)
    assert not any("where" in str(kernel) for kernel in launches)


def test_the_two_branches_of_a_loss_leave_no_mask_for_the_layers(launches):
    def by_branches(x, target):
        gap = x - target
        return torch.where(gap < 1, gap * gap, gap).mean()

    def wheres(loss_of, depth):
        net = torch.nn.Sequential(*[torch.nn.Linear(1, 1) for _ in range(depth)]).cuda()
        loss = loss_of(net(torch.ones(2, 1).cuda()), torch.zeros(2, 1).cuda())
        launches.clear()
        loss.backward()
        return sum("where" in str(kernel) for kernel in launches)

    assert 0 < wheres(by_branches, 1) == wheres(by_branches, 3)
    assert wheres(F.smooth_l1_loss, 3) == 0


@pytest.mark.parametrize("activation", [F.relu6, F.hardswish, lambda h: h.clamp(min=0), lambda h: F.dropout(h).relu()])
def test_a_layer_computes_no_mask_that_an_activation_chose_element_by_element(activation, launches):
    w = torch.ones(2, 2, device="cuda", requires_grad=True)
    loss = activation(torch.ones(2, 2).cuda() @ w).sum()
    launches.clear()
    loss.backward()
    assert launches and w.grad is not None
    assert not any({"eq", "ne", "bitwise_and", "amax"}.intersection(kernel) for kernel in launches)


def test_filling_a_tensor_row_by_row_takes_no_mask(launches):
    rows = [torch.ones(2, device="cuda", requires_grad=True) for _ in range(3)]
    filled = torch.zeros(3, 2, device="cuda")
    for number, row in enumerate(rows):
        filled[number] = row.exp()
    loss = filled.sum()
    launches.clear()
    loss.backward()
    assert not any({"ne", "where"}.intersection(kernel) for kernel in launches)
    assert rows[0].grad.tolist() == pytest.approx([math.e] * 2)
