"""Pruning: a parameter is renamed `<name>_orig`, and before each call multiplied by the buffer `<name>_mask`.

An `amount` is a number of elements or slices, or as a float a fraction of those that earlier pruning has left.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from numtensor.base.namespaces import publish
from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.operations.arguments.dims import wrap_dim
from numtensor.operations.creation import ones_like
from numtensor.operations.joining import cat
from numtensor.operations.random import rand
from numtensor.operations.statistics import vector_norm

__all__ = [
    "BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured", "PruningContainer",
    "RandomStructured", "RandomUnstructured", "custom_from_mask", "global_unstructured", "identity", "is_pruned",
    "l1_unstructured", "ln_structured", "random_structured", "random_unstructured", "remove",
]  # fmt: skip
M = TypeVar("M", bound=Module)
Amount = int | float


def _hook_of(module: Module, name: str) -> tuple[Any, Any]:
    """The key and the method of the hook that prunes this parameter, or None for both."""
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key, hook
    return None, None


def _scores(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise ValueError(f"importance_scores must have shape {list(tensor.shape)}, not {list(importance_scores.shape)}")
    return (tensor if importance_scores is None else importance_scores).detach()


class BasePruningMethod:
    """A way to choose what to prune, and the hook that applies its mask.

    A subclass defines `compute_mask` and `PRUNING_TYPE`. That says what it is shown of a tensor that is pruned already:
    the remaining elements ("unstructured"), the remaining slices along its `dim` ("structured"), or all ("global").
    """

    PRUNING_TYPE: ClassVar[str]
    _tensor_name: str

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with zeros for what is to be pruned of `t`."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_mask")

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return original * getattr(module, f"{self._tensor_name}_mask").to(original.dtype)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of a tensor."""
        return t * self.compute_mask(
            _scores(t, importance_scores), ones_like(t) if default_mask is None else default_mask
        )

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune a parameter by `cls(*args, **kwargs)`, on top of earlier pruning. If that fails, nothing changes."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name = name
        key, earlier = _hook_of(module, name)
        if earlier is None:
            parameter = module.get_parameter(name)
            mask = method.compute_mask(_scores(parameter, importance_scores), ones_like(parameter))
            module.register_parameter(f"{name}_orig", parameter)
            delattr(module, name)
        else:
            method = PruningContainer(*(earlier if isinstance(earlier, PruningContainer) else [earlier]), method)
            scores = _scores(earlier.apply_mask(module), importance_scores)
            mask = method.compute_mask(scores, getattr(module, f"{name}_mask").clone())
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        module.register_forward_pre_hook(method)
        method(module, ())
        return method

    def remove(self, module: Module) -> None:
        """Put the pruned values into the parameter, under its old name."""
        name = self._tensor_name
        parameter = getattr(module, f"{name}_orig")
        parameter.data = self.apply_mask(module).detach()
        for each in (f"{name}_orig", f"{name}_mask"):
            delattr(module, each)
        setattr(module, name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one parameter, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"expected a pruning method, got {type(method).__name__}")
        if method._tensor_name != self._tensor_name:
            raise ValueError(f"a method for {method._tensor_name!r} cannot join those for {self._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Applies the last method to what the earlier ones have left."""
        method: Any = self._pruning_methods[-1]
        mask = default_mask.clone()
        left: Any
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            dim = wrap_dim(method.dim, t.ndim)
            left = (*[slice(None)] * dim, (_slices(mask, dim) != 0).any(1))
        elif method.PRUNING_TYPE == "global":
            left = ...
        else:
            raise ValueError(
                f"PRUNING_TYPE must be 'unstructured', 'structured' or 'global', not {method.PRUNING_TYPE!r}"
            )
        mask[left] = method.compute_mask(t[left], mask[left]).to(mask.dtype)
        return mask


def _slices(t: Tensor, dim: int) -> Tensor:
    """A matrix with a row for each slice along `dim`."""
    if t.ndim < 2:
        raise ValueError(f"structured pruning needs a tensor of at least 2 dims, not of shape {list(t.shape)}")
    return t.movedim(dim, 0).flatten(1)


class _Ranking(BasePruningMethod):
    """Prunes the `amount` of elements or slices that rank lowest."""

    def __init__(self, amount: Amount) -> None:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"amount must be an int or a float, not {type(amount).__name__}")
        if not (amount >= 0 and (isinstance(amount, numbers.Integral) or amount <= 1)):
            raise ValueError(f"amount must be a count, or a fraction between 0 and 1, not {amount}")
        self.amount: Amount = amount

    def _kept(self, ranks: Tensor) -> Tensor:
        count = self.amount if isinstance(self.amount, numbers.Integral) else round(self.amount * len(ranks))
        if count > len(ranks):
            raise ValueError(f"cannot prune {count} when only {len(ranks)} are left")
        return ones_like(ranks).index_fill(0, ranks.argsort(stable=True)[:count], 0)

    def _by_element(self, ranks: Tensor, mask: Tensor) -> Tensor:
        return mask * self._kept(ranks).reshape(mask.shape).to(mask.dtype)

    def _by_slice(self, ranks: Tensor, mask: Tensor, dim: int) -> Tensor:
        later = mask.ndim - 1 - wrap_dim(dim, mask.ndim)
        return mask * self._kept(ranks).reshape(len(ranks), *(1,) * later).to(mask.dtype)


