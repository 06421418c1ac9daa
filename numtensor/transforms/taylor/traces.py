"""`laplacian` and `divergence`: the traces of the Hessian and of the Jacobian, exact or from random directions."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numtensor.base import pytree
from numtensor.base.layout import Layout
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import known, masked
from numtensor.history.masks.tensors import unless_full
from numtensor.primitives.copies import cast, full
from numtensor.primitives.indexing import iota
from numtensor.primitives.pointwise import where
from numtensor.primitives.shape import cat
from numtensor.primitives.views import constant, detach, expand, move, reshape
from numtensor.transforms.forward import TangentLevel, push_forward
from numtensor.transforms.jacobians import require_real_side, split_rows
from numtensor.transforms.reverse import Argnums, select
from numtensor.transforms.running import named_after, tensor_leaves
from numtensor.transforms.taylor.coefficients import Coefficient
from numtensor.transforms.taylor.laplacian_level import FIRST, SECOND, LaplacianLevel
from numtensor.transforms.taylor.taylor_level import Results
from numtensor.transforms.vmap import vmap


class LaplacianResult(NamedTuple):
    """What `laplacian` gives with `full_output=True`."""

    laplacian: Any
    value: Any
    gradient: Any


def _check_sampling(op: str, samples: Any, generator: Any) -> None:
    if samples is not None and (not isinstance(samples, numbers.Integral) or isinstance(samples, bool) or samples < 1):
        raise ValueError(f"{op}: samples must be None or a positive int, not {samples!r}")
    if samples is None and generator is not None:
        raise ValueError(f"{op}: a generator is of use only with samples; without them the result is exact")


class _Argument:
    """The differentiated arguments. A vector has their elements end to end, in the widest of their dtypes."""

    def __init__(self, op: str, primals: tuple[Any, ...], argnums: Argnums) -> None:
        self.op = op
        self.tree = primals[0] if isinstance(argnums, int) else primals
        self.layouts = [x._layout for x in tensor_leaves(op, "differentiated inputs", primals, floats=True)]
        if not self.layouts:
            raise RuntimeError(f"{op}: differentiated inputs hold no tensor")
        require_real_side(op, "inputs", self.layouts)
        self.size = sum(layout.numel for layout in self.layouts)
        widest = max(self.layouts, key=lambda layout: layout.dtype.itemsize)
        self.vector = widest.resized((self.size,), widest.dtype.compute)

    def weights(self, given: Any) -> Tensor | None:
        """As a vector."""
        if given is None:
            return None
        given = self._without_lists(given, self.tree)
        parts = pytree.spread(given, self.tree)
        if parts is None:
            raise RuntimeError(
                f"{self.op}: weights have the structure {pytree.describe(given)}, and the argument "
                f"{pytree.describe(self.tree)}"
            )
        vectors = list(map(self._weights_of, parts, self.layouts))
        return vectors[0] if len(vectors) == 1 else cat(vectors, 0)

    def _without_lists(self, given: Any, tree: Any) -> Any:
        """A list in the place of a tensor has the weights of its elements."""
        if isinstance(given, (tuple, list)) and isinstance(tree, Tensor):
            return self._stacked(given)
        if isinstance(given, (tuple, list)) and isinstance(tree, (tuple, list)) and len(given) == len(tree):
            return tuple(map(self._without_lists, given, tree))
        if isinstance(given, dict) and isinstance(tree, dict):
            return {key: self._without_lists(part, tree.get(key)) for key, part in given.items()}
        return given

    def _stacked(self, items: Any) -> Tensor:
        """Tensors among them, such as a wave's learned speed, keep their derivatives."""
        if isinstance(items, Tensor):
            return self._real(items)
        if not any(isinstance(leaf, Tensor) for leaf in pytree.leaves(items)):
            return constant(0, self.vector).new_tensor(items)
        rows = [self._stacked(item)[None] for item in items]
        if len({row._layout.shape for row in rows}) > 1:
            shapes = [list(row._layout.shape[1:]) for row in rows]
            raise RuntimeError(f"{self.op}: the weights in a list must have one shape, not {shapes}")
        return cat(rows, 0)

    def _real(self, part: Any) -> Tensor:
        if not isinstance(part, Tensor) or part._layout.dtype.is_complex:
            kind = "complex ones" if isinstance(part, Tensor) else f"a {type(part).__name__}"
            raise TypeError(f"{self.op}: weights must be real tensors or numbers, not {kind}")
        return part.to(self.vector.device, self.vector.dtype)

    def _weights_of(self, part: Any, layout: Layout) -> Tensor:
        if isinstance(part, (int, float)):
            return constant(part, self.vector.resized((layout.numel,)))
        part = self._real(part)
        shape = part._layout.shape
        if len(shape) > layout.ndim or any(own not in (1, to) for own, to in zip(shape[::-1], layout.shape[::-1])):
            raise RuntimeError(
                f"{self.op}: weights of shape {list(shape)} do not fit an argument of shape {list(layout.shape)}; "
                "give one for each of its elements"
            )
        return reshape(expand(part, layout.shape), (layout.numel,))

    def signs(self, samples: int, generator: Any) -> Tensor:
        """Rows v of 1 and -1, for which the mean of the outer product of v with itself is the identity."""
        return full(self.vector.resized((int(samples), self.size)), 0.5).bernoulli(generator=generator) * 2 - 1

    def parts(self, vector: Tensor) -> list[Tensor]:
        """For each tensor, its elements of a vector."""
        pairs = zip(split_rows(vector, self.layouts), self.layouts)
        return [reshape(part, layout.shape).to(layout.device, layout.dtype) for part, layout in pairs]

    def hits(self, position: Tensor) -> list[Tensor]:
        """For each tensor, where it has the element at that position of a vector."""
        starts = itertools.accumulate((layout.numel for layout in self.layouts), initial=0)
        return [
            reshape(iota(layout.numel, layout.device) == (position - start).to(layout.device), layout.shape)
            for layout, start in zip(self.layouts, starts)
        ]

    def axis(self, hits: Sequence[Tensor]) -> list[Coefficient]:
        """A unit vector. Its zeros are no values: they only say which elements stay as they are."""
        pairs = zip(hits, self.layouts)
        return [masked(cast(hit, layout.dtype), known(unless_full(hit)), True) for hit, layout in pairs]

    def gradient(self, rows: Tensor) -> Any:
        """Arranged as `jacfwd` would, from a row for each element of the argument."""
        blocks = [
            reshape(move(part, 0, part._layout.ndim - 1), part._layout.shape[1:] + layout.shape)
            for part, layout in zip(split_rows(rows, self.layouts), self.layouts)
        ]
        return pytree.rebuild(self.tree, blocks)


