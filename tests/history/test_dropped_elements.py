"""An element that the result does not use contributes exactly zero, and a zero that is only a value hides nothing."""

import cProfile
import math
import pstats

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numtensor as torch
from numtensor import func
from numtensor.core.observers import Observer, observing

F = torch.nn.functional
INF, NAN = math.inf, math.nan


def f64(values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def backward(f, x):
    x = x.clone().requires_grad_()
    f(x).sum().backward()
    return x.grad


def summed(f):
    return lambda x: f(x).sum()


GRADIENTS = {
    "backward": backward,
    "grad": lambda f, x: func.grad(summed(f))(x),
    "vmap": lambda f, x: func.vmap(func.grad(summed(f)))(torch.stack([x, x]))[1],
    "jacrev": lambda f, x: func.jacrev(lambda x: f(x).flatten())(x).sum(0),
    "jacfwd": lambda f, x: func.jacfwd(summed(f))(x),
    "functionalize": lambda f, x: backward(func.functionalize(f), x),
}
HESSIANS = {
    "hessian": func.hessian,
    "jacrev twice": lambda f: func.jacrev(func.jacrev(f)),
    "jacfwd twice": lambda f: func.jacfwd(func.jacfwd(f)),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(f)),
    "functional": lambda f: lambda x: torch.autograd.functional.hessian(f, x),
    "lazy": lambda f: lambda x: torch.autograd.Hessian(f, x)[:],
}


def assigned(y, index, value):
    y = y.clone()
    y[index] = value
    return y


def last_write_wins(y):
    return torch.zeros(1, dtype=y.dtype).index_put((torch.tensor([0, 0]),), y)


# Each is the root of x[1], and drops that of x[0].
ROOTS = {
    "where": lambda x: torch.where(x > 0, x.sqrt(), 0),
    "where, turned round": lambda x: torch.where(x <= 0, 1, x**0.5),
    "nested where": lambda x: torch.where(x > -1, torch.where(x > 1, x.sqrt(), 0) * 2, x.log()) / 2,
    "used twice": lambda x: torch.where(x > 0, (y := x**0.25) * y, 0),
    "masked_fill": lambda x: x.rsqrt().reciprocal().masked_fill(x == 0, 0),
    "int": lambda x: x.sqrt()[1],
    "two reads": lambda x: ((y := x.sqrt())[1] + y[1:]) / 2,
    "index": lambda x: x.sqrt()[torch.tensor([1])],
    "index_select": lambda x: x.sqrt().index_select(0, torch.tensor([1])),
    "take": lambda x: x.sqrt().take(torch.tensor([1])),
    "split": lambda x: x.sqrt().split(1)[1],
    "diagonal": lambda x: x.sqrt().expand(2, 2).diagonal(1),
    "unfold": lambda x: x.sqrt().flip(0).unfold(0, 1, 2),
    "embedding": lambda x: F.embedding(torch.tensor([1]), x.sqrt()[:, None]),
    "crop": lambda x: F.pad(x.sqrt(), (-1, 2)),
    "triu": lambda x: x.sqrt()[None].triu(1),
    "cat": lambda x: torch.cat([x.log(), x.sqrt()])[3],
    "roll": lambda x: x.sqrt().roll(1)[0],
    "repeat": lambda x: x.sqrt().repeat(2)[3],
    "cast": lambda x: x.sqrt().float()[1].double(),
    "overwrite": lambda x: assigned(x.sqrt(), 0, 7.0),
    "overwrite by a mask": lambda x: assigned(x.sqrt(), x == 0, 7.0),
    "overwrite by an index": lambda x: assigned(x.sqrt(), [0], 7.0),
    "written and then dropped": lambda x: assigned(torch.zeros_like(x), slice(None), x.sqrt())[1],
    "last write wins": lambda x: last_write_wins(x.sqrt()),
    "scatter": lambda x: x.sqrt().scatter(0, torch.tensor([0]), 7.0),
    "label": lambda x: -F.nll_loss(x.sqrt()[None], torch.tensor([1])),
    "ignored label": lambda x: -F.nll_loss(x.sqrt()[:, None], torch.tensor([-100, 0])),
    "max": lambda x: x.sqrt().max(),
    "max along a dim": lambda x: x.sqrt().max(0).values,
    "topk": lambda x: x.sqrt().topk(1).values,
    "max_pool": lambda x: F.max_pool1d(x.sqrt()[None], 2),
    "maximum": lambda x: torch.maximum(x.sqrt(), f64(1.0)),
    "clamp": lambda x: (x.log().clamp(min=-100) / 2).exp(),
    "relu": lambda x: (x.sqrt() - 1).relu(),
    "nan_to_num": lambda x: (x / x.sqrt()).nan_to_num(),
    "cumsum": lambda x: x.sqrt().flip(0).cumsum(0)[0],
    "cumprod": lambda x: torch.cat([x[1:].sqrt(), 1 / x[:1]]).cumprod(0)[0],
    "a constant inside": lambda x: torch.where(x > 0, x, 0).sqrt(),
    "relu inside": lambda x: x.relu().sqrt(),
    "padding inside": lambda x: F.pad(x[1:], (1, 1)).sqrt(),
    "zeros inside": lambda x: torch.cat([torch.zeros_like(x), x[1:]]).sqrt(),
}


