"""Fused kernels give what the ops give one by one."""

import pytest

import numtensor as torch
from tests.support.compilation.calling import close, kernels, replays, strict, whole_numbers


@pytest.mark.parametrize("shape", [(7,), (3, 5, 2), (70, 1031), (2, 3, 130, 257), (37, 131, 130)])
@pytest.mark.parametrize("transposed", [False, True])
def test_fused_kernels_on_any_layout(shape, transposed):
    def f(x, row, column, out):
        y = (x * row + column).abs()
        out[..., ::2] = y * 2
        return y > 1, y.sum(), y.mean(0), (y * x).sum(-1)

    def draw(*shape):
        return torch.randint(-4, 5, shape).float()  # whole numbers, whose sum is the same in any order

    torch.manual_seed(0)
    x = draw(*shape[::-1]).T if transposed else draw(*shape)
    args, compiled, runs = (x, draw(shape[-1]), draw(*shape[:-1], 1)), strict(f), []
    for g in (f, compiled, compiled):
        out = torch.zeros(*shape[:-1], 2 * shape[-1])
        runs.append((g(*args, out), out))
    close(runs[2], runs[0])


def test_a_fused_sum_may_pass_the_range_of_its_dtype_on_the_way():
    x = torch.tensor([2.0**127, -(2.0**127)]).repeat_interleave(512)
    compiled = strict(lambda x: (-x).sum())
    assert [compiled(x).item() for _ in range(2)] == [0, 0]


def test_a_reduction_is_made_once_with_and_without_keepdim():
    def f(x):
        return x.sum(1), x.sum(1, keepdim=True).flip(0), x.sum(0, keepdim=True).flip(1)

    x, compiled = whole_numbers(4, 4), strict(f)
    close(replays(compiled, x), f(x))
    assert sum(" = sum(" in line for line in kernels(compiled)) == 2


def test_fused_sines_have_the_bits_of_eager_code():
    def f(x):
        x.copy_((x * 3).sin() * (x + 1).cos())

    compiled, got = strict(f), torch.linspace(-50, 50, 5000)
    compiled(got)
    got[[7, 4000]] = torch.tensor([1e30, 3e9])  # these take another loop
    want = got.clone()
    compiled(got), f(want)
    assert torch.equal(got, want) and "# 1 kernels" in compiled.explain()