class Identity(BasePruningMethod):
    """Prunes nothing, and only sets up the mask."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class RandomUnstructured(_Ranking):
    """Prunes random elements."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._by_element(rand(t.numel(), device=t.device), default_mask)


class L1Unstructured(_Ranking):
    """Prunes the elements of the least absolute value."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._by_element(t.detach().abs().flatten(), default_mask)


class RandomStructured(_Ranking):
    """Prunes random slices along `dim`."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: Amount, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._by_slice(rand(len(_slices(t, self.dim)), device=t.device), default_mask, self.dim)


class LnStructured(_Ranking):
    """Prunes the slices along `dim` that have the least n-norm."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: Amount, n: float | str, dim: int = -1) -> None:
        super().__init__(amount)
        self.n, self.dim = n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        norms = vector_norm(_slices(t.detach(), self.dim), 2 if self.n == "fro" else float(self.n), 1)
        return self._by_slice(norms, default_mask, self.dim)


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise ValueError(f"the mask must have shape {list(default_mask.shape)}, not {list(self.mask.shape)}")
        return default_mask * self.mask.detach().to(default_mask)


def identity(module: M, name: str) -> M:
    """Give a parameter a mask of ones, as is needed to load the state of a pruned model."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: M, name: str, amount: Amount) -> M:
    """Prune random elements of a parameter."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: M, name: str, amount: Amount, importance_scores: Tensor | None = None) -> M:
    """Prune the elements whose values, or `importance_scores`, are nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: M, name: str, amount: Amount, dim: int) -> M:
    """Prune random slices of a parameter along `dim`."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: M, name: str, amount: Amount, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> M:
    """Prune the slices along `dim` whose values, or `importance_scores`, have the least n-norm."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: M, name: str, mask: Tensor) -> M:
    """Prune a parameter where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]], pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None, **kwargs: Any,
) -> None:  # fmt: skip
    """Prune the parameters, given as (module, name), as if they were one vector. `kwargs` go to the method."""
    if pruning_method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method.__name__} is no unstructured method")
    places = list(parameters)
    scores, masks = [], []
    for module, name in places:
        _, earlier = _hook_of(module, name)
        tensor = module.get_parameter(name) if earlier is None else earlier.apply_mask(module)
        scores.append(_scores(tensor, (importance_scores or {}).get((module, name))).flatten())
        masks.append(ones_like(tensor) if earlier is None else getattr(module, f"{name}_mask"))
    method = pruning_method(**kwargs)
    method._tensor_name = "all"
    joint = PruningContainer(method).compute_mask(cat(scores), cat([mask.flatten() for mask in masks]))
    for (module, name), old, new in zip(places, masks, joint.split([mask.numel() for mask in masks])):
        custom_from_mask(module, name, new.reshape(old.shape))


def remove(module: M, name: str) -> M:
    """Make the pruning of a parameter permanent: it keeps its zeros, and loses its mask."""
    key, method = _hook_of(module, name)
    if method is None:
        raise ValueError(f"the parameter {name!r} of {type(module).__name__} is not pruned")
    method.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Whether any parameter of the module or of those below it has a mask."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)


publish(__name__)