@pytest.mark.parametrize("name", ROOTS)
def test_a_dropped_slope_does_not_count(name):
    x = f64([0.0, 4.0])
    for way, gradient in GRADIENTS.items():
        assert_allclose(gradient(ROOTS[name], x).numpy(), [0, 1 / 4], 1e-12, err_msg=way)
    for way, hessian in HESSIANS.items():
        assert_allclose(hessian(summed(ROOTS[name]))(x).detach().numpy(), [[0, 0], [0, -1 / 32]], 1e-12, err_msg=way)


@pytest.mark.parametrize("nothing", [slice(0), torch.tensor([False, False])])
def test_an_empty_selection_drops_everything(nothing):
    assert backward(lambda x: x.log().softmax(0)[nothing], f64([0.0, -1.0])).tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(30))
def test_overwritten_elements_of_a_tensor_that_is_filled_in_parts(seed):
    rng, grid = np.random.default_rng(seed), np.arange(12).reshape(3, 4)
    places = [0, 1, 2, (..., 0), (..., 3), (1, 2), (slice(1, 3), slice(0, 4, 2)), (slice(2), slice(2, 4)), [2, 0]]
    writes = [places[each] for each in rng.integers(len(places), size=4)]
    source = np.zeros((3, 4), int)  # which of five roots each element ends up with
    for number, place in enumerate(writes, 1):
        source[place] = number
    is_used = np.zeros((5, 12), bool)
    is_used[source, grid] = True

    def filled(x):
        y = x[0].sqrt().clone()
        for number, place in enumerate(writes, 1):
            y[place] = x[number][place].sqrt()
        return y

    assert_array_equal(backward(filled, f64(4.0 * is_used).reshape(5, 3, 4)).reshape(5, 12).numpy(), is_used / 4)


def test_a_boolean_index_drops_elements():
    assert backward(lambda x: x.log()[x > 0], f64([0.0, 4.0, -1.0])).tolist() == [0, 0.25, 0]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.sqrt() * x.sqrt(),
        lambda x: x.sqrt().square()[:1],
        lambda x: torch.where(x >= 0, x.sqrt() ** 2, 0),
        lambda x: (y := x.sqrt())[1] + y[0] ** 2,
        lambda x: (y := x.sqrt()).masked_fill(x == 0, 0) + y * y,
        lambda x: x.sqrt().clamp(min=0).square(),
        lambda x: x.log().logsumexp(0).exp(),
        lambda x: x[:1].log().logsumexp(0).exp(),
        lambda x: (y := x.sqrt()[None]) @ y.T,
    ],
)
@pytest.mark.parametrize("way", GRADIENTS)
def test_a_zero_that_is_only_a_value_hides_nothing(f, way):
    """Each has the slope 1 by x[0], which the chain rule cannot find."""
    assert math.isnan(GRADIENTS[way](f, f64([0.0, 4.0]))[0])


@pytest.mark.parametrize(
    "jacobian",
    [
        func.jacrev,
        func.jacfwd,
        lambda f: func.jacrev(f, chunk_size=1),
        lambda f: lambda x: torch.autograd.functional.jacobian(f, x),
        lambda f: lambda x: torch.autograd.Jacobian(f, x)[:].detach(),
    ],
)
def test_an_infinite_slope_stays_in_its_place_in_a_jacobian(jacobian):
    assert jacobian(torch.sqrt)(f64([0.0, 4.0])).tolist() == [[INF, 0], [0, 0.25]]
    matrix = f64([[1.0, INF], [3.0, 4.0]])
    assert jacobian(lambda x: matrix @ x)(f64([1.0, 2.0])).tolist() == matrix.tolist()


