"""Arithmetic on coefficients. Like a tangent, each is a tensor, a clean `Masked` one, or None for zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import total
from numtensor.history.masks.masked import Mask, Masked, cleaned, known, mask_of, masked, tensor_of
from numtensor.history.masks.tensors import both
from numtensor.primitives.pointwise import DIV, MUL
from numtensor.primitives.products import Term, sum_of_products

Coefficient = Any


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


def _both(first: Mask | None, second: Mask | None) -> Mask | None:
    # The mask of a tensor that was written in parts is found only now, and may turn out to be full.
    first, second = (None if tensor_of(mask) is None else mask for mask in (first, second))
    if first is None or second is None or first is second:
        return first or second
    assert second.found is not None
    return known(both(first.found, second.found))


def within(coefficient: Coefficient, mask: Mask | None) -> Coefficient:
    """For a coefficient that is known to be 0 outside `mask`."""
    if coefficient is None or mask is None:
        return coefficient
    return Masked(cleaned(coefficient), _both(mask, mask_of(coefficient)) or mask, True)


def sum_of_terms(terms: Sequence[Term]) -> Coefficient:
    """A product is 0 wherever a factor is None, or its mask says so, even if the other is not finite there."""
    unmasked: list[Term] = []
    by_mask: dict[Mask | None, list[Term]] = {}
    for term in terms:
        weight, a, b = term
        if a is None or b is None:
            continue
        if type(a) is Masked or type(b) is Masked:
            by_mask.setdefault(_both(mask_of(a), mask_of(b)), []).append(Term(weight, cleaned(a), cleaned(b)))
        else:
            unmasked.append(term)
    found = sum_of_products(unmasked) if unmasked else None
    if not by_mask:
        return found
    return added(found, *[masked(sum_of_products(alike), mask, False) for mask, alike in by_mask.items()])
