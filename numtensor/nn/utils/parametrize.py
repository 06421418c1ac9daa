"""A tensor of a module as a function of other tensors, computed each time that it is read.

The module gets a subclass of its class, in which the name is a property. That class is never changed, so copies of the
module can share it: adding or removing a name gives the module another class.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from numtensor.autograd.modes import no_grad
from numtensor.base.namespaces import publish
from numtensor.core.observers import effect
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.nn.containers import ModuleDict, ModuleList
from numtensor.nn.module import Module
from numtensor.nn.parameter import Parameter
from numtensor.transforms.graph_tracer import GraphTracer

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "transfer_parametrizations_and_params", "type_before_parametrizations",
]  # fmt: skip
M = TypeVar("M", bound=Module)


def _hold(module: Module, name: str, tensor: Tensor) -> None:
    register: Any = module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer
    register(name, tensor)


def _require_like(value: Any, wanted: Tensor, what: str) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{what} must give a tensor, not {type(value).__name__}")
    if (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
        raise ValueError(
            f"{what} must keep the shape and dtype of {wanted._layout}, but gives {value._layout}; "
            "if that is meant, pass unsafe=True"
        )


def _inverse(step: Module, value: Any) -> Any:
    """For registering, a step with no `right_inverse` counts as the identity."""
    try:
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    except NotImplementedError:
        return value


def _as_parts(value: Any) -> list[Tensor]:
    parts = list(value) if isinstance(value, Sequence) else [value]
    if not parts or not all(isinstance(part, Tensor) for part in parts):
        raise ValueError(f"right_inverse must give a tensor or a sequence of tensors, not {type(value).__name__}")
    return parts


class ParametrizationList(ModuleList):
    """The steps that compute one tensor, and what the first takes: `original`, or `original0`, `original1`, ..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not len(modules):
            raise ValueError("ParametrizationList: needs at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        with no_grad():
            value: Any = before.clone()
            for step in reversed(list(self)):
                value = _inverse(step, value)
        parts = [part.detach().clone() for part in _as_parts(value)]
        self.is_tensor, self.ntensors = isinstance(value, Tensor), len(parts)
        if self.is_tensor and parts[0].dtype is not original.dtype:
            raise ValueError(f"right_inverse must keep the dtype {original.dtype}, but gives {parts[0].dtype}")
        if not unsafe:
            _require_like(self._applied(parts), before, "a parametrization")
        if self.is_tensor:
            original.data = parts[0]  # it stays the same object, which an optimiser may hold already
            _hold(self, "original", original)
            return
        for place, part in enumerate(parts):
            kept = Parameter(part, original.requires_grad) if isinstance(original, Parameter) else part
            _hold(self, f"original{place}", kept)

    def _original_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{place}" for place in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._original_names()]

    def _applied(self, parts: list[Tensor]) -> Tensor:
        first, *later = self
        value = first(*parts)
        for step in later:
            value = step(value)
        return value

    def forward(self) -> Tensor:
        return self._applied(self._originals())

    @no_grad()
    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the steps give `value`, or as near as they can."""
        for step in reversed(list(self)):
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(f"{type(step).__name__} has no right_inverse, so its tensor cannot be assigned to")
            value = step.right_inverse(value)
        parts, originals = _as_parts(value), self._originals()
        if [part.dtype for part in parts] != [each.dtype for each in originals]:
            raise ValueError(f"right_inverse must give tensors like {[each._layout for each in originals]}")
        for original, part in zip(originals, [part.clone() for part in parts]):
            original.data = part


class _Cache(NamedTuple):
    """It serves only the transform in which it was opened, since its values belong to that."""

    context: tuple[Any, ...]
    values: dict[tuple[Any, ...], tuple[Tensor, list[Any]]]


def _context() -> tuple[Any, ...]:
    return state.level, *(observer for observer in state.observers if observer.traces)


def _open_cache() -> _Cache | None:
    current = state.parametrization_cache
    if current is None or current.context[0] is not state.level:
        return None
    if current.context != _context():
        if any(isinstance(observer, GraphTracer) for observer in state.observers):
            return None  # a graph outlives the block, and must go on following the originals
        use_of_an_outer_cached_block()
    return current


@effect
def use_of_an_outer_cached_block() -> None:
    """A replay would compute the tensor anew, with another dropout mask, say. So `compile` runs the call eagerly."""


@contextmanager
def cached() -> Iterator[None]:
    """A block in which each parametrised tensor is computed only once, as for the steps of a recurrent layer."""
    with switched(parametrization_cache=_open_cache() or _Cache(_context(), {})):
        yield


def _read(module: Module, name: str) -> Tensor:
    steps, found = module.parametrizations[name], _open_cache()
    if found is None:
        return steps()
    sources = [steps, *steps._originals(), *steps.parameters()]  # which `functional_call` may swap
    key = (state.grad_enabled, *map(id, sources))
    if key not in found.values:
        found.values[key] = steps(), sources  # held, so that no other object takes their ids
    return found.values[key][0]


def _assign(module: Module, value: Tensor, name: str) -> None:
    module.parametrizations[name].right_inverse(value)


def _new_module(base: type, names: frozenset[str]) -> Any:
    return object.__new__(_class_with(base, names))


def _reduce(module: Module, protocol: int) -> tuple[Any, ...]:
    """A pickle cannot find the class by its name, so it holds how to make it."""
    return (
        _new_module,
        (type_before_parametrizations(module), frozenset(module.parametrizations)),
        module.__getstate__(),
    )


@cache
def _class_with(base: type, names: frozenset[str]) -> type:
    if not names:
        return base
    properties = {name: property(partial(_read, name=name), partial(_assign, name=name)) for name in names}
    return type(f"Parametrized{base.__name__}", (base,), {**properties, "__reduce_ex__": _reduce})


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the tensor of that name has a parametrization, or by default any of the module's own."""
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (len(table) > 0 if tensor_name is None else tensor_name in table)


def type_before_parametrizations(module: Module) -> type:
    """The class that the module was made as."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def _append(steps: ParametrizationList, step: Module, unsafe: bool) -> None:
    if not unsafe:
        value = steps()
        result = step(value)
        _require_like(result, value, "a parametrization")
        with no_grad():
            _require_like(_inverse(step, result), value, "the right_inverse of a later parametrization")
    steps.append(step)
    steps.unsafe |= unsafe


def register_parametrization(module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> M:
    """Make `module.<tensor_name>` the result of `parametrization`, after any that it has already.

    If that has a method `right_inverse`, the tensor keeps its value as far as it can, and can be assigned to. Unless
    `unsafe`, the result must have the tensor's shape and dtype.

    >>> import numtensor as torch
    >>> layer = register_parametrization(torch.nn.Linear(2, 3), "weight", torch.nn.Softplus())
    >>> bool((layer.weight > 0).all()), list(layer.state_dict())
    (True, ['bias', 'parametrizations.weight.original'])
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        _append(module.parametrizations[tensor_name], parametrization, unsafe)
        return module
    original = (module._parameters | module._buffers).get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r} to parametrise")
    steps = ParametrizationList([parametrization], original, unsafe)
    steps.training = module.training
    base = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    delattr(module, tensor_name)
    module.parametrizations[tensor_name] = steps
    module.__class__ = _class_with(base, frozenset(module.parametrizations))
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the tensor a plain one again: with its current value, or without `leave_parametrized` its `original`."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    steps, base = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if not steps.is_tensor and not leave_parametrized:
        raise ValueError(f"{tensor_name!r} is made from several tensors, so it needs leave_parametrized=True")
    originals = steps._originals()
    tensor = originals[0]
    if leave_parametrized:
        with no_grad():
            value = steps().clone()
        if steps.is_tensor:
            tensor.data = value
        else:
            is_trained = any(each.requires_grad for each in originals)
            tensor = Parameter(value, is_trained) if isinstance(tensor, Parameter) else value
    del module.parametrizations[tensor_name]
    module.__class__ = _class_with(base, frozenset(module.parametrizations))
    if not len(module.parametrizations):
        delattr(module, "parametrizations")
    _hold(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(from_module: Module, to_module: M, tensor_name: str | None = None) -> M:
    """Give `to_module` the same parametrizations and originals, of one tensor or of all. The two then share them."""
    if not is_parametrized(from_module):
        return to_module
    for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
        source, base = from_module.parametrizations[name], type_before_parametrizations(to_module)
        steps = ParametrizationList.__new__(ParametrizationList)  # `__init__` would run the inverses, which hold state
        ModuleList.__init__(steps, list(source))
        steps.unsafe, steps.is_tensor, steps.ntensors = source.unsafe, source.is_tensor, source.ntensors
        for own_name, original in zip(source._original_names(), source._originals()):
            _hold(steps, own_name, original)
        if not is_parametrized(to_module, name) and hasattr(to_module, name):
            delattr(to_module, name)
        if not is_parametrized(to_module):
            to_module.add_module("parametrizations", ModuleDict())
        to_module.parametrizations[name] = steps
        to_module.__class__ = _class_with(base, frozenset(to_module.parametrizations))
    return to_module


publish(__name__)
