"""`jet` and `partials`. The op table has each op under them, in `tests/operations/test_op_taylor.py`."""

import gc
import math
import weakref

import mpmath
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import func, nn
from numtensor.core.observers import Observer, observing
from numtensor.primitives.products import SumOfProducts
from tests.support.nested_derivatives import nested_jet, nested_partial
from tests.support.op_table.calculus import weights


def tensor(values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def close(got, want, tolerance=1e-9):
    got, want = (torch.stack(list(x)) if isinstance(x, (list, tuple)) else x for x in (got, want))
    assert_allclose(got.detach().numpy(), want.detach().numpy(), rtol=tolerance, atol=tolerance, equal_nan=False)


def along_ones(f, x, order):
    return func.jet(f, (x,), ([1] + [None] * (order - 1),))[1]


def curve(x, order, seed=0):
    return [weights(x, seed + k) for k in range(order)]


def matches_nested(f, x, order=4, tolerance=1e-9):
    series = curve(x, order)
    close(func.jet(f, (x,), (series,))[1], nested_jet(lambda x: [f(x)], [x], [series])[0], tolerance)


def with_slow_kernels(names):
    """An `elementwise` function compiles a kernel for each order."""
    return [pytest.param(name, marks=[pytest.mark.slow] * (name == "elementwise")) for name in names]


X = tensor([0.3, 0.8, 1.4])
EXACT = {
    "tanh": (torch.tanh, mpmath.tanh),
    "sigmoid": (torch.sigmoid, lambda x: 1 / (1 + mpmath.exp(-x))),
    "quotient": (lambda x: x.sin() / (x.exp() + x), lambda x: mpmath.sin(x) / (mpmath.exp(x) + x)),
    "powers": (lambda x: x**2.5 + x**-1.7 + x**7, lambda x: x**2.5 + x**-1.7 + x**7),
    "log of sqrt": (lambda x: (x.sqrt() + 1).log(), lambda x: mpmath.log(mpmath.sqrt(x) + 1)),
    "erf": (torch.erf, mpmath.erf),
    "gelu": (F.gelu, lambda x: x * mpmath.ncdf(x)),
    "softplus": (F.softplus, lambda x: mpmath.log1p(mpmath.exp(x))),
    "silu": (F.silu, lambda x: x / (1 + mpmath.exp(-x))),
}


@pytest.mark.parametrize("name", EXACT)
def test_twelve_orders_against_mpmath(name):
    f, exact = EXACT[name]
    with mpmath.workdps(40):
        want = [float(each) for each in mpmath.diffs(lambda x: exact(x * x), mpmath.mpf(0.8), 12)]
    close(along_ones(lambda x: f(x * x), tensor(0.8), 12), tensor(want[1:]), 1e-8)


class Work(Observer):
    """Counts the elements that kernels compute, and those of a sum of products once for each product."""

    elements = 0

    def ran(self, plan, args, out):
        if out._level is None and not plan.primitive.is_view:
            is_sum = isinstance(plan.primitive, SumOfProducts)
            factors = sum(isinstance(b, torch.Tensor) for b in args[2::3]) if is_sum else 1
            self.elements += out.numel() * factors


def work_is_polynomial(f, x, degree):
    """Whether it grows with at most that power of the order. The next difference of such a sequence is 0."""
    counts = []
    for order in range(8, 8 + 2 * (degree + 2), 2):
        series = curve(x, order)
        with observing(work := Work()):
            func.jet(f, (x,), (series,))
        counts.append(work.elements)
    return np.diff(counts, degree + 1)[0] == 0


SQUARE = tensor([[2.0, 0.3, 0.1], [0.3, 1.5, 0.2], [0.1, 0.2, 1.0]])
QUADRATIC = {name: f for name, (f, _) in EXACT.items()} | {
    "norm": lambda x: x.norm(dim=-1),
    "layer norm": lambda x: F.layer_norm(x, (3,)),
    "its gradient": func.grad(lambda x: F.layer_norm(x, (3,)).sin().sum()),
    "softmax": lambda x: x.softmax(-1),
    "product": lambda x: x @ x,
    "cumprod": lambda x: x.cumprod(0),
    "solve": lambda x: torch.linalg.solve(x, x.cos()),
    "cholesky": torch.linalg.cholesky,
    "lu": lambda x: torch.linalg.lu(x).U,
    "det": torch.linalg.det,
    "cofactors": func.grad(torch.linalg.det),
    "matrix_exp": torch.matrix_exp,
}


@pytest.mark.parametrize("name", QUADRATIC)
def test_work_is_quadratic_in_the_order(name):
    assert work_is_polynomial(QUADRATIC[name], SQUARE, 2)


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, phase):
        ctx.save_for_backward(x)
        ctx.phase = phase
        return torch.from_numpy(np.sin(x.numpy() + phase))

    @staticmethod
    def backward(ctx, g):
        return g * Sine.apply(*ctx.saved_tensors, ctx.phase + math.pi / 2), None


