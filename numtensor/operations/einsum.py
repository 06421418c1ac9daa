"""Einstein summation, as matrix products taken two operands at a time."""

from __future__ import annotations

import functools
import itertools
import math
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply2, apply_view
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.tensors import as_tensors
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.copies import cast
from numtensor.primitives.linalg import MATMUL
from numtensor.primitives.views import SLICE, permute, reshape

Label = str | int  # a letter, or a dim under the ellipsis, counted from its end
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Arrangement(NamedTuple):
    """A sum, a permutation of the dims that are left, and a reshape."""

    summed: Ints
    order: Ints
    shape: Ints


class _Product(NamedTuple):
    """Two terms, arranged as stacks of matrices, give one in the place of the first."""

    first: int
    second: int
    left: _Arrangement
    right: _Arrangement
    contracts: bool
    shape: Ints


class _Recipe(NamedTuple):
    """All that follows from an equation and the operands' shapes."""

    slices: tuple[Any, ...]
    products: tuple[_Product, ...]
    result: _Arrangement
    is_plain_sum: bool


def _labels(text: str, broadcast: int) -> list[Label]:
    if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text):
        raise RuntimeError(f"subscripts are letters and at most one '...', unlike {text!r}")
    before, dots, after = text.partition("...")
    return [*before, *range(-broadcast if dots else 0, 0), *after]


def _parse(equation: str, shapes: Sequence[Ints]) -> tuple[list[list[Label]], list[Label]]:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != len(shapes):
        raise RuntimeError(f"equation {equation!r} has {len(texts)} operands, but {len(shapes)} were given")
    inputs = [_labels(text, len(shape) - len(text.replace("...", ""))) for text, shape in zip(texts, shapes)]
    for text, labels, shape in zip(texts, inputs, shapes):
        if len(labels) != len(shape):
            raise RuntimeError(f"subscripts {text!r} do not match a tensor of shape {list(shape)}")
    if not arrow:
        wanted = "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    used = {label for labels in inputs for label in labels}
    output = _labels(wanted, sum(isinstance(label, int) for label in used))
    if len(set(output)) < len(output) or not used.issuperset(output):
        raise RuntimeError(f"each output subscript of {equation!r} must occur there once, and in an operand")
    return inputs, output


def _diagonal(shape: Ints, labels: list[Label], sizes: dict[Label, int]) -> tuple[Any, list[Label]]:
    """The slice with a diagonal for each repeated label and no dims that only broadcast, or None; and its labels."""
    dims = {}
    for label in labels:
        places = [dim for dim, each in enumerate(labels) if each == label]
        if len({shape[dim] for dim in places}) > 1 or shape[places[0]] not in (1, sizes[label]):
            raise RuntimeError(f"subscript {label!r} has size {sizes[label]}, which does not fit shape {list(shape)}")
        if shape[places[0]] == sizes[label]:
            dims[label] = (sizes[label], *[(dim, 1) for dim in places])
    params = ((0,) * len(shape), tuple(dims.values())) if len(dims) < len(shape) else None
    return params, list(dims)


def _arrangement(labels: list[Label], groups: Sequence[list[Label]], sizes: dict[Label, int]) -> _Arrangement:
    """What gives a term one dim for each group of labels. Labels in no group are summed."""
    wanted = [label for group in groups for label in group]
    kept = [label for label in labels if label in wanted]
    return _Arrangement(
        summed=tuple(dim for dim, label in enumerate(labels) if label not in wanted),
        order=tuple(map(kept.index, wanted)),
        shape=tuple(math.prod(sizes[label] for label in group) for group in groups),
    )


