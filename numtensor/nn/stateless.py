"""A Module as a function of its parameters, for the transforms."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from numtensor.base import system
from numtensor.base.interrupts import AtomicBlock, set_item, temporarily
from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.nn.state_dicts import joined
from numtensor.operations.joining import stack

State = dict[str, Tensor]
Slot = tuple[dict[str, Any], str]  # the dict that holds a tensor, and its key there


class _Turns:
    """A lock for each module that is being called, since a call swaps the tensors that all threads see."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_module: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()


_turns = _Turns()
system.after_fork_in_child(partial(_Turns.__init__, _turns))


def _merged(given: Any) -> State:
    parts = [given] if isinstance(given, Mapping) else given
    if not isinstance(parts, Sequence) or not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(
            f"functional_call: expected a dict of tensors or a sequence of them, not {type(given).__name__}"
        )
    merged: State = {}
    for part in parts:
        if twice := merged.keys() & part.keys():
            raise ValueError(f"functional_call: {sorted(twice)} appear in more than one dict")
        merged.update(part)
    for name, value in merged.items():
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"functional_call: {name!r} must be a tensor, not {type(value).__name__}")
    return merged


def _slots(module: Module) -> dict[str, Slot]:
    return {
        joined(path, name): (table, name)
        for path, owner in module.named_modules(remove_duplicate=False)
        for table in (owner._parameters, owner._buffers)
        for name in table
    }


def _with_ties(values: State, slots: dict[str, Slot]) -> State:
    """`values` under every name that their tensors have in the module."""
    held = {name: id(table[key]) for name, (table, key) in slots.items() if table[key] is not None}
    chosen: dict[int, str] = {}
    for name in values.keys() & held.keys():
        other = chosen.setdefault(held[name], name)
        if values[other] is not values[name]:
            raise ValueError(
                f"functional_call: {other!r} and {name!r} are tied and got different tensors; pass tie_weights=False"
            )
    return values | {name: values[chosen[tensor]] for name, tensor in held.items() if tensor in chosen}


def functional_call(
    module: Module, parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None, kwargs: dict[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """Call `module` with the named tensors in place of its own. With `strict`, the names must match exactly.

    >>> import numtensor as torch
    >>> layer = torch.nn.Linear(2, 1, bias=False)
    >>> torch.func.functional_call(layer, {"weight": torch.ones(1, 2)}, torch.tensor([3.0, 4.0]))
    tensor([7.])
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call: expected a Module, got {type(module).__name__}")
    with _turns.lock:
        turn = _turns.by_module.setdefault(id(module), threading.RLock())
    with turn:
        return _swapped_call(module, parameter_and_buffer_dicts, args, kwargs, tie_weights, strict)


def _swapped_call(
    module: Module, parameter_and_buffer_dicts: Any, args: Any, kwargs: Any, tie_weights: bool, strict: bool
) -> Any:
    given = _merged(parameter_and_buffer_dicts)
    swap, slots = _swap(module, given, tie_weights, strict)
    with swap:
        output = module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **(kwargs or {}))
        if isinstance(parameter_and_buffer_dicts, dict):  # the caller sees what `forward` assigned
            parameter_and_buffer_dicts.update({name: slots[name][0].get(slots[name][1]) for name in given})
        return output


def holding(module: Module, tensors: Any, tie_weights: bool = False, strict: bool = False) -> AtomicBlock:
    """A block in which `module` has the named tensors in place of its own."""
    return _swap(module, _merged(tensors), tie_weights, strict)[0]


def _swap(module: Module, given: State, tie_weights: bool, strict: bool) -> tuple[AtomicBlock, dict[str, Slot]]:
    slots = _slots(module)
    values = _with_ties(given, slots) if tie_weights else given
    if strict:
        missing = [name for name, (table, key) in slots.items() if name not in values and table[key] is not None]
        if (unexpected := [name for name in values if name not in slots]) or missing:
            raise RuntimeError(f"functional_call: missing keys {missing} and unexpected keys {unexpected}")
    for name in values.keys() - slots.keys():  # plain attributes
        path, _, key = name.rpartition(".")
        attributes = vars(module.get_submodule(path))
        if attributes.get(key) is not None and not isinstance(attributes[key], Tensor):
            raise TypeError(f"functional_call: the attribute {name!r} is no tensor, so it cannot be replaced")
        slots[name] = attributes, key
    return temporarily(*[set_item(*slots[name], value) for name, value in values.items()]), slots


def stack_module_state(models: Sequence[Module]) -> tuple[State, State]:
    """The parameters and buffers of similar modules, stacked as new leaves, for `vmap` over `functional_call`."""
    if not len(models):
        raise RuntimeError("stack_module_state: expected at least one module")
    if len({(type(model), model.training) for model in models}) > 1:
        raise RuntimeError("stack_module_state: the modules must be of one class, and all in train or all in eval mode")
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(states: Sequence[Mapping[str, Tensor]]) -> State:
    stacked = {}
    if any(state.keys() != states[0].keys() for state in states):
        raise RuntimeError("stack_module_state: the modules must have the same parameters and buffers")
    for name, first in states[0].items():
        if any(state[name].requires_grad != first.requires_grad for state in states):
            raise RuntimeError(f"stack_module_state: {name!r} must require a gradient in all modules or in none")
        stacked[name] = stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
    return stacked