@pytest.mark.parametrize("f", [torch.lgamma, lambda x: x**x, lambda x: Sine.apply(x, 0)])
def test_work_is_cubic_where_each_order_has_a_new_op(f):
    assert work_is_polynomial(f, X, 3) and not work_is_polynomial(f, X, 2)


def test_zeros_at_the_end_of_a_series_cost_nothing():
    counts = []
    for order in (2, 20):
        with observing(work := Work()):
            assert not along_ones(lambda x: (SQUARE @ x).square().sum(), X, order + 1)[-1]
        counts.append(work.elements - order)  # each result is filled with its zero
    assert counts[0] == counts[1]


def test_conventions():
    x, y = tensor(0.5), tensor([1.0, 2.0])
    value, terms, aux = func.jet(
        lambda x, p: ({"a": x * p["y"], "b": y}, "aux"), (x, {"y": y}), ([1, 2.0], [{"y": y}, None]), has_aux=True
    )
    close(value["a"], x * y)
    close(terms["a"], [y + x * y, 4 * y])
    close(terms["b"], torch.zeros(2, 2))
    assert aux == "aux"
    assert func.jet(torch.exp, (0.0,), ([1.0, 0.0],))[1] == [1, 1]
    taylor = func.jet(torch.exp, (x,), ([0, 1, 0, 0],), factorial_scaled=False)[1]  # exp(x + t ** 2)
    close(taylor, x.exp() * tensor([0, 1, 0, 0.5]))


def test_results_share_no_memory():
    v = torch.ones(3, dtype=torch.float64)
    _, (first, second) = func.jet(lambda x: (x + 1, x + 2), (X,), ([v, v],))
    for each in (*first, *second):
        each += 1
    close([*first, *second, v + 1], torch.full((5, 3), 2.0))


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 5, 7, 2.0, tensor(2.0), tensor(5.0)], ids=str)
def test_whole_powers_at_zero(exponent):
    want = [math.factorial(order) * (order == exponent) for order in range(1, 9)]
    close(along_ones(lambda x: x**exponent, tensor(0.0), 8), tensor([float(each) for each in want]))


@pytest.mark.parametrize("order", [21, 40, 60])
def test_taylor_coefficients_outlast_the_factorial(order):
    series = [1, *[None] * (order - 2), 1]
    terms = func.jet(lambda x: 1 / (1 - x), (torch.tensor(0.0),), (series,), factorial_scaled=False)[1]
    close(terms, torch.tensor([1.0] * (order - 1) + [2.0]), 1e-5)


def test_numpy_scalars_count_as_numbers():
    assert func.jet(torch.square, (np.float64(3),), ([np.float64(1)],))[1][0].item() == 6
    assert func.laplacian(torch.square, samples=np.int64(2))(tensor(3.0)).item() == 2


def test_a_complex_primal_takes_complex_numbers():
    z = torch.tensor(1j, dtype=torch.complex128)
    close(func.jet(lambda z: z * z, (z,), ([1j, 0],))[1], torch.full((2,), -2, dtype=z.dtype))


def test_a_determinant_may_be_singular():
    matches_nested(torch.linalg.det, tensor([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [0.0, 0.0, 0.0]]))
    matches_nested(func.grad(torch.linalg.det), tensor([[[1.0, 2.0], [2.0, 4.0]]] * 2)[0])
    matches_nested(torch.matrix_exp, torch.stack([SQUARE * -9, SQUARE * 0]), tolerance=1e-8)


@torch.elementwise
def positive_part_squared(x):
    return x * x if x > 0 else 0.0


