"""Compiled functions together with autograd, transforms and modules."""

import copy
import pickle

import pytest

import numtensor as torch
from numtensor import func, nn
from tests.support.compilation.calling import X, agrees, close, strict


class TestComposition:
    @staticmethod
    def f(x, w):
        y = (x * w).tanh()
        return y.sum(0) * w, (y * y).mean()

    def test_derivatives_from_outside(self, traces):
        x, w = X.double().requires_grad_(), X[0].double().requires_grad_()
        options = {"order": 3, "check_batched_grad": True, "check_forward_ad": True}
        assert torch.autograd.gradcheck(strict(self.f), (x, w), **options)
        grads = []
        for f in (self.f, *[strict(self.f)] * 3):
            a, b = f(x * w, w)
            grads.append(torch.autograd.grad(a.sum() + b, (x, w)))
        close(grads[1:], grads[:1] * 3)
        assert len(traces) == 2

    def test_double_backward_repeats_draws_and_not_writes(self):
        runs = []
        for wrap in (lambda f: f, strict):
            torch.manual_seed(0)
            count, x = torch.zeros(()), X.clone().requires_grad_()
            f = wrap(lambda x, count=count: (x * torch.rand(3) * count.add_(1).clone()) ** 3)
            slopes = [torch.autograd.grad(y.sum(), x, create_graph=True)[0] for y in [f(x), f(x), f(x)]]
            runs.append([torch.autograd.grad(sum(slopes).sum(), x), count, torch.rand(1)])
        close(*runs)

    def test_transforms_inside_and_outside(self):
        def loss(w, row):
            return self.f(row, w)[1]

        want = torch.vmap(func.grad(loss), (None, 0))(X[0], X)
        close(torch.vmap(func.grad(strict(loss)), (None, 0))(X[0], X), want)
        inside = strict(torch.vmap(func.grad(strict(loss)), (None, 0)))
        close([inside(X[0], X), inside(X[0], X)], [want, want])

    @pytest.mark.parametrize("written", [0, 1])
    def test_results_that_are_views_of_each_other(self, written):
        def f(x):
            y = x * 2
            return y.T, y[0]

        grads = []
        for g in (f, *[strict(f)] * 2):
            results = g(x := X.clone().requires_grad_())
            results[written].mul_(3)
            grads.append(torch.autograd.grad(results[1 - written].sum(), x))
        close(grads[1:], grads[:1] * 2)

    @pytest.mark.parametrize(
        "ask",
        [
            lambda x, features, loss: torch.autograd.grad(loss, features),
            lambda x, features, loss: torch.autograd.grad(loss, x, no_grad_vars=features, allow_unused=True),
            lambda x, features, loss: loss.backward(inputs=features),
            lambda x, features, loss: features.retain_grad() or loss.backward(),
            lambda x, features, loss: features.register_hook(torch.neg) and loss.backward(),
        ],
    )
    def test_a_result_is_not_asked_for_a_gradient_that_passes_through_it_inside(self, ask):
        f, x = strict(lambda x: (y := x * 2, y.square().sum())), X.clone().requires_grad_()
        f(x)
        features, loss = f(x)
        ask(x, features, features.sum())
        features, loss = f(x)
        with pytest.raises(RuntimeError, match="passes through it inside"):
            ask(x, features, loss + features.sum())

    def test_a_clone_still_protects_what_backward_needs(self):
        f, grads = strict(lambda w, x: (w * x.clone()).exp().clone()), []
        for g in (f.func, f, f):
            y = g(w := X.clone().requires_grad_(), x := X.clone())
            x.zero_(), y.add_(1)
            grads.append(torch.autograd.grad(y.sum(), w))
        close(grads[1:], grads[:1] * 2)

    def test_related_inputs_keep_their_history(self):
        def slope(a, b):
            return torch.autograd.grad((a * b).sum(), a, retain_graph=True)[0]

        f, a, other = torch.compile(slope), X.clone().requires_grad_(), X.clone().requires_grad_()
        agrees(f, a, other * 2)
        with pytest.warns(UserWarning, match="graph from outside"):
            agrees(f, a, a * 2)

    def test_a_compiled_module_copies_and_pickles(self):
        model = strict(nn.Linear(3, 2))
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert isinstance(other, nn.Linear) and other.weight is not model.weight
            close([other(X), other(X)], [model(X), model(X)])

    def test_explain_shows_fewer_kernels_than_ops(self):
        f = strict(lambda x: (x.sin(), ((x * 2).exp() + (x * 2).exp() * torch.ones(3)).sum())[1])
        agrees(f, torch.ones(20, 3))
        traced, kernels = f.explain().split("# inputs")
        assert "sin(" in traced and "# 1 kernels" in kernels and kernels.count("exp(") == 1
