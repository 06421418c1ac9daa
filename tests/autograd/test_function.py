"""autograd.Function gives what the same op gives when it is built in, under every nesting of transforms."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor as torch
from numtensor import func
from numtensor.autograd import Function, gradcheck, once_differentiable

X = np.array([0.3, -0.7, 1.1])


def f64(values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def close(got, want):
    assert got.shape == want.shape
    assert_allclose(got.numpy(force=True), want.numpy(force=True), rtol=1e-9, atol=1e-11)


class SavesInput(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos()


class SavesOutput(Function):
    @staticmethod
    def forward(x):
        return x.exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.result = output

    @staticmethod
    def backward(ctx, g):
        return g.mul_(ctx.result)


class SavesIntermediate(Function):
    @staticmethod
    def forward(ctx, x):
        gate = x.sigmoid()
        ctx.save_for_backward(x, gate)
        return x * gate

    @staticmethod
    def backward(ctx, g):
        x, gate = ctx.saved_tensors
        return g * gate * (1 + x * (1 - gate))


class OnlyJvp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_forward(x)
        return x.cumsum(-1) ** 3

    @staticmethod
    def jvp(ctx, t):
        return 3 * ctx.saved_tensors[0].cumsum(-1) ** 2 * t.cumsum(-1)


class InNumpy(Function):
    """The derivative of a given order of sin, written into a buffer as a Numba kernel would."""

    @staticmethod
    def forward(ctx, x, order):
        ctx.save_for_backward(x)
        ctx.order, out = order, torch.empty_like(x)
        np.sin(x.numpy() + order * np.pi / 2, out=out.numpy())
        return out

    @staticmethod
    def backward(ctx, g):
        return g * InNumpy.apply(ctx.saved_tensors[0], ctx.order + 1), None


class TwoByTwo(Function):
    @staticmethod
    def forward(ctx, a, scale, b):
        ctx.save_for_backward(a, b)
        ctx.scale = scale
        ctx.set_materialize_grads(False)
        return a * b * scale, "label", a.argmax(), a * a

    @staticmethod
    def backward(ctx, by_product, by_label, by_place, by_square):
        (a, b), by_a, by_b = ctx.saved_tensors, 0, None
        if by_product is not None:
            by_a, by_b = by_product * b * ctx.scale, by_product * a * ctx.scale
        return by_a if by_square is None else by_a + 2 * a * by_square, None, by_b


class Doubles(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, g):
        return 2 * g


class Branches(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3 if x.sum() > 0 else x * x * x

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2


def two_by_two(x):
    product, label, place, square = TwoByTwo.apply(x, 0.5, x.sum().cos())
    assert (label, place.requires_grad) == ("label", False)
    return product.sin() + square + TwoByTwo.apply(f64(X), 2.0, x)[0] + TwoByTwo.apply(x, 1.0, x)[3]


def doubles(x):
    y = x * x
    assert Doubles.apply(part := y[1:]) is part
    return y.sin()


PAIRS = {
    "input": (SavesInput.apply, torch.sin),
    "output": (SavesOutput.apply, torch.exp),
    "intermediate": (SavesIntermediate.apply, lambda x: x * x.sigmoid()),
    "jvp": (OnlyJvp.apply, lambda x: x.cumsum(-1) ** 3),
    "numpy": (lambda x: InNumpy.apply(x, 0), torch.sin),
    "several": (two_by_two, lambda x: (x * x.sum().cos() * 0.5).sin() + 2 * x * x + 2 * f64(X) * x),
    "dirty": (doubles, lambda x: (x * x * f64([1, 2, 2])).sin()),
    "branches": (Branches.apply, lambda x: x**3),
}


def inner_autograd(f):
    def gradient(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad((f(x) * f64(X)).sum(), x, create_graph=True)[0]

    return gradient


TRANSFORMS = {
    "vmap": lambda f: lambda x: torch.vmap(f)(torch.stack([x, -0.5 * x.flip(0)])).prod(0),
    "grad": lambda f: func.grad(lambda x: (f(x) * f64(X)).sum()),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.cos(),))[1],
    "functionalize": func.functionalize,
    "autograd": inner_autograd,
}


def nested(f, names):
    for name in names:
        f = TRANSFORMS[name](f)
    return f


@pytest.mark.parametrize("name", PAIRS)
def test_under_all_nestings(name):
    for depth in range(4):
        for names in itertools.product(TRANSFORMS, repeat=depth):
            try:
                close(*(nested(f, names)(f64(X)) for f in PAIRS[name]))
            except Exception as error:
                error.add_note(f"innermost first: {names}")
                raise


@pytest.mark.parametrize("name", PAIRS)
def test_eagerly_to_third_order(name):
    x = f64(X, requires_grad=True)
    assert gradcheck(PAIRS[name][0], x, order=3, check_forward_ad=True, check_batched_grad=True)


class SlopeInCtx(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = np.cos(x.detach().numpy())
        return torch.tensor(np.sin(x.detach().numpy()))

    @staticmethod
    def backward(ctx, g):
        return g * torch.tensor(ctx.slope)


class BackwardInNumpy(SavesInput):
    @staticmethod
    def backward(ctx, g):
        return torch.tensor(g.detach().numpy() * np.cos(ctx.saved_tensors[0].detach().numpy()))


class Once(SavesInput):
    @staticmethod
    @once_differentiable
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos()


@pytest.mark.parametrize("function", [SlopeInCtx, BackwardInNumpy, Once])
class TestFirstOrderOnly:
    def test_first_derivatives(self, function):
        for inner, derivative, outer in itertools.product(
            [(), ("vmap",)], ["grad", "jvp", "autograd"], [(), ("vmap",)]
        ):
            names = (*inner, derivative, *outer)
            close(nested(function.apply, names)(f64(X)), nested(torch.sin, names)(f64(X)))
        for jacobian in (func.jacrev, func.jacfwd):
            close(jacobian(function.apply)(f64(X)), f64(X).cos().diag())
        assert torch.vmap(func.grad(function.apply))(f64([])).shape == (0,)

    @pytest.mark.parametrize("names", list(itertools.product(["grad", "jvp", "autograd"], repeat=2)))
    def test_second_derivatives_raise(self, function, names):
        with pytest.raises(RuntimeError, match="differentiate twice"):
            nested(function.apply, names)(f64(X))

    def test_backward_is_differentiable_by_the_gradient(self, function):
        x, g = f64(X, requires_grad=True), f64(X, requires_grad=True)
        (pulled,) = torch.autograd.grad(function.apply(x), x, g, create_graph=True)
        close(torch.autograd.grad(pulled.sum(), g)[0], x.cos())


def test_a_once_differentiable_backward_runs_without_grad_mode():
    calls, modes = torch.zeros((), requires_grad=True), []

    class Triple(Function):
        @staticmethod
        def forward(ctx, x):
            return 3 * x

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            calls.add_(1)
            modes.append(torch.is_grad_enabled())
            return 3 * g

    x = torch.ones(1000, requires_grad=True)
    assert torch.autograd.grad(Triple.apply(x).sum(), x, create_graph=True)[0].tolist() == [3] * 1000
    assert func.jvp(Triple.apply, (x,), (x,))[1].tolist() == [3] * 1000
    assert modes == [False, False] and calls.item() == 2  # forward mode does not fall back to a call for each column


@pytest.mark.parametrize("decorator", [once_differentiable, torch.no_grad()])
def test_forward_mode_follows_a_backward_that_turns_grad_mode_off(decorator):
    class Copy(Function):
        forward = backward = staticmethod(lambda ctx, x: x.clone())

    class Scale(Function):
        @staticmethod
        def forward(ctx, x):
            return 5 * x

        @staticmethod
        @decorator
        def backward(ctx, g):
            return g.mul_(2).add_(Copy.apply(g), alpha=1.5)

    close(func.jacfwd(Scale.apply)(f64(X)), 5 * torch.eye(len(X)).double())


class Reverses(Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, g):
        return -g.detach()


def test_the_users_derivative_wins_over_that_of_forward():
    for names in (["grad"], ["jvp"], ["vmap", "grad"], ["jvp", "vmap"]):
        close(nested(Reverses.apply, names)(f64(X)), nested(lambda x: 2 * x.detach() - x, names)(f64(X)))
    graph = func.make_graph(Reverses.apply)(f64(X))
    close(func.grad(lambda x: graph(x).sum())(f64(X)), f64([-1, -1, -1]))


def test_random_intermediates_are_drawn_again_alike():
    class Noisy(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.noisy = x * torch.rand_like(x)
            return x * ctx.noisy

        @staticmethod
        def backward(ctx, g):
            return 2 * g * ctx.noisy

    results = []
    for f in (Noisy.apply, lambda x: x * x * torch.rand_like(x)):
        torch.manual_seed(1)
        results += [nested(f, ["autograd", "autograd"])(f64(X)), torch.rand(2)]
    close(results[0], results[2])
    close(results[1], results[3])


def test_forward_that_keeps_a_graph_of_its_own():
    class Nested(Function):
        @staticmethod
        def forward(ctx, x):
            with torch.enable_grad():
                ctx.x = x.detach().requires_grad_()
                ctx.y = ctx.x.sin()
            return ctx.y.detach()

        @staticmethod
        def backward(ctx, g):
            return torch.autograd.grad(ctx.y, ctx.x, g)

    for names in (["autograd"], ["grad"], ["vmap", "grad"], ["grad", "vmap"]):
        close(nested(Nested.apply, names)(f64(X)), nested(torch.sin, names)(f64(X)))


def test_saved_tensors_are_checked_and_freed():
    x = f64(X, requires_grad=True)
    y = SavesOutput.apply(x)
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()
    gc.disable()
    try:
        hidden = x * 2
        y, alive = SavesInput.apply(hidden), weakref.ref(hidden)
        del hidden
        assert alive() is not None
        y.sum().backward()
        assert alive() is None
        node = weakref.ref(SavesOutput.apply(x).grad_fn)
        assert node() is None
    finally:
        gc.enable()


def test_needs_input_grad_and_names():
    class Probe(Function):
        @staticmethod
        def forward(ctx, a, b, n=1):
            seen.append(ctx.needs_input_grad)
            ctx.mark_non_differentiable(sign := a.sign())
            return a + b, sign

    seen = []
    total, sign = Probe.apply(f64(X), f64(X, requires_grad=True), n=3)
    assert (seen, total.grad_fn.name(), sign.requires_grad) == ([(False, True, False)], "ProbeBackward", False)
    with pytest.raises(NotImplementedError, match="Probe has no derivative"):
        total.sum().backward()


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda g: g, RuntimeError, "expected 2, got 1"),
        (lambda g: (g[:2], None), RuntimeError, r"shape \[2\] for a tensor of shape \[3\]"),
        (lambda g: (g, g), RuntimeError, "result 1 must be None"),
        (lambda g: (1.0, None), TypeError, "result 0 must be None, or a tensor"),
    ],
)
def test_bad_results_of_backward(result, error, message):
    class Bad(Function):
        forward = staticmethod(lambda ctx, x, n: x * n)
        backward = staticmethod(lambda ctx, g: result(g))

    with pytest.raises(error, match=message):
        Bad.apply(f64(X, requires_grad=True), 2).sum().backward()


def test_results_that_share_memory_are_parted():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x * 2
            return y, y

        @staticmethod
        def backward(ctx, first, second):
            return 2 * (first + second)

    def f(x):
        first, second = Twice.apply(x)
        return first.mul_(3) + second

    x = torch.tensor(1.0, requires_grad=True)
    assert f(x).item() == torch.func.functionalize(f)(x).item() == torch.autograd.grad(f(x), x)[0].item() == 8


def test_an_intermediate_in_a_closure_gives_first_derivatives_and_refuses_second():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            slope = 2 * x
            ctx.pull_back = lambda g: g * slope
            return x * x

        @staticmethod
        def backward(ctx, g):
            return ctx.pull_back(g)

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert torch.vmap(jacobian(Square.apply))(x).tolist() == [2, 4]
        assert jacobian(torch.vmap(Square.apply))(x).tolist() == [[2, 0], [0, 4]]
    (slope,) = torch.autograd.grad((Square.apply(x) * x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        slope.sum().backward()


def test_linearize_follows_a_backward_that_detaches_its_gradient():
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 3

        @staticmethod
        def backward(ctx, g):
            return g.detach() * 3

    x = torch.tensor([1.0, 2.0])
    assert torch.func.linearize(Triple.apply, x)[1](x).tolist() == [3, 6]
