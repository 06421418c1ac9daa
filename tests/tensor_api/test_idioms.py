"""Habits of PyTorch scripts that must mean the same here. The expected values are those of PyTorch 2.13."""

import math

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.autograd import Function, grad


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


class TestRetainGrad:
    def test_every_pass_through_the_tensor_adds_to_it(self):
        x, other = leaf(1.0), leaf(1.0)
        middle, aside = 2 * x, 3 * other
        middle.retain_grad(), aside.retain_grad()
        y = middle * middle + aside
        (first,) = grad(y, middle, retain_graph=True)
        assert middle.grad.item() == 4
        grad(y, x, retain_graph=True)
        y.backward(inputs=[x])
        assert (middle.grad.item(), first.item(), x.grad.item()) == (12, 4, 8)
        assert aside.grad is None and other.grad is None

    def test_it_follows_a_write_and_can_be_differentiated(self):
        x = leaf(1.0)
        middle = 2 * x
        middle.retain_grad()
        middle.mul_(3)
        grad(middle * middle, x, create_graph=True)
        assert middle.grad.item() == 12 and grad(middle.grad, x)[0].item() == 12

    def test_batched_gradients_leave_it_alone(self):
        x = leaf(1.0)
        middle = 2 * x
        middle.retain_grad()
        assert grad(3 * middle, x, torch.ones(2, 1), is_grads_batched=True)[0].tolist() == [[6], [6]]
        assert middle.grad is None


class TestGradInsideAHook:
    def test_a_finished_leaf_has_it_and_gets_it_once(self):
        x, late, shared, seen = leaf(1.0), leaf(3.0), leaf(1.0), []
        late.register_hook(lambda g: 10 * g)
        middle = 2 * x * shared
        middle.register_hook(lambda _: seen.extend([late.grad.item(), x.grad, shared.grad]))
        (middle * late + shared).backward()
        assert seen == [20, None, None] and (late.grad.item(), x.grad.item(), shared.grad.item()) == (20, 6, 7)

    def test_a_modules_hook_sees_later_layers(self):
        model, seen = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)), []
        model[0].register_full_backward_hook(lambda *_: seen.append(model[1].bias.grad.item()))
        for _ in range(2):
            model(leaf(1.0)).backward()
        assert seen == [1, 2]

    def test_a_leafs_hook_sees_its_own_old_one_and_can_clear_a_later_one(self):
        first, second, seen = leaf(1.0), leaf(1.0), []
        first.register_hook(lambda _: seen.append(first.grad) or setattr(second, "grad", None))
        (2 * first * second).backward()
        assert seen == [None] and second.grad is None and first.grad.item() == 2

    def test_a_pass_that_raises_afterwards_changes_none(self):
        used, fresh = leaf(1.0), leaf(1.0)
        old = used.grad = torch.ones(1)
        middle = 2 * leaf(1.0)
        middle.register_hook(lambda _: 1 / (used.grad.item() + fresh.grad.item() - 5))
        with pytest.raises(ZeroDivisionError):
            (middle * used * fresh).backward()
        assert used.grad is old and old.item() == 1 and fresh.grad is None


class Square(Function):
    """It keeps its input on a stack that the caller owns, as reversible networks do."""

    @staticmethod
    def forward(ctx, x, stack):
        ctx.stack = stack
        stack.append(x + 0)
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.stack.pop() * g, None


class TestFunction:
    def test_calls_share_the_list_that_they_are_given(self):
        x, stack = leaf(2.0), []
        y = Square.apply(Square.apply(x, stack), stack)
        assert [each.item() for each in stack] == [2, 4]
        assert grad(y, x)[0].item() == 32 and stack == []

    def test_a_second_derivative_through_such_a_list_raises(self):
        x = leaf(2.0)
        (slope,) = grad(Square.apply(x, []), x, create_graph=True)
        with pytest.raises(RuntimeError, match="differentiate twice"):
            grad(slope, x)

    def test_what_backward_sets_in_ctx_is_there_in_the_next_pass(self):
        class Counting(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.passes = 0
                return x + 0

            @staticmethod
            def backward(ctx, g):
                ctx.passes += 1
                return g * ctx.passes

        x = leaf(2.0)
        y = Counting.apply(x)
        assert [grad(y, x, retain_graph=True)[0].item() for _ in range(3)] == [1, 2, 3]


def test_seeding_a_gpu_that_is_not_there_leaves_the_cpu_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.manual_seed(1)
    first = torch.rand(1)
    torch.cuda.manual_seed_all(1)
    assert torch.rand(1) != first and torch.initial_seed() == 1


@pytest.mark.parametrize("middle", [3.0, math.inf, math.nan])
def test_the_ties_of_a_median_share_its_gradient(middle):
    x = leaf(1.0, middle, middle)
    assert str(x.median().item()) == str(middle)
    assert grad(x.median(), x)[0].tolist() == torch.func.jacfwd(torch.median)(x).tolist() == [0, 0.5, 0.5]


def test_layers_are_of_the_classes_that_scripts_ask_for():
    projection = nn.MultiheadAttention(2, 1).out_proj
    assert isinstance(projection, nn.Linear) and type(projection) is not nn.Linear
    assert isinstance(nn.ZeroPad2d(1), nn.ConstantPad2d)


def test_a_graph_never_drops_a_hook_in_silence():
    def reversed_gradient(x):
        y = x * 1
        y.register_hook(lambda g: -g)
        return y * 2

    graph = torch.func.make_graph(reversed_gradient)(leaf(1.0))
    assert graph(torch.ones(1)).item() == 2
    with pytest.raises(RuntimeError, match="registered a hook"):
        graph(leaf(1.0))
    with_backward = torch.func.make_graph(lambda x: grad(reversed_gradient(x), x)[0])(leaf(1.0))
    assert with_backward(leaf(1.0)).item() == -2