@pytest.mark.parametrize("way", HESSIANS)
def test_an_infinite_slope_stays_in_its_place_in_the_hessian_of_a_product(way):
    hessian = HESSIANS[way](lambda x: x.sqrt() @ (x.sqrt() + 1))(f64([0.0, 4.0]))
    assert hessian.flatten()[1:].tolist() == pytest.approx([0, 0, -1 / 32])


def test_forces_and_stiffness_without_self_terms():
    def energy(q, pairs):
        return pairs(1 / (q[:, None] - q).square().sum(-1).sqrt()).sum()

    def pair_by_pair(q):
        return sum(1 / (q[i] - q[j]).square().sum().sqrt() for i in range(3) for j in range(i))

    q = f64([[0.0, 1.0], [2.0, 0.5], [-1.0, -1.0]])
    for derivative in (func.grad, func.hessian):
        torch.testing.assert_close(derivative(energy)(q, lambda e: e.triu(1)), derivative(pair_by_pair)(q))


def test_samples_with_an_ignored_label_leave_a_network_alone():
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(2, 4, 3), torch.nn.GroupNorm(2, 4), torch.nn.ReLU(), torch.nn.MaxPool1d(2)
    net = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(8, 3))
    x, labels = torch.randn(3, 2, 6), torch.tensor([2, -100, 0])
    x[1] = NAN
    got, want = (
        torch.autograd.grad(F.cross_entropy(net(x[rows]), labels[rows], label_smoothing=0.1), list(net.parameters()))
        for rows in ([0, 1, 2], [0, 2])
    )
    torch.testing.assert_close(got, want)


def test_a_convolution_whose_poisoned_end_is_cropped():
    x, w = f64([[[1.0, 2.0, 3.0, NAN]]]), f64([[[0.5, 2.0]]])
    assert backward(lambda w: F.conv1d(x, w)[..., :2], w).tolist() == [[[3, 5]]]


def test_a_dropped_matrix_of_a_stack():
    stack = f64([[[2.0, 0.0], [0.0, 4.0]], [[NAN, 1.0], [1.0, 1.0]]])
    assert_allclose(backward(lambda a: torch.linalg.det(a)[0], stack).numpy(), [[[4, 0], [0, 2]], [[0, 0], [0, 0]]])


def test_a_row_of_attention_that_sees_nothing():
    def attention(scores):
        hidden = torch.tensor([[False, False], [True, True]])
        return (scores + torch.where(hidden, -INF, 0)).softmax(1).masked_fill(hidden, 0)[:, 0]

    assert backward(attention, torch.zeros(2, 2)).tolist() == [[0.25, -0.25], [0, 0]]


def test_a_hook_sees_zeros_and_may_replace_them():
    seen = []

    def f(x, hook):
        y = x.sqrt()
        (z := y * y.detach().reciprocal()).register_hook(hook)
        return z[1]

    x = f64([0.0, 4.0, 1.0])
    assert backward(lambda x: f(x, lambda g: seen.append(g.tolist())), x).tolist() == [0, 0.125, 0]
    assert seen == [[0, 1, 0]]
    assert backward(lambda x: f(x, lambda g: g + f64([0.0, 0.0, 1.0])), x).tolist() == [0, 0.125, 0.5]


@pytest.mark.parametrize("add", [torch.add, torch.Tensor.add_])
def test_a_zero_that_a_hook_adds_keeps_its_derivative(add):
    x = f64([0.0, 0.0], requires_grad=True)
    y = x.exp()
    with y.register_hook(lambda g: add(g, x)):
        (slopes,) = torch.autograd.grad(y[1], x, create_graph=True)  # exp(x) ([0, 1] + x)
    assert torch.autograd.grad(slopes.sum(), x)[0].tolist() == [1, 2]


def test_a_hook_that_only_looks_keeps_the_mask_at_higher_orders():
    def f(x):
        (y := x.sqrt()).register_hook(lambda g: None)
        return y[1]

    assert func.hessian(f)(f64([0.0, 4.0])).tolist() == [[0, 0], [0, -1 / 32]]


