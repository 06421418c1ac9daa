"""Arithmetic on coefficients. Like a tangent, each is a tensor, a clean `Masked` one, or None for zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.core.dispatch import apply2, apply3
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import total
from numtensor.history.masks.masked import Mask, Masked, cleaned, known, mask_of, masked, tensor_of
from numtensor.history.masks.tensors import both
from numtensor.primitives.normalization import AFFINE
from numtensor.primitives.pointwise import ADD, DIV, MUL

Coefficient = Any


class Term(NamedTuple):
    """weight * a * b, where None for `b` stands for 1."""

    weight: int
    a: Coefficient
    b: Coefficient = None


def settled(coefficient: Coefficient) -> Coefficient:
    """Clean, and with its mask found while the level that it belongs to is the current one."""
    if type(coefficient) is not Masked:
        return coefficient
    return masked(cleaned(coefficient), known(tensor_of(mask_of(coefficient))), True)


def added(*coefficients: Coefficient) -> Coefficient:
    return settled(total(coefficients))


def scaled(coefficient: Coefficient, factor: float) -> Coefficient:
    if coefficient is None or factor == 1:
        return coefficient
    return masked(apply2(MUL, cleaned(coefficient), float(factor)), mask_of(coefficient), True)


def divided(coefficient: Coefficient, divisor: Tensor) -> Coefficient:
    if coefficient is None:
        return None
    return settled(masked(apply2(DIV, cleaned(coefficient), divisor), mask_of(coefficient), False))


def _mask_of_product(a: Coefficient, b: Coefficient) -> Mask | None:
    first, second = mask_of(a), mask_of(b)
    if first is None or second is None or first is second:
        return first or second
    assert second.found is not None
    return known(both(first.found, second.found))


def _product(weight: int, a: Tensor, b: Tensor | None) -> Tensor:
    product = a if b is None else apply2(MUL, a, b)
    return product if weight == 1 else apply2(MUL, product, float(weight))


def _unmasked_sum(terms: Sequence[Term]) -> Tensor | None:
    found = None
    for weight, a, b in terms:
        if found is None:
            found = _product(weight, a, b)
        elif found._layout.dtype.is_complex:
            found = apply2(ADD, _product(weight, a, b), found)
        elif weight != 1:
            found = apply3(AFFINE, _product(1, a, b), float(weight), found)
        else:
            found = apply2(ADD, a, found) if b is None else apply3(AFFINE, a, b, found)
    return found


def sum_of_products(terms: Sequence[Term]) -> Coefficient:
    """A product is 0 wherever the mask of a factor says that it is, even if the other is not finite there."""
    by_mask: dict[Mask | None, list[Term]] = {}
    for weight, a, b in terms:
        by_mask.setdefault(_mask_of_product(a, b), []).append(Term(weight, cleaned(a), cleaned(b)))
    return added(*[masked(_unmasked_sum(alike), mask, False) for mask, alike in by_mask.items()])