GUARDED = {
    "after": lambda x: torch.where(x > 0, x.sqrt(), 0),
    "before": lambda x: torch.where(x > 0, x, 0).sqrt(),
    "relu": lambda x: x.relu().sqrt(),
    "product": lambda x: x.relu().sqrt() * x.exp() / (1 + x.clamp_min(1e-300).sqrt()),
    "padding": lambda x: F.pad(x[2:], (2, 0)).sqrt(),
    "rows": lambda x: (x.relu()[:, None] @ torch.ones(1, 2, dtype=x.dtype)).sqrt().sum(1),
    "norm": lambda x: x.relu()[:, None].norm(dim=1).sqrt(),
    "elementwise": lambda x: positive_part_squared(x.log()),
}


@pytest.mark.parametrize("name", with_slow_kernels(GUARDED))
def test_dropped_elements_give_no_nan(name):
    f, x = GUARDED[name], tensor([-1.0, 0.0, 4.0])
    matches_nested(f, x, 3)
    close(func.laplacian(f)(x), along_ones(f, x, 2)[1])
    close(func.partials(f, [(0, 0, 2), (1, 0, 1)])(x), [along_ones(f, x, 2)[1], torch.zeros_like(x)])
    if name != "elementwise":  # whose branches start no mask in reverse mode
        assert func.grad(lambda x: along_ones(f, x, 3)[2].sum())(x).isfinite().all()
        assert func.grad(lambda x: func.laplacian(f)(x).sum())(x).isfinite().all()