def test_an_intermediate_gradient_is_clean_and_its_mask_goes_on():
    x = f64([0.0, 4.0], requires_grad=True)
    y = x.sqrt()
    assert [g.tolist() for g in torch.autograd.grad(y.log()[1], (y, x))] == [[0, 0.5], [0, 0.125]]


def test_a_users_rule_may_turn_a_zero_into_something():
    class Nudged(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g + 1)

    assert backward(lambda x: Nudged.apply(x.square())[1], f64([1.0, 2.0])).tolist() == [2, 8]


def test_a_dropped_nan_is_no_anomaly():
    with torch.autograd.detect_anomaly():
        assert backward(ROOTS["where"], f64([0.0, 4.0])).tolist() == [0, 0.25]


def test_a_graph_keeps_masks_that_dropped_nothing_when_it_was_made():
    graph = func.make_graph(func.grad(summed(ROOTS["where"])))(f64([1.0, 4.0]))
    assert graph(f64([0.0, 4.0])).tolist() == [0, 0.25]


def test_a_long_chain_of_masks_needs_no_recursion():
    def f(x):
        y = x.sqrt()
        for _ in range(1500):
            y = y.flip(0)
        return y[1]

    assert backward(f, f64([0.0, 4.0])).tolist() == [0, 0.25]


def multiplied(x):
    return x @ x


def partly_overwritten(x):
    return assigned(x, 0, 1.0)


@pytest.mark.parametrize("update", [multiplied, partly_overwritten])
def test_the_masks_of_a_state_that_is_read_in_each_step_take_linear_work(update):
    def calls(steps):
        x = torch.ones(4, 4, requires_grad=True)
        state, loss = x, 0
        for step in range(steps):
            state = state + update(x)
            loss = loss + state[step % 3].sum()
        with cProfile.Profile() as profile:
            loss.backward()
        return pstats.Stats(profile).total_calls

    calls(5)  # plans and kernels are made once
    assert calls(200) < 2.3 * calls(100)


def test_logsumexp_of_impossible_terms():
    def paths(x):
        return torch.stack([x[:2].logsumexp(0), x[2]]).logsumexp(0)

    x = f64([-INF, -INF, 0.5])
    for gradient in GRADIENTS.values():
        assert gradient(paths, x).tolist() == [0, 0, 1]
    assert_array_equal(func.hessian(paths)(x).numpy(), np.zeros((3, 3)))
    rows = f64([[-INF, -INF], [INF, 1.0], [INF, INF]])
    assert rows.logsumexp(1).tolist() == [-INF, INF, INF]
    assert backward(lambda x: x.logsumexp(1), rows).tolist() == [[0.5, 0.5], [1, 0], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("name", "options"),
    [("Adam", {}), ("Adam", {"amsgrad": True}), ("AdamW", {}), ("RMSprop", {}), ("Adagrad", {}), ("Adadelta", {}),
     ("RMSprop", {"centered": True, "momentum": 0.5})],
)  # fmt: skip
def test_a_differentiable_optimiser_with_a_gradient_of_zero(name, options):
    def trained(w, slopes):
        w = w.clone()
        optimizer = getattr(torch.optim, name)([w], lr=0.1, eps=0.5, differentiable=True, **options)
        for _ in range(2):
            w.grad = w.clone() * slopes
            optimizer.step()
        return w

    w, slopes = f64([1.0, 2.0], requires_grad=True), f64([1.5, 0.0], requires_grad=True)
    assert torch.autograd.gradcheck(trained, (w, slopes), check_forward_ad=True)
    assert torch.autograd.gradcheck(lambda w: trained(w, slopes.detach()), w, order=3)


class Work(Observer):
    """Counts the ops that are no views, and the elements that they make."""

    def __init__(self):
        self.names, self.elements = [], 0

    def ran(self, plan, args, out):
        if not plan.primitive.is_view:
            self.names.append(plan.primitive.name)
            self.elements += plan.layout.numel


def test_ordinary_training_applies_no_mask():
    layers = torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(), torch.nn.MaxPool2d(2)
    net = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(16, 8), torch.nn.Dropout(), torch.nn.ReLU())
    left, right = net(torch.randn(3, 2, 6, 6)).chunk(2, 1)
    loss = F.cross_entropy(left * right, torch.tensor([0, 1, 3]))
    with observing(work := Work()):
        loss.backward()
    assert "where" not in work.names
    assert "amax" not in work.names
