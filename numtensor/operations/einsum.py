"""Einstein summation, as matrix products taken two operands at a time."""

from __future__ import annotations

import functools
import itertools
import math
import re
import string
from collections.abc import Collection, Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2, apply_view
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.tensors import as_tensors
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.copies import cast
from numtensor.primitives.linalg import MATMUL
from numtensor.primitives.views import SLICE, permute, reshape

Label = str | int  # a letter, or a dim under the ellipsis, counted from its end
Term = tuple[Tensor, list[Label]]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _labels(text: str, broadcast: int) -> list[Label]:
    if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text):
        raise RuntimeError(f"subscripts are letters and at most one '...', unlike {text!r}")
    before, dots, after = text.partition("...")
    return [*before, *range(-broadcast if dots else 0, 0), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[Label]], list[Label]]:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != len(operands):
        raise RuntimeError(f"equation {equation!r} has {len(texts)} operands, but {len(operands)} were given")
    inputs = [_labels(text, x._layout.ndim - len(text.replace("...", ""))) for text, x in zip(texts, operands)]
    for text, labels, x in zip(texts, inputs, operands):
        if len(labels) != x._layout.ndim:
            raise RuntimeError(f"subscripts {text!r} do not match a tensor of shape {list(x._layout.shape)}")
    if not arrow:
        wanted = "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    used = {label for labels in inputs for label in labels}
    output = _labels(wanted, sum(isinstance(label, int) for label in used))
    if len(set(output)) < len(output) or not used.issuperset(output):
        raise RuntimeError(f"each output subscript of {equation!r} must occur there once, and in an operand")
    return inputs, output


def _prepared(x: Tensor, labels: list[Label], sizes: dict[Label, int]) -> Term:
    """With a diagonal for each repeated label, and without the dims that only broadcast."""
    shape, dims = x._layout.shape, {}
    for label in labels:
        places = [dim for dim, each in enumerate(labels) if each == label]
        if len({shape[dim] for dim in places}) > 1 or shape[places[0]] not in (1, sizes[label]):
            raise RuntimeError(f"subscript {label!r} has size {sizes[label]}, which does not fit shape {list(shape)}")
        if shape[places[0]] == sizes[label]:
            dims[label] = (sizes[label], *[(dim, 1) for dim in places])
    if len(dims) < len(shape):
        x = apply_view(SLICE, x, ((0,) * len(shape), tuple(dims.values())))
    return x, list(dims)


def _summed(term: Term, kept: Collection[Label]) -> Term:
    x, labels = term
    dims = [dim for dim, label in enumerate(labels) if label not in kept]
    return x.sum(dims, dtype=x.dtype) if dims else x, [label for label in labels if label in kept]


def _contracted(first: Term, second: Term, kept: set[Label], sizes: dict[Label, int]) -> Term:
    (a, left), (b, right) = _summed(first, kept | set(second[1])), _summed(second, kept | set(first[1]))
    batch = [label for label in left if label in right and label in kept]
    inner = [label for label in left if label in right and label not in kept]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]

    def grouped(x: Tensor, labels: list[Label], *groups: list[Label]) -> Tensor:
        order = tuple([labels.index(label) for group in groups for label in group])
        return reshape(permute(x, order), tuple([math.prod(sizes[label] for label in group) for group in groups]))

    a, b, labels = (
        grouped(a, left, batch, rows, inner),
        grouped(b, right, batch, inner, columns),
        batch + rows + columns,
    )
    return reshape(apply2(MATMUL, a, b) if inner else a * b, tuple([sizes[label] for label in labels])), labels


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
    inputs, output = _parse(equation, tensors)
    sizes: dict[Label, int] = {}
    for labels, x in zip(inputs, tensors):
        sizes |= {label: size for label, size in zip(labels, x._layout.shape) if sizes.get(label, 1) == 1}
    common = functools.reduce(dtypes.promote_types, [x._layout.dtype for x in tensors])
    if len(tensors) == 1 and len(output) < len(sizes) and common.is_exact:
        common = dtypes.int64  # a plain sum
    terms = [_prepared(cast(x, common), labels, sizes) for x, labels in zip(tensors, inputs)]

    def still_needed(pair: tuple[int, int]) -> set[Label]:
        return set(output).union(*(labels for index, (_, labels) in enumerate(terms) if index not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in still_needed(pair) & {*terms[pair[0]][1], *terms[pair[1]][1]})

    while len(terms) > 1:
        i, j = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[i] = _contracted(terms[i], terms[j], still_needed(pair), sizes)
        del terms[j]
    result, labels = _summed(terms[0], output)
    return permute(result, tuple(map(labels.index, output)))
