import pytest

import numtensor as torch
from numtensor.kernels.cuda import copy as planner
from numtensor.kernels.cuda.runtime.abi import INLINE_OPERANDS, TILE
from tests.support.cuda.comparing import ALL, ONE_OF_EACH_SIZE, numbered, same, untouched, whole, with_gradient


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
@pytest.mark.parametrize("start", [0, 1, 2, 4, 8])
def test_cat_at_every_alignment(start, dtype):
    same(
        lambda x, y: torch.cat([x[:, start : start + 16], y, x[:, :32]], 1),
        *(numbered(3, n, dtype=dtype) for n in (48, 16)),
    )


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_cat_of_views(dim):
    same(
        lambda x: torch.cat([x, x.permute(2, 0, 1), x[:1].expand(3, 3, 3), x.narrow(dim, 1, 0)], dim), numbered(3, 3, 3)
    )


@pytest.mark.parametrize("count", [1, INLINE_OPERANDS, INLINE_OPERANDS + 1, 70])
def test_cat_is_one_launch_for_any_number_of_inputs(count, launches):
    parts = [numbered(2, 1 + k % 5) + k for k in range(count)]
    on_gpu = [each.cuda() for each in parts]
    launches.clear()
    joined = torch.cat(on_gpu, 1)
    assert [kernel[0] for kernel in launches] == ["copy.copy_pieces"]
    assert torch.equal(joined.cpu(), torch.cat(parts, 1))


def test_cat_moves_16_bytes_at_once_where_it_can(launches):
    x = numbered(4, 12).cuda()
    torch.cat([x, x[:, 4:]], 1)
    torch.cat([x, x[:, 2:10]], 1)
    torch.cat([x, x[:, 1:9]], 1)
    assert launches == [("copy.copy_pieces", unit, "int32") for unit in (16, 8, 4)]


def test_pieces_of_many_tiles():
    same(lambda x, y: torch.cat([x, y, x[1:]]), numbered(3 * TILE + 1), numbered(TILE))
    same(lambda x: torch.stack([x, x + 1], -1), numbered(2 * TILE + 1))


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_fill(dtype):
    def function(x):
        x[1].fill_(1)
        x[2, 1:-2].fill_(0)
        x[:, ::5].fill_(-1)
        return x, x.new_full((2 * TILE + 1,), 7)

    same(function, whole(3, 32, dtype=dtype))


@pytest.mark.parametrize("dims", [(0,), (2,), (0, 1, 2)])
def test_flip(dims):
    same(lambda x: (x.flip(dims), x.mT.flip(dims)), numbered(3, 2, 8))


def test_a_copy_of_high_rank():
    same(lambda x: x.permute(5, 0, 3, 1, 6, 4, 2).contiguous(), numbered(2, 3, 2, 2, 3, 2, 2))


def test_writes_through_views():
    def function(x):
        x[1:, 2] = x[:-1, 2]
        x.T[3].mul_(2)
        return x, torch.slice_scatter(x, x[:, :2] * 3, 1, 1, 4, 2)

    same(function, numbered(4, 5))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.unfold(1, 3, 1),
        lambda x: x.unfold(0, 3, 1).unfold(1, 2, 1),
        lambda x: x.unfold(1, 6, 1),
        lambda x: x.unfold(1, 2, 3),
        lambda x: torch.stack([x[i] for i in (0, 2, 0)]),
    ],
)
def test_gradients_of_views_that_overlap(view):
    same(with_gradient(view), numbered(4, 7))


def test_adding_into_a_region_that_repeats_along_a_dim():
    target, value = numbered(3).cuda(), numbered(4, 3).cuda()
    planner.accumulate(target.expand(4, 3)._layout, value._layout)(target._address, value._address)
    assert target.tolist() == [23, 28, 33]


def test_offsets_beyond_2_to_the_31(launches):
    far = untouched(2**32 + 64).unfold(0, 20, 2**30 + 1)
    values = numbered(*far.shape, dtype=torch.uint8)
    for row, value in zip(far, values):
        row.copy_(value)

    def function(x):
        return (
            torch.cat([x, x], 1),
            x.flip(0),
            torch.pad(x, (2, 1, 1, 1), "reflect"),
            x.sum(0),
            x.sum(1),
            x + 1,
            x[[4, 0]],
        )

    for got, want in zip(function(far), function(values), strict=True):
        assert torch.equal(got.cpu(), want)
    assert {("copy.copy_pieces", 1, "int64"), ("pad.pad", 1, "int64")} <= set(launches)