class _Probes(NamedTuple):
    """Random directions, each a row."""

    vectors: Tensor
    weights: Tensor  # of the second derivative along each
    duals: Tensor  # the first derivatives along them, times these, add up to an estimate of the gradient


def _probes(signs: Tensor, weights: Tensor | None) -> _Probes:
    """The estimate is the mean of (w * v) H v. A difference of two second derivatives gives that for any signs of w."""
    count = signs._layout.shape[0]
    shares = constant(1 / count, signs._layout.resized((count,)))
    if weights is None:
        return _Probes(signs, shares, signs / count)
    largest = detach(weights).abs().amax() if weights._layout.numel else weights.new_ones(())
    unit = where(largest == 0, 1, largest)  # or the two would differ in too few of their digits
    weighted = signs * (weights / unit)
    vectors = cat([weighted + signs, weighted - signs], 0)
    return _Probes(vectors, cat([shares, -shares], 0) * (unit / 4), cat([signs, -signs], 0) / (2 * count))


def laplacian(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, *, weights: Any = None,
    full_output: bool = False, samples: int | None = None, generator: Any = None,
) -> Callable[..., Any]:  # fmt: skip
    """A function that gives, for each element of the result of `func`, the sum of its second derivatives.

    The sum is over all elements of the argument, or of all arguments in a tuple `argnums`. So `func` should take one
    point: use `vmap` for many. It runs once, forwards. `laplacian(laplacian(func))` is the biharmonic operator.

    - `weights` has a factor for each element, and broadcasts to the argument. `[1, 1, -1]` gives a wave operator.
    - `full_output=True` gives a named tuple (laplacian, value, gradient), with the gradient arranged as by `jacfwd`.
    - `samples` gives an unbiased estimate from that many random directions, drawn from `generator` at each call. Its
      time does not grow with the dimension, and is doubled by `weights`. The gradient is then an estimate too.
    - With `has_aux`, `func` returns (output, aux), and the new function returns (result, aux).

    >>> import numtensor as torch
    >>> def f(p):
    ...     return p[0] ** 3 + p[0] * p[1] ** 2
    >>> torch.func.laplacian(f)(torch.tensor([1.0, 2.0]))
    tensor(8.)
    >>> torch.func.laplacian(f, weights=[1, -1], full_output=True)(torch.tensor([1.0, 2.0]))
    LaplacianResult(laplacian=tensor(4.), value=tensor(5.), gradient=tensor([7., 4.]))
    """
    _check_sampling("laplacian", samples, generator)

    @named_after(func, "laplacian")
    def laplacian_of(*args: Any, **kwargs: Any) -> Any:
        of_selected, primals = select("laplacian", func, args, kwargs, argnums)
        argument = _Argument("laplacian", primals, argnums)
        factors = argument.weights(weights)
        probes = None if samples is None else _probes(argument.signs(samples, generator), factors)
        directions = iota(argument.size, argument.vector.device) if probes is None else probes.vectors
        factors = factors if probes is None else probes.weights

        def along(direction: Tensor, weight: Tensor | None) -> tuple[Any, Any, Any, Any]:
            tangents = argument.axis(argument.hits(direction)) if probes is None else argument.parts(direction)
            seeds = [{FIRST: tangent} for tangent in tangents]
            output, found, aux = LaplacianLevel("laplacian", weight).run(of_selected, primals, seeds, has_aux)
            results, pairs = Results([]), list(zip(pytree.leaves(output), found))
            firsts = [results.tensor(each.get(FIRST), y) for y, each in pairs] if full_output else []
            return firsts, [results.tensor(each.get(SECOND), y) for y, each in pairs], output, aux

        mapped = vmap(along, (0, None if factors is None else 0), (0, None, None, None), randomness="same")
        firsts, sums, output, aux = mapped(directions, factors)
        result = pytree.rebuild(output, sums)
        if full_output:
            rows = firsts if probes is None else [_combined(each, probes.duals) for each in firsts]
            gradient = pytree.rebuild(output, [argument.gradient(_writable(each)) for each in rows])
            result = LaplacianResult(result, output, gradient)
        return (result, aux) if has_aux else result

    return laplacian_of


