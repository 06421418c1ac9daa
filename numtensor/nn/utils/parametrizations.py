"""Ready-made parametrizations: orthogonal matrices, and spectral and weight normalisation."""

from __future__ import annotations

from typing import Any, TypeVar

from numtensor.base.namespaces import publish
from numtensor.core.tensor import Tensor
from numtensor.nn.functional import normalize, pad
from numtensor.nn.module import Module
from numtensor.nn.utils.parametrize import register_parametrization
from numtensor.nn.utils.reweighting import lengths_of, with_lengths
from numtensor.operations.arguments.dims import wrap_dim
from numtensor.operations.arguments.scalars import as_number
from numtensor.operations.creation import eye
from numtensor.operations.declaring.declaration import ops_in
from numtensor.operations.joining import cat
from numtensor.operations.random import randn
from numtensor.primitives.norms import unit_of
from numtensor.primitives.pointwise import where

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]
M = TypeVar("M", bound=Module)
ORTHOGONAL_MAPS = ("matrix_exp", "cayley", "householder")
FIRST_ITERATIONS = 15  # of the power method, so that a new layer starts out normalised
_linalg = ops_in("linalg")


def _tensor_of(module: Module, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {name!r}")
    return tensor


def _identity(rows: int, columns: int, like: Tensor) -> Tensor:
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def _signs(diagonal: Tensor) -> Tensor:
    return where(diagonal == 0, 1, diagonal.sgn())


class _Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns, and turns those by the buffer `base`."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map, self.use_trivialization = weight.shape, orthogonal_map, use_trivialization
        self.is_wide = weight.shape[-2] < weight.shape[-1]
        if use_trivialization:
            self.register_buffer("base", None)

    def _tall(self, x: Tensor) -> Tensor:
        return x.mT if self.is_wide else x

    def _columns(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        lower = x.tril(-1)
        if self.orthogonal_map == "householder":
            product = _linalg["householder_product"](lower, 2 / (lower.square().sum(-2) + 1))
            return product * _signs(x.detach().diagonal(0, -2, -1)).unsqueeze(-2)
        square = pad(x.tril(), (0, rows - columns))
        skew = square - square.mH
        if self.orthogonal_map == "matrix_exp":
            return skew.matrix_exp()[..., :columns]
        identity = _identity(rows, rows, x)
        return _linalg["solve"](identity - skew / 2, (identity + skew / 2)[..., :columns])

    def forward(self, x: Tensor) -> Tensor:
        columns = self._columns(self._tall(x))
        return self._tall(self.base @ columns if self.use_trivialization else columns)

    def right_inverse(self, value: Tensor) -> Tensor:
        if value.shape != self.shape:
            raise ValueError(f"orthogonal: expected a tensor of shape {list(self.shape)}, not {list(value.shape)}")
        tall = self._tall(value)
        *lead, rows, columns = tall.shape
        if self.use_trivialization:
            others = randn((*lead, rows, rows - columns), dtype=value.dtype, device=value.device)
            q, r = _linalg["qr"](cat([tall, others], -1))
            self.base = q * _signs(r.diagonal(0, -2, -1)).unsqueeze(-2)
            return self._tall(-_identity(rows, columns, value).expand(tall.shape))  # each map sends it to the identity
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"assigning through {self.orthogonal_map!r} needs use_trivialization=True")
        reflectors, scales = tall.geqrf()
        signs = _signs(reflectors.diagonal(0, -2, -1))
        # A scale of 0 stands for no reflection, while `_columns` always makes one.
        return self._tall(reflectors.diagonal_scatter(where(scales == 0, -signs, signs), 0, -2, -1))


def orthogonal(
    module: M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> M:
    """Keep a matrix, or each of a batch, orthogonal or unitary: its columns if it is tall, and else its rows.

    The map is "matrix_exp", "cayley" or "householder"; by default the first if the matrix is square or complex, and
    else the last. With `use_trivialization` it is taken from the matrix's first value, which is held in a buffer.
    """
    weight = _tensor_of(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: {name!r} must be a matrix or a batch of them, not of shape {list(weight.shape)}")
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    maps = ORTHOGONAL_MAPS[: 2 if weight.is_complex() else None]
    if orthogonal_map not in maps:
        raise ValueError(f"orthogonal: for {weight.dtype} the map must be one of {list(maps)}, not {orthogonal_map!r}")
    return register_parametrization(module, name, _Orthogonal(weight, orthogonal_map, use_trivialization), unsafe=True)


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        if n_power_iterations < 1:
            raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {n_power_iterations}")
        self.n_power_iterations, self.eps = n_power_iterations, as_number("eps", eps)
        self.dim = wrap_dim(dim, weight.ndim)
        if weight.ndim > 1:
            matrix = self._matrix(self._rescaled(weight.detach()))
            for name, size in zip(("_u", "_v"), matrix.shape):
                self.register_buffer(name, self._unit(randn(size, dtype=weight.dtype, device=weight.device)))
            self._iterate(matrix, FIRST_ITERATIONS)

    @staticmethod
    def _rescaled(weight: Tensor) -> Tensor:
        """The result is the same at any scale, and at this one nothing overflows or falls below `eps`."""
        return weight / unit_of(weight.detach().abs(), tuple(range(weight.ndim)))

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).flatten(1)

    def _unit(self, vector: Tensor) -> Tensor:
        return normalize(vector, dim=0, eps=self.eps)

    def _iterate(self, matrix: Tensor, count: int) -> None:
        for _ in range(count):
            self._u.copy_(self._unit(matrix @ self._v))
            self._v.copy_(self._unit(matrix.mH @ self._u))

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim < 2:
            return self._unit(weight)
        weight = self._rescaled(weight)
        matrix = self._matrix(weight)
        if self.training:
            self._iterate(matrix.detach(), self.n_power_iterations)
        return weight / self._u.clone().vdot(matrix @ self._v.clone())  # the next call overwrites both vectors

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight by its largest singular value. In training, each read of it improves the estimate.

    `dim` is the weight's dim of output features.
    """
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    return register_parametrization(module, name, _SpectralNorm(_tensor_of(module, name), n_power_iterations, dim, eps))


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths_of(weight, self.dim), weight


class _OlderKeys:
    """A hook that lets the layer load what `nn.utils.weight_norm` saved."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, *unused: Any) -> None:
        old_keys = [f"{prefix}{self.name}_{suffix}" for suffix in ("g", "v")]
        if all(key in state for key in old_keys):
            for place, key in enumerate(old_keys):
                state[f"{prefix}parametrizations.{self.name}.original{place}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as lengths, one for each index of `dim` or with None one in all, and directions."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_OlderKeys(name))
    return module


publish(__name__)
