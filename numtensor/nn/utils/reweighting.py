"""Layers whose weight is computed from other tensors before each call."""

from __future__ import annotations

from typing import Any, TypeVar

from numtensor.core.tensor import Tensor
from numtensor.nn.functional import normalize
from numtensor.nn.hooks import hooks_in
from numtensor.nn.module import Module
from numtensor.nn.parameter import Parameter
from numtensor.operations.arguments.dims import wrap_dim
from numtensor.operations.arguments.scalars import as_number
from numtensor.operations.arguments.tensors import require_floats
from numtensor.operations.random import randn
from numtensor.primitives.norms import NormParams, p_norm, unit_of

M = TypeVar("M", bound=Module)


class _Reweighting:
    """A forward pre-hook that sets the attribute `name` from the tensors `name_<suffix>`."""

    suffixes: tuple[str, ...]

    def __init__(self, module: Module, name: str) -> None:
        if module._parameters.get(name) is None:
            raise ValueError(f"{type(module).__name__} has no parameter {name!r}; is it normalised already?")
        self.name = name

    def weight(self, module: Module, advances: bool) -> Tensor:
        raise NotImplementedError

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, f"{self.name}_{suffix}") for suffix in self.suffixes]

    def attach(self, module: M, *parts: Tensor) -> M:
        old = getattr(module, self.name)
        delattr(module, self.name)
        for suffix, part in zip(self.suffixes, parts):
            register: Any = module.register_parameter if isinstance(part, Parameter) else module.register_buffer
            register(f"{self.name}_{suffix}", part)
        setattr(module, self.name, old.detach())  # for initialisers that run before the first call
        module.register_forward_pre_hook(self)
        return module

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, module.training))

    @classmethod
    def remove(cls, module: M, name: str) -> M:
        for key, (hook, *_) in zip(module._forward_pre_hooks, hooks_in(module._forward_pre_hooks)):
            if isinstance(hook, cls) and hook.name == name:
                setattr(module, name, Parameter(hook.weight(module, False)))
                for suffix in hook.suffixes:
                    delattr(module, f"{name}_{suffix}")
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{type(module).__name__} has no {cls.__name__} on {name!r}")


class SpectralNorm(_Reweighting):
    suffixes = ("orig", "u", "v")

    def __init__(self, module: Module, name: str, iterations: int, eps: float, dim: int) -> None:
        super().__init__(module, name)
        self.iterations, self.eps, self.dim = iterations, eps, dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def weight(self, module: Module, advances: bool) -> Tensor:
        weight, u, v = self.parts(module)
        weight = weight / unit_of(weight, tuple(range(weight.ndim)))  # the result is the same at any scale
        matrix = self.matrix(weight)
        for _ in range(self.iterations * advances):
            v.copy_(normalize(u @ matrix.detach(), dim=0, eps=self.eps))
            u.copy_(normalize(matrix.detach() @ v, dim=0, eps=self.eps))
        return weight / (u.clone() @ (matrix @ v.clone()))  # the next call overwrites u and v, maybe before backward


class WeightNorm(_Reweighting):
    suffixes = ("g", "v")

    def __init__(self, module: Module, name: str, dim: int | None) -> None:
        super().__init__(module, name)
        self.dim = dim

    def weight(self, module: Module, advances: bool) -> Tensor:
        length, direction = self.parts(module)
        return with_lengths(direction, length, self.dim)


def _all_dims_but(dim: int | None, weight: Tensor) -> NormParams:
    if dim in (None, -1):
        return NormParams(tuple(range(weight.ndim)), keepdim=False, has_kink=False)
    kept = wrap_dim(dim, weight.ndim)
    return NormParams(tuple(each for each in range(weight.ndim) if each != kept), has_kink=False)


def lengths_of(weight: Tensor, dim: int | None) -> Tensor:
    """The length of each slice along `dim`, or for None and -1 of the whole."""
    return p_norm(require_floats(weight), 2, _all_dims_but(dim, weight))


def with_lengths(direction: Tensor, length: Tensor, dim: int | None) -> Tensor:
    direction = direction / unit_of(direction, _all_dims_but(dim, direction).dims)  # or the quotient could overflow
    return direction * (length / lengths_of(direction, dim))


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a layer's weight by its largest singular value, which is estimated by power iteration during training.

    The parameter is renamed `weight_orig`. `dim` is the weight's dim of output features.
    """
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {n_power_iterations}")
    eps = as_number("eps", eps)
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    hook, weight = SpectralNorm(module, name, n_power_iterations, eps, dim), getattr(module, name)
    starts = [randn(size, dtype=weight.dtype, device=weight.device) for size in hook.matrix(weight).shape]
    return hook.attach(module, weight, *(normalize(start, dim=0, eps=eps) for start in starts))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as lengths `weight_g`, one for each index of `dim`, and directions `weight_v`."""
    hook, weight = WeightNorm(module, name, dim), getattr(module, name)
    hook.attach(module, Parameter(lengths_of(weight, dim)), Parameter(weight))
    hook(module, ())  # as in PyTorch, a later initialiser of the weight does not reach the directions
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the normalised weight a plain parameter."""
    return SpectralNorm.remove(module, name)


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again."""
    return WeightNorm.remove(module, name)
