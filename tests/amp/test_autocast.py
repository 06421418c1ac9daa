"""`autocast` must equal the same casts written by hand, whatever surrounds it."""

import subprocess
import sys
import threading

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn
from numtensor.func import grad, jvp, vmap
from numtensor.utils.checkpoint import checkpoint

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def operands():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(4, 4, generator=generator).requires_grad_() for _ in range(2)]


def network(x, w):
    return F.mse_loss(F.linear((x @ w).tanh(), w), x)


def by_hand(x, w):
    return F.mse_loss(F.linear((x.to(BF16) @ w.to(BF16)).tanh(), w.to(BF16)).float(), x)


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_policies():
    x, _ = operands()
    with torch.autocast("cpu"):
        low = x @ x
        lower = low, x.mm(x), torch.matmul(input=x, other=low), nn.Linear(4, 2)(x), nn.Conv1d(4, 1, 2)(x)
        wider = low.prod(), F.l1_loss(low, low), F.pad(low, (1, 1), "reflect"), torch.cat([low, x])
        assert {each.dtype for each in (*lower, low.exp(), F.pad(low, (1, 1)))} == {BF16}
        assert {each.dtype for each in (*wider, x.index_copy(0, torch.arange(4), low), x.sum())} == {F32}
        assert (x.double() @ x.double()).dtype is torch.float64
        assert (x.long() @ x.long()).dtype is torch.int64
    assert (x @ x).dtype is F32


def test_in_place_forms_and_out_keep_their_precision():
    x = operands()[0].detach()
    with torch.autocast("cpu"):
        got = torch.mm(x, x, out=torch.empty(4, 4)), x.clone().addmm_(x, x)
    assert_same(got, (x @ x, torch.addmm(x, x, x)))


def test_the_products_inside_other_ops_and_their_rules_keep_their_precision():
    def function(x, w):
        y = torch.linalg.solve(x, w)
        return y, torch.autograd.grad(y.sum(), x), jvp(torch.linalg.inv, (x,), (w,)), F.bilinear(x, x, w[None])

    assert_same(torch.autocast("cpu")(function)(*operands()), function(*operands()))


def with_penalty(function):
    def step(x, w):
        loss = function(x, w)
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        return torch.autograd.grad(loss + slope.square().sum(), w)

    return step


