"""A weighted sum of elementwise products in one pass, which is the form that Leibniz's rule gives any derivative."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

from numtensor.base.dtypes import float32, float64
from numtensor.core.dispatch import apply, apply2
from numtensor.core.primitive import DeferredSum, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.scalar.generated import register
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.pointwise import ADD, MUL

MOST_TERMS = 5  # of one kernel, for which that is 15 operands


class Term(NamedTuple):
    """weight * a * b, where `b` may be a number."""

    weight: float
    a: Any
    b: Any = 1.0


class SumOfProducts(Pointwise):
    """Its operands are those of each `Term` in turn, so that one kernel serves all weights."""

    drops = defers = True

    def __init__(self, count: int) -> None:
        parameters = ", ".join(f"w{k}, a{k}, b{k}" for k in range(count))
        products = " + ".join(f"a{k} * b{k} * w{k}" for k in range(count))
        super().__init__(register("products", f"def function({parameters}):\n    return {products}\n"), takes="floats")
        self.differentiable = True
        self.starts = range(0, 3 * count, 3)
        self.saves = [needs for k in self.starts for needs in ((), (k, k + 2), (k, k + 1))]

    def gradient_terms(self, g: Tensor, saved: Values, wanted: Values) -> list[Term | None]:
        """For each operand. Where both factors are one tensor, the first takes the gradient of both."""
        terms: list[Term | None] = []
        for k in self.starts:
            weight, a, b = saved[k : k + 3]
            by_a, by_b = wanted[k + 1], wanted[k + 2]
            if by_a is not None and by_a is by_b and a is b:
                terms += None, Term(2 * weight, g, b), None
            else:
                terms += None, by_a and Term(weight, g, b), by_b and Term(weight, g, a)
        return terms

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return [term and sum_of_products([term]) for term in self.gradient_terms(g, saved, wanted)]

    def deferred_vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        """Each lower derivative is a factor in many sums, so its gradient is such a sum too."""
        grads: list[Any] = self.gradient_terms(g, saved, wanted)
        like = g._layout
        for position, term in enumerate(grads):
            if term is None:
                continue
            edge = wanted[position]
            if edge.edges and edge.layout.shape == like.shape and edge.layout.dtype is like.dtype:
                grads[position] = DeferredSum(((term, _version(term.b)),), _total)
            else:
                grads[position] = sum_of_products([term])
        return grads

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        terms = []
        for k in self.starts:
            for moved, other in ((k + 1, k + 2), (k + 2, k + 1)):
                if tangents[moved] is not None:
                    terms.append(Term(args[k], tangents[moved], args[other]))
        return sum_of_products(terms) if terms else None


_with_terms = cache(SumOfProducts)


def _version(factor: Any) -> int:
    return 0 if type(factor) is float else factor._storage.version


def _total(parts: Sequence[Any]) -> Tensor:
    """Each is a tensor, or a term with the version that its saved factor had."""
    terms = []
    for part in parts:
        if type(part) is not tuple:
            terms.append(Term(1, part))
        elif _version(part[0].b) == part[1]:
            terms.append(part[0])
        else:
            raise RuntimeError(
                "backward: a tensor that a higher derivative has saved was modified by an inplace operation during the "
                "backward pass. Change it after the pass, or change a clone()."
            )
    return sum_of_products(terms)


def _product(weight: float, a: Tensor, b: Any) -> Tensor:
    for factor in (b, weight):
        if isinstance(factor, Tensor) or factor != 1:
            a = apply2(MUL, a, factor)
    return a


def sum_of_products(terms: Sequence[Term]) -> Tensor:
    """Of one or more terms, whose tensors have one dtype."""
    weight, a, b = terms[0]
    if len(terms) == 1 and weight == 1 and type(b) is float and b == 1:
        return a
    if a._layout.dtype is not float32 and a._layout.dtype is not float64:
        return reduce(ADD, [_product(*term) for term in terms])
    while len(terms) > MOST_TERMS:
        terms = [*terms[MOST_TERMS:], Term(1, sum_of_products(terms[:MOST_TERMS]))]
    operands: list[Any] = []
    for weight, a, b in terms:
        operands += float(weight), a, b
    return apply(_with_terms(len(terms)), *operands)
