"""functorch's way to make a function of a module, which takes its tensors by position."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.nn.stateless import functional_call, stack_module_state

__all__ = [
    "FunctionalModule", "FunctionalModuleWithBuffers", "combine_state_for_ensemble", "make_functional",
    "make_functional_with_buffers",
]  # fmt: skip

Tensors = tuple[Tensor, ...]


class _Stateless(Module):
    """It is made of a copy of a module, which gives up its tensors."""

    def __init__(self, model: Module) -> None:
        super().__init__()
        self.stateless_model = model
        self.param_names = [name for name, _ in model.named_parameters()]
        self.buffer_names = [name for name, _ in model.named_buffers()]
        held = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
        places = {id(x): place for place, x in enumerate((*model.parameters(), *model.buffers()))}
        self.places = {name: places[id(x)] for name, x in held}  # tied tensors have several names and one place
        for module in model.modules():
            module._parameters.update(dict.fromkeys(module._parameters))
            module._buffers.update(dict.fromkeys(module._buffers))

    def run(self, params: Sequence[Tensor], buffers: Sequence[Tensor], args: Any, kwargs: Any) -> Any:
        if (len(params), len(buffers)) != (len(self.param_names), len(self.buffer_names)):
            raise ValueError(
                f"the module has {len(self.param_names)} parameters and {len(self.buffer_names)} buffers, "
                f"but was given {len(params)} and {len(buffers)}"
            )
        tensors = [*params, *buffers]
        state = {name: tensors[place] for name, place in self.places.items()}
        return functional_call(self.stateless_model, state, args, kwargs, tie_weights=False)


class FunctionalModule(_Stateless):
    def forward(self, params: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        return self.run(tuple(params), (), args, kwargs)


class FunctionalModuleWithBuffers(_Stateless):
    def forward(self, params: Sequence[Tensor], buffers: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        return self.run(tuple(params), tuple(buffers), args, kwargs)


def _copied(model: Module, is_frozen: bool) -> Module:
    own = copy.deepcopy(model)
    return own.requires_grad_(False) if is_frozen else own


def make_functional(model: Module, disable_autograd_tracking: bool = False) -> tuple[FunctionalModule, Tensors]:
    """`func` and copies of the parameters, such that `func(params, x)` is `model(x)`."""
    if list(model.buffers()):
        raise RuntimeError("make_functional: the module has buffers; use make_functional_with_buffers")
    own = _copied(model, disable_autograd_tracking)
    params = tuple(own.parameters())
    return FunctionalModule(own), params


def make_functional_with_buffers(
    model: Module, disable_autograd_tracking: bool = False
) -> tuple[FunctionalModuleWithBuffers, Tensors, Tensors]:
    """`func` and copies of the parameters and buffers, such that `func(params, buffers, x)` is `model(x)`."""
    own = _copied(model, disable_autograd_tracking)
    params = tuple(own.parameters())
    buffers = tuple(own.buffers())
    return FunctionalModuleWithBuffers(own), params, buffers


def combine_state_for_ensemble(models: Sequence[Module]) -> tuple[FunctionalModuleWithBuffers, Tensors, Tensors]:
    """`make_functional_with_buffers`, with the tensors of all the models stacked for `vmap`."""
    params, buffers = stack_module_state(models)
    return make_functional_with_buffers(models[0])[0], tuple(params.values()), tuple(buffers.values())
