"""An optimiser's step as a function of other parameters and state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.optim.optimizer import Optimizer


@contextmanager
def swap_in_optimizer_params_and_state(
    optimizer: Optimizer, swapin_parameters: dict[str, Tensor], swapin_optim_state: dict[str, Any]
) -> Iterator[None]:
    """In this block, `optimizer` works on these parameters, in the order of its own, and on this `state_dict`.

    Nothing is copied, so a step writes into the given tensors. Afterwards the optimiser is as it was.
    """
    owner = "swap_in_optimizer_params_and_state"
    saved_groups, params = swapin_optim_state["param_groups"], list(swapin_parameters.values())
    saved, own = ([len(group["params"]) for group in groups] for groups in (saved_groups, optimizer.param_groups))
    if saved != own:
        raise ValueError(f"{owner}: the given parameter groups have sizes {saved}, and this optimiser's have {own}")
    if len(params) != sum(own):
        raise ValueError(f"{owner}: got {len(params)} parameters for an optimiser that has {sum(own)}")
    by_number = dict(zip((number for group in saved_groups for number in group["params"]), params))
    groups = [
        {**group, **given, "params": [by_number[number] for number in given["params"]]}
        for group, given in zip(optimizer.param_groups, saved_groups)
    ]
    state = {by_number[number]: dict(entries) for number, entries in swapin_optim_state["state"].items()}
    before = optimizer.param_groups, optimizer.state
    try:
        optimizer.param_groups, optimizer.state = groups, defaultdict(dict, state)
        yield
    finally:
        optimizer.param_groups, optimizer.state = before