USES = {
    "plain": lambda f: f,
    "gradient penalty": with_penalty,
    "checkpoint": lambda f: with_penalty(lambda *args: checkpoint(f, *args)),
    "vmap of grad": lambda f: lambda x, w: vmap(grad(f, 1), (0, None))(x[:, None], w),
    "third derivative": lambda f: lambda x, w: grad(lambda w: grad(lambda w: grad(f)(x, w).square().sum())(w).sum())(w),
    "jvp": lambda f: lambda x, w: jvp(f, (x, w), (w, x)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_inside_and_around_derivatives(use):
    want = use(by_hand)(*operands())
    assert_same(torch.autocast("cpu")(use(network))(*operands()), want)
    assert_same(use(torch.autocast("cpu")(network))(*operands()), want)


def test_a_compiled_gradient_penalty_through_a_checkpoint():
    step = torch.compile(with_penalty(lambda *args: checkpoint(torch.autocast("cpu")(network), *args)), fullgraph=True)
    for _ in range(2):
        assert_same(step(*operands()), with_penalty(by_hand)(*operands()))


def test_an_op_that_is_given_to_a_transform():
    x = torch.ones(2, 3, 3)
    with torch.autocast("cpu"):
        assert vmap(torch.mm)(x, x).dtype is checkpoint(torch.bmm, x, x).dtype is BF16


def test_each_use_sees_the_present_weight():
    weight = torch.ones(1, 1, requires_grad=True)
    with torch.autocast("cpu"):
        before = weight @ weight
        weight.detach().numpy()[:] = 3
        assert (before.item(), (weight @ weight).item()) == (1, 9)


def test_nesting_and_entering_again():
    x, _ = operands()
    block = torch.autocast("cpu", F16)
    with block:
        with torch.autocast("cpu", enabled=False):
            assert (x @ x).dtype is F32 and not torch.is_autocast_enabled("cpu")
            with torch.autocast("cpu"):
                assert (x @ x).dtype is F16
            with torch.cpu.amp.autocast(), block:
                assert torch.get_autocast_dtype("cpu") is F16
        assert torch.is_autocast_cpu_enabled() and not torch.is_autocast_enabled()
    assert (torch.is_autocast_enabled("cpu"), torch.get_autocast_cpu_dtype()) == (False, BF16)


def test_other_threads_are_left_alone():
    x, _ = operands()
    found = []

    def work():
        found.append((x @ x).dtype)
        torch.set_autocast_dtype("cpu", F16)
        torch.set_autocast_enabled("cpu", True)
        found.append((x @ x).dtype)

    with torch.autocast("cpu"):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        assert [*found, (x @ x).dtype] == [F32, F16, BF16]


def test_what_cannot_be_done():
    with pytest.raises(RuntimeError, match="'cpu' or 'cuda'"):
        torch.autocast("tpu")
    with pytest.raises(ValueError, match="must be a str"):
        torch.autocast(torch.device("cpu"))
    with pytest.warns(UserWarning, match="float64 is no 16-bit float"), torch.autocast("cpu", torch.float64):
        assert not torch.is_autocast_enabled("cpu")


def test_compile_keeps_a_case_for_each_mode():
    x, w = operands()
    compiled = torch.compile(lambda x, w: x @ w, fullgraph=True)
    for dtype in (F32, BF16, F16) * 2:
        with torch.autocast("cpu", dtype, enabled=dtype is not F32):
            assert_same(compiled(x, w), x.to(dtype) @ w.to(dtype))


def test_compile_replays_a_function_with_a_block_inside():
    block = torch.autocast("cpu")

    def own_block(x, w):
        with torch.autocast("cpu"):
            return x @ w

    def shared_block(x, w):
        with block:
            return x @ w

    x, w = operands()
    for function in own_block, shared_block, block(lambda x, w: x @ w):
        compiled = torch.compile(function, fullgraph=True)
        for _ in range(3):
            assert_same(compiled(x, w), x.to(BF16) @ w.to(BF16))
        assert compiled.explain().startswith("# traced")


def product_function(seen, on_forward, on_backward):
    class Product(torch.autograd.Function):
        @staticmethod
        @on_forward
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ w

        @staticmethod
        @on_backward
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            seen((x @ w).dtype)
            return g @ w.T, x.T @ g

    return Product.apply


@pytest.mark.parametrize(("cast_inputs", "inside"), [(None, BF16), (F32, F32)], ids=str)
def test_custom_fwd_and_bwd(cast_inputs, inside):
    seen = []
    decorators = (
        torch.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs),
        torch.amp.custom_bwd(device_type="cpu"),
    )
    product = product_function(seen.append, *decorators)
    x, w = operands()
    with torch.autocast("cpu"):
        y = product(x.to(BF16), w)
    y.sum().backward()
    assert (y.dtype, seen, w.grad.dtype) == (inside, [inside], F32)
    y = product(x, w)
    with torch.autocast("cpu"):
        y.sum().backward()
    assert (y.dtype, seen[1]) == (F32, F32)


def test_a_forward_that_runs_again_for_a_second_derivative_has_its_first_mode():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x @ torch.eye(4))
            return x * x

        @staticmethod
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    x, _ = operands()
    with torch.autocast("cpu"):
        y = Square.apply(x)
    assert_same(torch.autograd.grad(y.sum(), x, create_graph=True)[0], 2 * x.to(BF16).float())


def test_a_compiled_backward_follows_the_mode_in_which_it_runs():
    class Copy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g @ torch.eye(4))

    x, w = operands()
    compiled = torch.compile(lambda x: Copy.apply(x), fullgraph=True)
    for _ in range(3):
        with torch.autocast("cpu"):
            y = compiled(x)
        assert_same(torch.autograd.grad(y, x, w)[0], w)


def test_ops_are_untouched_until_the_first_block():
    script = """
import numtensor as torch
from numtensor.cuda.amp import autocast
from numtensor import mm
plain = torch.Tensor.__matmul__
with autocast(enabled=False):
    assert torch.Tensor.__matmul__ is plain
with torch.autocast("cpu"):
    assert mm(torch.ones(1, 1), torch.ones(1, 1)).dtype is torch.bfloat16
"""
    subprocess.run([sys.executable, "-c", script], check=True)
