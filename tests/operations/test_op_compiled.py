"""Each op under compile: traced on some values, and replayed on others."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import numtensor as torch
from numtensor.compilation import fusion
from tests.support.op_table import OPS, RANDOM_OPS, Case, as_list, assert_matches
from tests.support.op_table.calculus import (
    fits_in_place,
    floats,
    gradients,
    has_sizing_operand,
    in_place_on_a_copy,
    tracked,
    weights,
)


class Fallback(NamedTuple):
    reason: str
    applies_to: Callable[[Case], bool]


def has_sizing_operand_or_0d_index(case):
    (_, index, *_), _ = case.arguments(case.arrays(), np)
    return has_sizing_operand(case) or (isinstance(index, np.ndarray) and index.ndim == 0)


# A replay has fixed shapes and offsets, so it cannot serve a call in which a tensor's values decide one of those.
# Exactly the cases that are named here run eagerly: any other that does fails, and so does a named one that replays.
RUNS_EAGERLY = {
    "unique": Fallback("the result has a place for each distinct value", has_sizing_operand),
    "unique_consecutive": Fallback("the result has a place for each run of equal values", has_sizing_operand),
    "argwhere": Fallback("the result has a row for each element that is not zero", has_sizing_operand),
    "bincount": Fallback("the largest value sets the result's length", has_sizing_operand),
    "nonzero": Fallback("the result has a row for each element that is not zero", has_sizing_operand),
    "masked_select": Fallback("the result has a place for each True of the mask", has_sizing_operand),
    "repeat_interleave": Fallback("without output_size, the counts add up to the result's length", has_sizing_operand),
    "index_put": Fallback("a mask becomes the list of its places", has_sizing_operand),
    "Tensor.__getitem__": Fallback(
        "a mask sets the result's length, and a 0-d index the offset of a view", has_sizing_operand_or_0d_index
    ),
    "Tensor.__setitem__": Fallback(
        "a mask becomes the list of its places, and a 0-d index the offset of a view", has_sizing_operand_or_0d_index
    ),
}


@pytest.fixture
def fewer_kernels(op, all_fusions, monkeypatch):
    """Nearly every case would compile fused kernels of its own, so by default one op in eight does."""
    if not all_fusions and (op not in OPS or OPS.index(op) % 8):
        monkeypatch.setattr(fusion, "MAX_OPS", 1)


def replayed(case, function, *calls):
    """The results of the last call, which is a replay unless RUNS_EAGERLY names the case."""
    fallback = RUNS_EAGERLY.get(case.op.name)
    compiled = torch.compile(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "converting complex")
        results = [compiled(*tensors) for tensors in calls][-1]
    messages = [str(each.message) for each in caught]
    if fallback and fallback.applies_to(case):
        assert messages, f"{case} now replays, so take it out of RUNS_EAGERLY"
        assert all("runs eagerly, because Python reads the value of a tensor" in each for each in messages), messages
    else:
        assert not messages, f"{case} must replay, or be in RUNS_EAGERLY with its reason"
    assert len(compiled._cases) == 1
    return results


@pytest.mark.parametrize("name", RUNS_EAGERLY)
def test_each_listed_fallback_has_a_case(name):
    (op,) = (each for each in OPS if each.name == name)
    assert any(map(RUNS_EAGERLY[name].applies_to, op.wide_cases(False)))


@pytest.mark.usefixtures("fewer_kernels")
@pytest.mark.parametrize("op", OPS, ids=str)
def test_values_and_gradients(op, all_dtypes):
    for case in op.wide_cases(all_dtypes):
        body = in_place_on_a_copy(case) if fits_in_place(case) else case

        def results(*tensors, body=body):
            return as_list(body(*tensors))

        def with_gradients(*tensors, results=results):
            ys = results(*(inputs := tracked(tensors)))
            seeds = [weights(y, place) for place, y in enumerate(floats(ys))]
            return [y.detach() if isinstance(y, torch.Tensor) else y for y in ys] + gradients(
                floats(ys), floats(inputs), seeds
            )

        function = with_gradients if case.is_smooth and floats(case.tensors()) else results
        got = replayed(case, function, case.tensors(seed=1), case.tensors())
        assert_matches(got, function(*case.tensors()), case)


@pytest.mark.usefixtures("fewer_kernels")
@pytest.mark.parametrize("op", RANDOM_OPS, ids=str)
def test_draws(op):
    for case in op.cases("float64"):

        def draw(*tensors, case=case):
            return as_list(case(*tensors))

        torch.manual_seed(0)
        draw(*case.tensors())
        second_draw = draw(*case.tensors())
        torch.manual_seed(0)
        assert_matches(replayed(case, draw, case.tensors(), case.tensors()), second_draw, case, tolerance=0)
