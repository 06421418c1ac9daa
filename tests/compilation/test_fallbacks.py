"""What cannot be replayed runs eagerly, with one warning that names the cause."""

import random
import warnings

import numpy as np
import pytest

import numtensor as torch
from tests.support.compilation.calling import X, close, strict


class Counter:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x * self.calls


def branches(x):
    return x if x.sum() > 0 else -x


def catches(x):
    try:
        return torch.linalg.cholesky(-x[:1, :1])
    except torch.linalg.LinAlgError:
        return x[:1, :1] * 0


def draws_from(source):
    return lambda x: x * next(source)


FALLBACKS = {
    "value": (lambda: branches, r"(?s)reads the value.*test_fallbacks.py.*x.sum\(\) > 0"),
    "mask": (lambda: lambda x: x[x > 0], "reads the value"),
    "caught": (lambda: catches, "catches an error"),
    "counter": (Counter, "each call changes function.calls"),
    "iterator": (lambda: draws_from(iter(range(99))), "uses source, a range_iterator"),
    "numpy": (lambda: np.random.seed(0) or (lambda x: x * np.random.rand()), r"uses np\.random\.rand,"),
    "python": (lambda: random.seed(0) or (lambda x: x * random.random()), r"uses random\.random\S+, a Random"),
    "seed": (lambda: lambda x: x + torch.rand(3, generator=torch.manual_seed(1)), "seeds a generator"),
}


@pytest.mark.parametrize(("make", "message"), FALLBACKS.values(), ids=FALLBACKS)
def test_what_cannot_be_replayed_runs_eagerly_with_one_warning(make, message):
    inputs = [X, -X] * 4
    want = list(map(make(), inputs))
    with pytest.warns(UserWarning, match=message) as caught:
        close(list(map(torch.compile(make()), inputs)), want)
    assert len(caught) == 1
    with pytest.raises(RuntimeError, match=message), warnings.catch_warnings(action="error"):
        list(map(strict(make()), inputs))


def test_a_change_of_the_grad_mode_is_not_lost():
    f = torch.compile(lambda: torch.set_grad_enabled(False) and None)
    with pytest.warns(UserWarning, match="leaves the grad mode"):
        for _ in range(2):
            with torch.enable_grad():
                f()
                assert not torch.is_grad_enabled()


@pytest.mark.parametrize("is_named_later", [False, True])
def test_a_tensor_that_no_guard_can_find_does_not_become_a_constant(is_named_later):
    base = torch.ones(2)
    view = base[:1]
    f = torch.compile(lambda v: v._base * 2 + (base if is_named_later else 0))
    with pytest.warns(UserWarning, match="from a place that cannot be checked"):
        f(view)
    base.add_(1)
    close(f(view), f.func(view))