def _combined(firsts: Tensor, duals: Tensor) -> Tensor:
    """A row for each element of the argument, from one for each random direction."""
    count, *shape = firsts._layout.shape
    columns = reshape(firsts, (count, firsts._layout.numel // count))
    return reshape(duals.to(firsts.device, firsts.dtype).mT @ columns, (duals._layout.shape[1], *shape))


def _writable(x: Tensor) -> Tensor:
    """vmap expands a result that is the same for all directions."""
    return x.clone() if x._layout.repeats_elements() else x


def _fields(output: Any, argument: _Argument) -> list[Tensor]:
    """The tensors of a vector field, in the order of the argument's."""
    fields = pytree.spread(output, argument.tree, exact=True)
    if fields is None:
        raise RuntimeError(
            f"divergence: the function's results have the structure {pytree.describe(output)}, and must have that of "
            f"its argument, {pytree.describe(argument.tree)}"
        )
    for field, layout in zip(fields, argument.layouts):
        shape = field._layout.shape
        if shape[max(len(shape) - layout.ndim, 0) :] != layout.shape:
            raise RuntimeError(
                f"divergence: a result of shape {list(shape)} does not end in the shape of the argument, "
                f"{list(layout.shape)}; the field needs a component for each of its elements"
            )
    stacks = [list(x._layout.shape[: x._layout.ndim - layout.ndim]) for x, layout in zip(fields, argument.layouts)]
    if any(stack != stacks[0] for stack in stacks):
        raise RuntimeError(
            f"divergence: the results have the dims {stacks} in front of those of their arguments. These must be the "
            "same for all, since each field of a stack needs all its components."
        )
    return fields


def _components_summed(x: Tensor, layout: Layout) -> Tensor:
    return reshape(x, (*x._layout.shape[: x._layout.ndim - layout.ndim], layout.numel)).sum(-1)


def divergence(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, *, weights: Any = None,
    samples: int | None = None, generator: Any = None,
) -> Callable[..., Any]:  # fmt: skip
    """A function that gives the sum of the derivatives of each component of `func` by its own element of the argument.

    The result of `func` is shaped like the argument. If it has more dims in front, it is a stack of fields, and each
    has its own divergence. `weights`, `samples`, `generator` and `has_aux` are as for `laplacian`.

    >>> import numtensor as torch
    >>> torch.func.divergence(lambda p: p * p[0])(torch.tensor([1.0, 2.0, 3.0]))
    tensor(4.)
    """
    _check_sampling("divergence", samples, generator)

    @named_after(func, "divergence")
    def divergence_of(*args: Any, **kwargs: Any) -> Any:
        of_selected, primals = select("divergence", func, args, kwargs, argnums)
        argument = _Argument("divergence", primals, argnums)
        factors = argument.weights(weights)
        is_exact = samples is None
        directions = argument.signs(samples, generator) if samples else iota(argument.size, argument.vector.device)

        def along(direction: Tensor) -> tuple[Tensor, Any]:
            parts = argument.hits(direction) if is_exact else argument.parts(direction)
            tangents = argument.axis(parts) if is_exact else parts
            _, slopes, aux = push_forward(TangentLevel("divergence"), of_selected, primals, tangents, has_aux, False)
            pairs = zip(_fields(slopes, argument), parts)
            terms = [where(part, slope, 0) if is_exact else slope * part for slope, part in pairs]
            if factors is not None:
                terms = [term * factor for term, factor in zip(terms, argument.parts(factors))]
            first, *rest = map(_components_summed, terms, argument.layouts)
            return sum(rest, first), aux

        terms, aux = vmap(along, out_dims=(0, None), randomness="same")(directions)
        result = terms.sum(0) if is_exact else terms.mean(0)
        return (result, aux) if has_aux else result

    return divergence_of