def _products(terms: list[list[Label]], output: list[Label], sizes: dict[Label, int]) -> Iterator[_Product]:
    """Joins the terms, whose labels are given, until one is left."""

    def still_needed(pair: tuple[int, int]) -> set[Label]:
        return set(output).union(*(labels for index, labels in enumerate(terms) if index not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in still_needed(pair) & {*terms[pair[0]], *terms[pair[1]]})

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        kept = still_needed(pair)
        left, right = terms[first], terms.pop(second)
        batch = [label for label in left if label in right and label in kept]
        inner = [label for label in left if label in right and label not in kept]
        rows = [label for label in left if label not in right and label in kept]
        columns = [label for label in right if label not in left and label in kept]
        terms[first] = batch + rows + columns
        yield _Product(
            first,
            second,
            _arrangement(left, (batch, rows, inner), sizes),
            _arrangement(right, (batch, inner, columns), sizes),
            contracts=bool(inner),
            shape=tuple(sizes[label] for label in terms[first]),
        )


@functools.lru_cache(maxsize=1024)
def _recipe(equation: str, shapes: tuple[Ints, ...]) -> _Recipe:
    """It is cached, since working it out takes longer than the arithmetic on small tensors."""
    inputs, output = _parse(equation, shapes)
    sizes: dict[Label, int] = {}
    for labels, shape in zip(inputs, shapes):
        sizes |= {label: size for label, size in zip(labels, shape) if sizes.get(label, 1) == 1}
    diagonals = [_diagonal(shape, labels, sizes) for shape, labels in zip(shapes, inputs)]
    terms = [labels for _, labels in diagonals]
    products = tuple(_products(terms, output, sizes))
    return _Recipe(
        slices=tuple(params for params, _ in diagonals),
        products=products,
        result=_arrangement(terms[0], [[label] for label in output], sizes),
        is_plain_sum=len(shapes) == 1 and len(output) < len(sizes),
    )


def _in_order(x: Tensor, arrangement: _Arrangement) -> Tensor:
    if arrangement.summed:
        x = x.sum(arrangement.summed, dtype=x._layout.dtype)
    return permute(x, arrangement.order)


def _follow(recipe: _Recipe, operands: list[Tensor]) -> Tensor:
    terms = [x if params is None else apply_view(SLICE, x, params) for x, params in zip(operands, recipe.slices)]
    for product in recipe.products:
        left = reshape(_in_order(terms[product.first], product.left), product.left.shape)
        right = reshape(_in_order(terms.pop(product.second), product.right), product.right.shape)
        terms[product.first] = reshape(
            apply2(MATMUL, left, right) if product.contracts else left * right, product.shape
        )
    return _in_order(terms[0], recipe.result)


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(each is ... or (isinstance(each, int) and 0 <= each < len(_LETTERS)) for each in sublist):
        raise ValueError(f"a sublist holds ... and ints below {len(_LETTERS)}, unlike {sublist}")
    return "".join("..." if each is ... else _LETTERS[each] for each in sublist)


@op("numtensor")
def einsum(equation: Any, *operands: Any) -> Tensor:
    """Einstein summation, as described by `equation`. The pair of operands with the smallest product goes first.

    >>> import numtensor as torch
    >>> torch.einsum("ij,j->i", torch.eye(2), torch.tensor([3.0, 4.0]))
    tensor([3., 4.])
    """
    if isinstance(equation, Tensor):
        wanted = "" if len(operands) % 2 else f"->{_spelled(operands[-1] if operands else ())}"
        equation, operands = ",".join(map(_spelled, operands[::2])) + wanted, (equation, *operands[1:-1:2])
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a str, not {type(equation).__name__}")
    tensors = as_tensors(operands[0] if len(operands) == 1 and not isinstance(operands[0], Tensor) else operands)
    recipe = _recipe(equation, tuple([x._layout.shape for x in tensors]))
    common = tensors[0]._layout.dtype
    for x in tensors:
        if x._layout.dtype is not common:
            common = dtypes.promote_types(common, x._layout.dtype)
    if recipe.is_plain_sum and common.is_exact:
        common = dtypes.int64
    return _follow(recipe, [cast(x, common) for x in tensors])