def test_a_norm_has_no_second_derivative_at_zero():
    zero = torch.zeros(2, dtype=torch.float64)
    assert torch.stack(along_ones(torch.norm, zero, 4)[1:]).isnan().all()
    assert torch.stack(along_ones(func.grad(torch.norm), zero, 4)).isnan().all()
    close(along_ones(lambda x: (x - x).norm(), zero, 4), torch.zeros(4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_round_once_for_each_op(dtype):
    x = X.to(dtype)
    for f in (torch.tanh, torch.reciprocal, lambda x: x * x):
        got, want = torch.stack(along_ones(f, x, 4)), torch.stack(along_ones(f, x.float(), 4))
        assert got.dtype is dtype and got.equal(want.to(dtype))
        assert func.laplacian(f)(x).equal(got[1])


def test_complex_numbers_and_integers():
    z = torch.complex(X, X.flip(0))
    close(along_ones(torch.exp, z, 5), [z.exp()] * 5)
    matches_nested(lambda z: (z * z.conj() + z.sgn()).abs() * z.angle(), z)
    _, (places, floors) = func.jet(lambda x: (x.argsort(), x.long()), (X,), ([1, 1],))
    assert not torch.stack([*places, *floors]).any()


class Polar(torch.autograd.Function):
    """With two inputs and two results, one of which is saved, and an intermediate."""

    @staticmethod
    def forward(ctx, r, angle):
        cos = angle.cos()
        y = r * angle.sin()
        ctx.save_for_backward(r, angle, cos, y)
        return r * cos, y

    @staticmethod
    def backward(ctx, gx, gy):
        r, angle, cos, y = ctx.saved_tensors
        return (gx * cos).add_(gy * angle.sin()), gy * r * cos - gx * y


class Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


@numba.njit
def cube_kernel(out, x):
    for i in range(len(x)):
        out[i] = x[i] ** 3


@torch.elementwise
def damped(x, y):
    return math.exp(-x) * y


cube = torch.custom_op(cube_kernel, shape=lambda x: x, backward=lambda g, out, x: 3 * g * out / x)
USERS_OPS = {
    "numpy": (lambda x: Sine.apply(x * x, 0), lambda x: (x * x).sin()),
    "two results": (lambda x: torch.sub(*Polar.apply(x * x, x)), lambda x: x * x * (x.cos() - x.sin())),
    "custom_op": (lambda x: cube(x.exp()), lambda x: (3 * x).exp()),
    "elementwise": (lambda x: damped(x, x * x), lambda x: (-x).exp() * x * x),
}


@pytest.mark.parametrize("name", with_slow_kernels(USERS_OPS))
def test_users_ops_need_only_their_first_derivative(name):
    f, plain = USERS_OPS[name]
    close(along_ones(f, X, 3), along_ones(plain, X, 3))
    close(func.laplacian(f)(X), func.laplacian(plain)(X))
    close(*(func.partials(lambda x, g=g: g(x).prod(), [(1, 2, 0)])(X) for g in (f, plain)))
    close(*(func.grad(lambda x, g=g: func.laplacian(g)(x).sum())(X) for g in (f, plain)))
    close(*(torch.vmap(lambda x, g=g: along_ones(g, x, 2)[1])(SQUARE) for g in (f, plain)))


def test_an_op_without_a_second_derivative_raises():
    close(along_ones(Once.apply, X, 1), [2 * X])
    with pytest.raises(RuntimeError, match="once_differentiable"):
        along_ones(Once.apply, X, 2)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        func.laplacian(Once.apply)(X)


def test_a_long_rule_needs_no_deep_recursion():
    torch.manual_seed(0)
    layer = nn.RNN(1, 2, dtype=torch.float64)
    matches_nested(lambda x: layer(x)[0][-1], weights(torch.empty(400, 1, dtype=torch.float64)), 2)


def curved(x):
    y = x.clone()
    y[1:] *= x[:-1].tanh()
    return (SQUARE @ y).sin() / (1 + x.square().sum())


def test_nesting():
    fourth = along_ones(curved, X, 4)[3]
    close(along_ones(lambda x: along_ones(curved, x, 2)[1], X, 2)[1], fourth)
    close(func.jvp(lambda x: along_ones(curved, x, 3)[2], (X,), (torch.ones_like(X),))[1], fourth)
    close(along_ones(lambda x: func.jvp(curved, (x,), (torch.ones_like(x),))[1], X, 3)[2], fourth)
    close(func.jacrev(lambda x: along_ones(curved, x, 3)[2])(X).sum(1), fourth)
    close(along_ones(func.jacrev(curved), X, 3)[2].sum(1), fourth)
    close(func.hessian(lambda x: along_ones(curved, x, 2)[1])(X).sum((1, 2)), fourth)
    rows = [along_ones(curved, row, 3)[2] for row in SQUARE]
    close(torch.vmap(lambda x: along_ones(curved, x, 3)[2])(SQUARE), rows)
    close(along_ones(torch.vmap(curved), SQUARE, 3)[2], rows)
    close(torch.vmap(lambda v: func.jet(curved, (X,), ([v, 0],))[1][1])(SQUARE * 0 + 1)[0], along_ones(curved, X, 2)[1])
    close(func.functionalize(lambda x: along_ones(curved, x, 4)[3])(X), fourth)


def test_backward_inside_and_outside():
    def slope(x):
        x.requires_grad_()
        return torch.autograd.grad(curved(x).sum(), x, create_graph=True)[0]

    close(along_ones(slope, X.clone(), 3), along_ones(func.grad(lambda x: curved(x).sum()), X, 3))
    x, v = X.clone().requires_grad_(), torch.ones_like(X).requires_grad_()
    func.jet(curved, (x,), ([v, 0, 0],))[1][2].sum().backward()
    third, fourth = along_ones(curved, X, 4)[2:]
    close([x.grad.sum(), v.grad.sum()], [fourth.sum(), 3 * third.sum()])


def test_gradients_of_long_sums_of_products():
    """The engine gathers their terms, up to a limit, and beside gradients of any other form."""

    def loss(x):
        _, terms = func.jet(torch.tanh, (x * x,), ([x, *[None] * 19],), factorial_scaled=False)
        terms[1].register_hook(lambda g: g * 2)
        return terms[19].sum() + terms[2][0] + torch.where(x > 0.5, terms[3], 0).sum()

    def gradient(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(loss(x), x)[0]

    with observing(Observer()):  # under which each term is computed by itself
        want = gradient(X)
    close(gradient(X), want)
    close(func.grad(loss)(X), want)
    torch.autograd.gradcheck(lambda x: along_ones(torch.tanh, x, 6)[5], X.clone().requires_grad_(), order=3)


def test_a_write_during_the_backward_pass_is_noticed():
    x = X.clone().requires_grad_()
    a, b = x * 2, x * 3
    between = x * 4
    between.register_hook(lambda g: g + b.detach().zero_())
    _, (slope,) = func.jet(torch.mul, (a.detach(), b), ([a], [1]))
    with pytest.raises(RuntimeError, match="modified by an inplace operation during the backward pass"):
        (slope + between).sum().backward()


def test_detach_cuts_and_no_grad_does_not():
    """As under jvp."""
    close(along_ones(lambda x: x * x.detach() * x.data, X, 2), [X * X, 0 * X])
    close(along_ones(torch.no_grad()(torch.exp), X, 2), [X.exp()] * 2)
    with torch.no_grad():
        assert not along_ones(torch.exp, X.clone().requires_grad_(), 3)[2].requires_grad


def test_nothing_is_left_for_the_garbage_collector():
    seen = []

    class Watch(Observer):
        def ran(self, plan, args, out):
            if out._level is None:
                seen.append(weakref.ref(out))

    gc.collect()
    gc.disable()
    try:
        with observing(Watch()):
            along_ones(lambda x: F.silu(x).tanh().softmax(0), X, 3)
        assert not [each() for each in seen if each() is not None]
    finally:
        gc.enable()


@pytest.mark.slow
def test_compiled():
    def f(x):
        return [*along_ones(torch.tanh, x, 3), *func.partials(lambda p: p.prod().exp(), [(1, 1, 0)])(x)]

    compiled = torch.compile(f, fullgraph=True)
    compiled(X)
    for got, want in zip(compiled(X * 2), f(X * 2), strict=True):
        close(got, want)


def test_partials():
    orders = [(0, 1, 0), (1, 0, 0), (4, 0, 0), (0, 0, 0), (2, 0, 1), (1, 1, 1), (4, 0, 0)]
    got = func.partials(curved, orders)(X)
    assert type(got) is tuple
    close(got, [nested_partial(curved, X, index) for index in orders])
    close(func.partials(curved, [(0, 0, 0)])(X), [curved(X)])

    def split(scale, a, b):
        return {"u": scale * curved(torch.cat([a[None], b]))}, b

    by_arguments, aux = func.partials(split, orders, argnums=(1, 2), has_aux=True)(2, X[0], X[1:])
    close([each["u"] / 2 for each in by_arguments], got)
    close(aux, X[1:])


def test_partials_share_their_work():
    counts = []
    for orders in ([(2, 2, 0)], [(2, 2, 0), (2, 1, 0), (1, 2, 0), (1, 0, 0)]):
        with observing(work := Work()):
            func.partials(curved, orders)(X)
        counts.append(work.elements)
    assert counts[0] == counts[1]


def test_a_partial_ignores_the_slopes_of_other_elements():
    close(func.partials(lambda p: p.sqrt().sum(), [(0, 2)])(tensor([0.0, 4.0])), tensor([-1 / 32]))


@pytest.mark.parametrize(
    ("primals", "series", "message"),
    [
        (X, ([X],), r"write \(x,\)"),
        ((X,), [X, X], "an entry for each of the 1 primals"),
        ((X,), (X,), "a term for each order"),
        ((X, X), ([X], [X, X]), r"one length, the order, but have \[1, 2\]"),
        ((X,), ([],), "from 1 to 100 terms"),
        ((X,), ([1] * 101,), "from 1 to 100 terms"),
        ((X,), ([X, X[:2]],), r"series\[0\]\[1\] has shape \[2\]"),
        ((X,), (["1"],), "not a str"),
        ((X,), ([X * 1j],), "is complex"),
        (((X, X),), ([X],), "structure"),
        ((X.long(),), ([X],), "must be float tensors"),
    ],
)
def test_jet_refuses(primals, series, message):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=f"jet: .*{message}"):
        func.jet(lambda *args: args, primals, series)


@pytest.mark.parametrize(
    ("orders", "x", "message"),
    [
        ((1, 0, 0), X, "list of tuples"),
        ([(1.5, 0, 0)], X, "list of tuples"),
        ([], X, "one or more"),
        ([(1, 0), (1, 0, 0)], X, "one length"),
        ([(-1, 0, 0)], X, "negative"),
        ([(101, 0, 0)], X, "over 100"),
        ([(1,) * 60], X, "over 4096 lower derivatives"),
        ([(1, 0)], X, "each of the 3 elements"),
        ([(1, 0, 0)], X * 1j, "must be real"),
    ],
)
def test_partials_refuses(orders, x, message):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=f"partials: .*{message}"):
        func.partials(torch.sin, orders)(x)
