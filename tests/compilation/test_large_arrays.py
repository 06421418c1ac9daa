"""The guard of a large NumPy array costs no more than the part that the call read."""

import tracemalloc

import numpy as np
import pytest

import numtensor as torch
from tests.support.compilation.calling import ONE, replays, strict


class TestLargeArrays:
    def test_a_guard_reads_only_the_part_that_the_call_did(self):
        data, row = np.zeros((2000, 1000)), 3
        f = strict(lambda x: x + data[row, 5] + torch.tensor(data[row + 1 : row + 3]).sum() + len(data) + data.ndim)
        f(ONE)
        tracemalloc.start()
        try:
            assert replays(strict(f.func), ONE).item() == 2003
            assert tracemalloc.get_traced_memory()[1] < data.nbytes / 10
        finally:
            tracemalloc.stop()
        data[9] = 1
        assert (f(ONE).item(), len(f._cases)) == (2003, 1)
        data[3, 5], data[5, -1] = 1, 2
        assert f(ONE).item() == 2006

    def test_parts_by_an_index_array_and_of_a_long_list(self):
        data, numbers, index = np.zeros(500_000), list(range(9999)), np.array([1, 2])
        f = strict(lambda x, k: x + data[index].sum() + data[-k] + sum(numbers[-k:]))
        got = [replays(f, ONE, 1).item()]
        for owner, place, value in [(data, 2, 1), (data, -1, 2), (index, 0, 2), (numbers, -1, 0)]:
            owner[place] = value
            got.append(replays(f, ONE, 1).item())
        assert got == [9999, 10000, 10002, 10003, 5]

    def test_one_that_is_read_whole_is_checked_whole(self):
        data = np.zeros((600, 600))[:, ::-1]
        f = strict(lambda x: (torch.tensor(data) * x).sum())
        for data[-1, -1] in (1, 2):
            assert replays(f, ONE).item() == data[-1, -1]

    def test_the_costs_of_parts_by_index_arrays_add_up(self):
        data, first, second = np.zeros((20, 10_000)), np.arange(10), np.arange(10, 20)
        assert replays(strict(lambda x: x + data[first].sum()), ONE).item() == 1
        with pytest.raises(RuntimeError, match="checking all of the array data"):
            strict(lambda x: x + data[first].sum() + data[second].sum())(ONE)

    def test_a_check_may_not_cost_far_more_than_the_call(self):
        data = np.zeros(500_000)
        with pytest.raises(RuntimeError, match="checking all of the array data"):
            strict(lambda x: x + np.take(data, 3))(ONE)
