"""Every plan of the convolution kernels against NumPy, whichever of them the cost model would pick."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numtensor as torch
from numtensor.kernels.cpu import conv, conv_cuts, conv_stencils, endings, tiling
from numtensor.kernels.cpu.runtime.program import program
from numtensor.kernels.host import host_has
from numtensor.kernels.planning.fusion import Formula
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT
from tests.support.convolution_problems import ARRANGEMENTS, GUARD, problem, reference
from tests.support.processes import pytest_as_on


def plans(given, ran):
    """By name, functions of `biased` and `ending` that give stages and scratch. The schemes are added to `ran`."""
    schemes = conv.schemes(given)
    ran += schemes
    found = {f"{i}: as {x.c} along {x.lanes}": partial(conv.staged, x) for i, x in enumerate(schemes)}
    if conv_stencils.applies(given):
        found["by a stencil"] = lambda **options: ([conv_stencils.stage(given, **options)], 0)
    return found


def run(plan, *tensors, **options):
    stages, scratch = plan(**options)
    addresses = [each._address for each in tensors]
    if "ending" not in options:
        return program(stages, scratch=scratch)(*addresses)
    memory = torch.empty(scratch, dtype=torch.uint8)
    return options["ending"].program(stages, scratch).run(*addresses, memory._address, addresses[0])


def doubling(out):
    """An ending that shows whether each element gets it once."""
    name, walk = out._layout.dtype.name, out._layout.resized((max(out.numel(), endings.SHORTEST_ROW),))
    formula = Formula((name,), (), (0,), (("add", name, ("x0", "x0")),), ((0, "t0"),))
    return endings.ending(formula, walk, [walk], 1)


def check_all_plans(arrays, windows, groups, arrange=lambda x: x, dtype=torch.float32, ends=False):
    """Returns the schemes that it ran. With `ends`, each plan also runs with a bias and with an ending."""
    tensors = [arrange(torch.from_numpy(each).to(dtype)) for each in arrays]
    ran = []
    for result, exact in enumerate(reference([each.double().numpy() for each in tensors], windows, groups)):
        want = torch.from_numpy(exact.copy()).to(dtype).double().numpy()
        first, second = (each for role, each in enumerate(tensors) if role != result)
        memory = torch.empty(want.size + 2 * GUARD, dtype=dtype)
        out = memory[GUARD:-GUARD].view(want.shape)
        given = conv.problem_of(result, out._layout, first._layout, second._layout, windows, groups)
        for name, plan in plans(given, ran).items():
            memory.fill_(np.nan)
            run(plan, out, first, second)
            assert_array_equal(out.double().numpy(), want, f"result {result} {name}")
            if ends and result != WEIGHT:
                bias = torch.arange(want.shape[1], dtype=dtype)
                run(plan, out, first, second, bias, biased=True)
                assert_array_equal(
                    out.movedim(1, -1).numpy(), np.moveaxis(want, 1, -1) + bias.numpy(), f"bias of {result} {name}"
                )
                run(plan, out, first, second, ending=doubling(out))
                assert_array_equal(out.numpy(), 2 * want, f"ending of {result} {name}")
            assert np.isnan(memory.double().numpy()[np.r_[:GUARD, -GUARD:0]]).all()
    return ran


CASES = {
    "plain": (3, 1, 5, 7, (9, 11), (3, 3), 1, 1),
    "strided": (4, 1, 3, 32, (18, 18), (4, 4), 2, 1),
    "whole panels": (2, 1, 128, 192, (4, 5), (3, 3), 1, 1),
    "ragged panels": (1, 2, 70, 83, (3, 75), (2, 3), 1, (0, 2)),
    "depthwise": (2, 48, 1, 1, (8, 20), (3, 3), 1, 1),
    "strided depthwise": (2, 9, 1, 1, (21, 37), (3, 3), 2, 1),
    "few outputs": (2, 2, 5, 2, (13, 35), (3, 4), 1, (4, 1), (1, 2)),
    "many groups": (1, 21, 2, 3, (7, 6), (3, 2), (2, 1), 1, (1, 2)),
    "one sample": (1, 1, 16, 16, (41, 40), (3, 3), 2, 1),
    "one long line": (1, 1, 8, 8, (3000,), (5,), 2, 3),
    "volume": (2, 2, 3, 4, (5, 6, 7), (2, 3, 2), (1, 2, 1), (1, 0, 1), (2, 1, 1)),
    "pointwise": (2, 1, 20, 9, (6, 7), (1, 1)),
    "padding wider than the taps": (2, 1, 3, 4, (4, 5), (2, 1), 1, 3),
    "stride longer than the taps": (2, 1, 3, 4, (9, 12), (2, 2), (3, 4)),
    "more taps than a table": (1, 1, 1, 2, (26, 25), (24, 23)),
    "one element": (1, 1, 1, 1, (1,), (1,)),
}


@pytest.mark.parametrize("case", CASES)
def test_every_plan_is_exact(case):
    check_all_plans(*problem(*CASES[case]))


@pytest.mark.parametrize("case", ["plain", "depthwise"])
def test_float64(case):
    check_all_plans(*problem(*CASES[case]), dtype=torch.float64)


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
@pytest.mark.parametrize("padding", [0, 1])
def test_operands_in_any_layout(arrange, padding):
    check_all_plans(*problem(2, 2, 3, 5, (6, 7), (3, 2), 1, padding), arrange)


SLICED = "plain", "strided depthwise", "many groups", "padding wider than the taps", "one element"


@pytest.mark.parametrize("shared_bytes", [0, 1 << 20])
@pytest.mark.parametrize("case", [x if x in SLICED else pytest.param(x, marks=pytest.mark.slow) for x in CASES])
def test_small_slices(case, shared_bytes, monkeypatch):
    monkeypatch.setattr(conv_cuts, "COPIES_BYTES", 3000)
    monkeypatch.setattr(conv_cuts, "SHARED_BYTES", shared_bytes)
    monkeypatch.setattr(conv_cuts, "LONGEST_SUM", 50)
    monkeypatch.setattr(conv_stencils, "STRIP_PIXELS", 1)
    check_all_plans(*problem(*CASES[case]), ends=True)


@pytest.mark.parametrize("stride", [1, 2])
def test_slices_do_not_repeat_what_a_wide_dilation_spans(stride, monkeypatch):
    monkeypatch.setattr(conv_cuts, "COPIES_BYTES", 20_000)
    monkeypatch.setattr(conv_cuts, "SHARED_BYTES", 1 << 16)
    ran = check_all_plans(*problem(2, 1, 5, 7, (70, 75), (3, 3), stride, 20, 24), ends=True)
    cuts = [(scheme.c, conv_cuts.cut(scheme)) for scheme in ran]
    assert any((cut.lengths["i0"], cut.lengths["i1"]) == (70, 75) for result, cut in cuts if result == IMAGE)
    assert all(IMAGE in cut.shared for result, cut in cuts if result != IMAGE)


def test_a_bias_and_an_ending_on_whole_panels():
    check_all_plans(*problem(2, 2, 128, 128, (2, 3), (1, 1)), ends=True)
    check_all_plans(*problem(2, 32, 1, 2, (3, 4), (2, 1)), ends=True)


def test_a_stride_and_a_padding_past_the_range_of_addresses():
    out = torch.nn.functional.conv1d(torch.ones(2, 5), torch.ones(3, 2, 4), stride=2**61, padding=2**61)
    assert out.tolist() == [[0, 8, 0]] * 3


def test_a_result_that_cannot_fit_is_refused_before_it_is_planned():
    with pytest.raises(torch.OutOfMemoryError):
        torch.nn.functional.conv1d(torch.ones(2, 5), torch.ones(3, 2, 4), padding=2**40)


def test_copies_that_no_cut_makes_fit_the_workspace():
    check_all_plans(*problem(1, 1, 1, 2, (5, 6), (2, 2), 1, 200, 400))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_halves_are_rounded_once(case, dtype):
    check_all_plans(*problem(*CASES[case]), dtype=dtype)


@pytest.mark.parametrize("arrange", [lambda x: x, *ARRANGEMENTS.values()], ids=["dense", *ARRANGEMENTS])
@pytest.mark.parametrize(
    "case", [(2, 2, 4, 6, (6, 7), (3, 2), 1, 1), (6, 1, 8, 8, (30, 30), (3, 3), 2, 1), (2, 1, 6, 16, (4, 20), (1, 1))]
)
def test_pairs_of_bfloat16(case, arrange, monkeypatch):
    """A CPU that lacks the instruction runs an emulation of it in the same kernels."""
    monkeypatch.setattr(tiling, "multiplies_pairs", lambda element: True)
    monkeypatch.setattr(conv_cuts, "COPIES_BYTES", 20_000)
    ran = check_all_plans(*problem(*case), arrange, torch.bfloat16)
    assert {scheme.c for scheme in ran if scheme.views[scheme.a].apart is not None} == {IMAGE, WEIGHT, RESPONSE}


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("role", [IMAGE, RESPONSE])
def test_an_infinity_reaches_only_what_it_meets(role, stride):
    """Lanes and rows past the end of a plane must not bring in `0 * inf`."""
    arrays, windows, groups = problem(1, 8, 1, 1, (10, 20), (3, 3), stride)
    arrays = [np.abs(each) + 1 for each in arrays]
    for channel, (row, column) in enumerate([(0, 0), (-1, -1), (-2, -2), (0, -1), (-1, 0), (3, 8)]):
        arrays[role][0, channel, row, column] = np.inf
    check_all_plans(arrays, windows, groups)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_stencils(seed):
    rng = np.random.default_rng(seed)
    stride, inputs, outputs = rng.integers(1, 3, 3).tolist()
    taps, padding, slack = rng.integers([[2], [0], [0]], [[8], [8], [40]], (3, 2))
    dilation = (1, 1 if stride == 2 else int(rng.integers(1, 4)))
    image = tuple(((taps - 1) * dilation + 1 + slack).tolist())
    arguments = problem(2, 8, inputs, outputs, image, tuple(taps.tolist()), stride, padding, dilation, seed)
    check_all_plans(*arguments, dtype=(torch.float32, torch.float64)[seed % 4 == 0], ends=True)


@pytest.mark.parametrize("seed", range(20))
def test_random_problems(seed):
    rng = np.random.default_rng(seed)
    taps, stride, padding, dilation, slack = rng.integers([[1], [1], [0], [1], [0]], [[5], [3], [4], [3], [9]], (5, 3))
    rank, image = rng.integers(1, 4), (taps - 1) * dilation + 1 + slack
    space = [tuple(each[:rank].tolist()) for each in (image, taps, stride, padding, dilation)]
    check_all_plans(*problem(*rng.integers(1, [4, 4, 20, 20]).tolist(), *space, seed=seed))


@pytest.mark.skipif(not host_has("avx512f"), reason="the other tests already use narrow vectors")
def test_narrower_vectors():
    pytest_as_on("haswell", __file__, "-k", "test_every_plan and (plain or ragged or depthwise)")
