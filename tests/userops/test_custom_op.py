"""Custom ops, and that check_op finds what can be wrong with one."""

import numba
import numpy as np
import pytest

import numtensor as torch
from numtensor import custom_op, func
from numtensor.testing import assert_close, check_op
from numtensor.userops.custom_op import primitive as custom


def doubles(*values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def same(x, *_):
    return x


X = doubles(0.5, -1.0, 2.0, 0.25, 1.5)


@numba.njit
def pooled(out, x, scale, width=2):
    for i in range(len(out) * width):
        out[i // width] += scale * x[i]


@numba.njit
def spread(out, grad, scale, width):
    for i in range(len(grad) * width):
        out[i] = scale * grad[i // width]


@numba.njit
def weighted(out, x, w):
    for i in range(len(out)):
        out[i] = x[i] * w[i]


pool = custom_op(pooled, shape=lambda x, scale, width: (x[0] // width,), transpose=spread)
bare_product = custom_op(weighted, shape=same)
linear_product = custom_op(weighted, shape=same, transpose=weighted)
product = custom_op(weighted, shape=same, backward=lambda g, out, x, w: (product(g, w), product(g, x)))


def test_a_linear_op_has_derivatives_of_every_order():
    check_op(pool, X, 1.5, 2, reference=lambda x, scale, width: x[:4].view(2, 2).sum(1) * scale)
    torch.autograd.gradcheck(lambda x: pool(x, 1.5).sin(), X.clone().requires_grad_(), order=4, fast_mode=True)


def test_an_op_with_a_backward():
    check_op(product, X, X.flip(0), reference=torch.mul)


def test_numbers_by_position_by_name_and_by_default():
    assert pool(X, 2.0).tolist() == [-1, 4.5]
    assert pool(width=5, scale=np.float64(-1), x=X).tolist() == [-3.25]
    assert pool(X, 1.0, 6).shape == (0,)


def test_compile_sees_new_numbers():
    compiled = torch.compile(pool, fullgraph=True)
    for scale, width in [(1.0, 2), (3.0, 2), (3.0, 5), (0.5, 1)]:
        assert_close(compiled(X, scale, width), pool(X, scale, width))


def test_floats_are_promoted_and_numbers_follow_them():
    @numba.njit
    def lost(out, x, index, small):
        out[()] = (x[index[0]] + small) - x[index[0]]

    op = custom_op(lost, shape=lambda *_: ())
    assert_close(op(torch.ones(2), torch.tensor([1]), 1e-10), torch.tensor(0.0), rtol=0, atol=0)
    assert_close(product(X.float(), X), X * X)
    assert_close(custom_op(weighted, shape=same, dtype=torch.int64)(X, X), (X * X).long())


def test_it_is_one_step_also_under_vmap():
    rows = torch.stack([X, X * 2, X * 3])
    for function, args in [(product, (X, X)), (func.vmap(func.vmap(product)), (rows[None], rows[None]))]:
        graph = func.make_graph(function)(*args)
        assert [step.name for step in graph.steps] == ["custom_weighted"]
        assert_close(graph(*args), args[0] ** 2)


def test_a_batch_rule_takes_the_place_of_the_loop():
    seen = []

    def flat(x, w):
        seen.append((x.shape, w.shape))
        return op(x.flatten(), w.flatten()).view(x.shape)

    op = custom_op(weighted, shape=same, transpose=weighted, batch=flat)
    assert_close(func.jacrev(op)(X, X), X.diag())
    assert seen == [((5, 5), (5, 5))]
    check_op(lambda x: op(x, X), X)


def test_a_backward_that_is_a_bare_kernel_gives_first_derivatives_in_both_modes(monkeypatch):
    op = custom_op(weighted, shape=same, backward=lambda g, out, x, w: (bare_product(g, w), bare_product(g, x)))
    check_op(op, X, X.flip(0), order=1)
    with pytest.raises(RuntimeError, match="weighted: its derivative by w is needed, but it has none"):
        func.jacrev(func.grad(lambda x: op(x, x).sum()))(X)
    monkeypatch.setattr(custom, "MANY_COLUMNS", 4)
    with pytest.warns(UserWarning, match="once for each of 5 results"):
        func.jvp(op, (X, X), (X, X))


def test_a_backward_in_numpy_gives_first_derivatives_and_no_wrong_second_ones():
    def backward(g, out, x, w):
        return torch.from_numpy(g.numpy() * w.numpy()), torch.from_numpy(g.numpy() * x.numpy())

    op = custom_op(weighted, shape=same, backward=backward)
    check_op(op, X, X.flip(0), order=1)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        func.hessian(lambda x: op(x, x).sum())(X)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (bare_product, "has none"),
        (linear_product, "a transpose covers only the first argument"),
        (custom_op(weighted, shape=same, backward=lambda g, out, x, w: g * w), "backward returned none"),
        (custom_op(weighted, shape=same, backward=lambda g, out, x, w: (g, g.sum())), r"for w must have shape \[5\]"),
        (custom_op(weighted, shape=same, backward=lambda g, out, x, w: (g, g, g)), "3 gradients for 2 arguments"),
    ],
)
def test_a_missing_derivative_is_never_taken_for_zero(op, message):
    with pytest.raises(RuntimeError, match=message):
        op(X, X.clone().requires_grad_()).sum().backward()
    with pytest.raises(RuntimeError, match=message):
        func.jvp(lambda w: op(X, w), (X,), (X,))


def test_what_backward_needs_may_not_be_overwritten():
    x, w = X.clone().requires_grad_(), X.clone()
    y = linear_product(x, w)
    w.add_(1)
    with pytest.raises(RuntimeError, match="place"):
        y.sum().backward()
    careless = custom_op(weighted, shape=same, backward=lambda g, out, x, w: g.mul_(w))
    with pytest.raises(RuntimeError, match="backward wrote to one of its arguments"):
        careless(x, w).backward(X.clone())


def test_a_kernel_cannot_write_to_an_input():
    @numba.njit
    def direct(out, x):
        x[0] = 0

    @numba.njit
    def helper(x):
        if x[0] > 1:
            x.flat[0] = 0  # Numba lets this pass

    @numba.njit
    def roundabout(out, x):
        helper(x)

    x = doubles(2, 3)
    with pytest.raises(numba.TypingError, match="readonly"):
        custom_op(direct, shape=same)(x)
    op = custom_op(roundabout, shape=same)
    assert op(doubles(0, 1)).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="roundabout wrote to its input x"):
        op(x)
    assert x.tolist() == [2, 3]


def test_a_kernel_with_a_signature_and_one_that_returns():
    @numba.njit("float64(float64[::1], float64[::1])")
    def returning(out, x):
        return x[0]

    with pytest.raises(TypeError, match="returns a value"):
        custom_op(returning, shape=same)(X)


def test_bad_definitions_and_calls():
    for action, error, message in [
        (lambda: custom_op(weighted.py_func, shape=same), TypeError, "must be under @numba.njit"),
        (lambda: custom_op((weighted, weighted), shape=same), ValueError, "two functions for cpu"),
        (lambda: custom_op(numba.njit(lambda out: None), shape=same), TypeError, "its output and then its inputs"),
        (lambda: custom_op(weighted, shape=(3,)), TypeError, "shape must be a function"),
        (lambda: custom_op(weighted, shape=same, backward=lambda g, x, w: g), TypeError, r"of \(grad, out, x, w\)"),
        (lambda: custom_op(weighted, shape=same, transpose=spread), TypeError, "the same arguments"),
        (lambda: custom_op(weighted, shape=same, transpose=weighted, backward=same), ValueError, "needs no backward"),
        (lambda: custom_op(weighted, shape=lambda x, w: 3)(X, X), TypeError, "tuple of ints, not 3"),
        (lambda: custom_op(weighted, shape=lambda x, w: (-1,))(X, X), RuntimeError, "negative size"),
        (lambda: product(X), TypeError, "^weighted: missing .* 'w'"),
        (lambda: product(X, None), TypeError, "^weighted: expected a tensor or a number"),
        (lambda: product(1.0, 2.0), TypeError, "at least one argument must be a tensor"),
    ]:
        with pytest.raises(error, match=message):
            action()


def _batched(rule):
    return custom_op(weighted, shape=same, backward=lambda g, out, x, w: (g * w, g * x), batch=rule)


FAULTS = {
    "every index checked: IndexError": custom_op(weighted, shape=lambda x, w: (x[0] + 1,)),
    "to leave its inputs alone": lambda x, w: x.mul_(w),
    "the same result twice": lambda x, w: x + torch.from_numpy(np.random.default_rng().random(5)),
    "against the reference: 5 of 5": lambda x, w: x * w + 1,
    "with gaps": lambda x, w: x * w * x.stride(0),
    "mismatch at order 1.* of input 1": custom_op(weighted, shape=same, backward=lambda g, out, x, w: (g * w, g)),
    "mismatch at order 2": custom_op(weighted, shape=same, backward=lambda g, out, x, w: (g * w.detach(), g * x)),
    r"in_dims=\(0, 0\).*are not close": _batched(lambda x, w: x * w[:1]),
    r"the result of batch must have shape \[3, 5\]": _batched(lambda x, w: x[0]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_check_op_finds(message):
    with pytest.raises(AssertionError, match=f"^check_op: .*{message}"):
        check_op(FAULTS[message], X, X + 3, reference=torch.mul)


def test_check_op_finds_a_wrong_transpose_and_a_value_hidden_from_graphs():
    @numba.njit
    def shifted(out, x):
        for i in range(1, len(x)):
            out[i] = x[i - 1]

    with pytest.raises(AssertionError, match="reverse mode gives"):
        check_op(custom_op(shifted, shape=same, transpose=shifted), X)
    with pytest.raises(AssertionError, match="BatchedValueError"):
        check_op(lambda x: x * x[0].item(), X, order=0)
    with pytest.raises(TypeError, match="one by one"):
        check_op(product, 1.0)


def sine(scale=1.0, error=0.0, module=torch):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.as_tensor(module.sin(x)) * scale

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * torch.as_tensor(module.cos(x if module is torch else x.detach().numpy())) * scale * (1 + error)

    return Sine.apply


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e3])
def test_check_op_finds_a_slightly_wrong_derivative_at_any_scale(scale):
    check_op(sine(scale), X)
    with pytest.raises(AssertionError, match=r"Sine fails.*mismatch at order 1"):
        check_op(sine(scale, 1e-4), X)


def test_check_op_passes_right_ops_that_are_hard_on_finite_differences():
    check_op(torch.log, doubles(1e-4, 2e-4))
    check_op(lambda x: x * x, X * 1e5, order=1)
    check_op(lambda x: x.softmax(0).sum() - 1, X)


def test_check_op_takes_numpy_in_a_function_and_in_the_reference():
    check_op(sine(module=np), X.float(), order=1, reference=lambda x: np.sin(x.double().numpy()))


def test_check_op_checks_tensors_in_containers():
    check_op(torch.cat, [X, X + 1], 0)
    with pytest.raises(AssertionError, match="of input 1"):
        check_op(lambda x, more: x * more["w"].detach(), X, {"w": X})


@pytest.mark.parametrize("op", [torch.nn.Linear(5, 1), lambda x: x.float()])
def test_check_op_says_that_it_needs_float64(op):
    with pytest.raises(AssertionError, match=r"in float64.*double\(\)"):
        check_op(op, X.float())


def test_check_op_checks_the_indices_of_called_kernels():
    @numba.njit
    def calling(out, x, w):
        weighted(out, x[:-1], w)

    for kernel in calling, numba.njit(lambda out, x, w: calling(out, x, w)):
        with pytest.raises(AssertionError, match="every index checked: IndexError"):
            check_op(custom_op(kernel, shape=same), X, X, order=0)


@numba.njit
def refusing_negatives(out, x):
    for i in range(len(x)):
        if x[i] < 0:
            raise ValueError("a negative number")
        out[i] = x[i]


def test_compile_runs_a_kernel_that_only_checks():
    check = custom_op(refusing_negatives, shape=same)

    @torch.compile(fullgraph=True)
    def step(x, total):
        check(x)
        total.add_(x)

    total = torch.zeros_like(X)
    for _ in range(2):
        step(X.abs(), total)
    with pytest.raises(ValueError, match="a negative number"):
        step(X, total)
    assert_close(total, 2 * X.abs())
