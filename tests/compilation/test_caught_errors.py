"""A replay that meets an error which the function would catch starts again eagerly."""

import contextlib

import pytest

import numtensor as torch
from tests.support.compilation.calling import strict


class TestHandlers:
    @staticmethod
    def pick(x, index):
        noise = torch.rand(())
        try:
            return x[index] + noise
        except IndexError:
            return -noise

    def test_an_except_clause_that_the_trace_did_not_enter(self):
        runs = []
        for f in (self.pick, strict(self.pick)):
            torch.manual_seed(0)
            runs.append([f(torch.ones(3), torch.tensor([k])).item() for k in (0, 1, 7, 2)])
        assert runs[0] == runs[1] and runs[0][2] < 0

    def test_an_error_that_a_block_suppresses(self):
        @strict
        def f(x, index):
            with contextlib.suppress(IndexError):
                return x[index]
            return -x[:1]

        assert [f(torch.ones(3), torch.tensor([k])).item() for k in (0, 1, 7)] == [1, 1, -1]

    def test_a_call_cannot_start_again_after_a_write(self):
        with pytest.raises(RuntimeError, match="may catch an error"):
            strict(lambda x, index: self.pick(x.add_(1), index))(torch.ones(3), torch.tensor([0]))
