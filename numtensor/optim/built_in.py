"""What numtensor's own first-order optimisers share: where their state is made, and the checks of a loaded one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from numtensor.base import dtypes
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.operations.creation import full
from numtensor.optim.optimizer import Optimizer, Params


def step_count(value: float | Tensor, param: Tensor) -> Tensor:
    return full((), value, dtype=dtypes.default.compute, device=param._layout.device)


class BuiltInOptimizer(Optimizer):
    _birthplace: tuple[Any, tuple[Any, ...]] = None, ()

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self._birthplace = state.level, state.observers
        self._check_options(defaults)
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_birthplace"}

    def _making_state(self, param: Tensor) -> AbstractContextManager[Any]:
        """In this block, tensors are made where the optimiser was made.

        So they outlive a transform around the first step, and a graph of that step does not reset them.
        """
        home, observers = self._birthplace
        running = reversed(state.level.chain if state.level else ())
        level = next((each for each in running if each is home or each is param._level), None)
        return switched(level=level, observers=tuple(each for each in state.observers if each in observers))

    def _check_shapes(
        self, param: Tensor, loaded: dict[str, Any], shapes: Mapping[str, tuple[int, ...]], required: Iterable[str]
    ) -> None:
        owner = f"{type(self).__name__}.load_state_dict"
        for name in [name for name, value in loaded.items() if value is None]:
            del loaded[name]
        if "step" in loaded and not isinstance(loaded["step"], Tensor):  # PyTorch once kept an int
            loaded["step"] = step_count(float(loaded["step"]), param)
        for name in required:
            if loaded and name not in loaded:
                raise ValueError(f"{owner}: the state has {list(loaded)} and no {name}; is it another optimiser's?")
        for name, shape in (*shapes.items(), ("step", ())):
            if name in loaded and (found := getattr(loaded[name], "shape", None)) != shape:
                raise ValueError(
                    f"{owner}: {name} has shape {found and list(found)} in place of {list(shape)}; "
                    "pass the parameters in the order in which they were saved"
                )
