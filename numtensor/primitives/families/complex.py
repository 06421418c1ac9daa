"""Pointwise primitives on complex numbers.

A `Pointwise` hands its plans for complex operands to the primitive in its `on_complex`. So that one has kernels and
rules of its own, and real operands pay nothing for them.

As in PyTorch, the gradient of x + iy is dL/dx + i dL/dy. Reverse mode is then the transpose of forward mode on pairs of
reals, and for a holomorphic function that is a product with the *conjugate* of the derivative.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.dtypes import dtype
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.scalar.deferred import HOMES
from numtensor.primitives.families.pointwise import ON_TENSORS, Partial, Pointwise, Vectorises, needs_of

ARITHMETIC, ELEMENTARY = "numtensor.kernels.scalar.complex", "numtensor.kernels.scalar.complex_elementary"


class ComplexPointwise(Pointwise):
    """The scalar function "complex_" + `name` in the module `home`.

    The `partials` map tangents. `transposes` are as many that map gradients, where they are not the same.
    """

    def __init__(
        self, name: str, *partials: Partial | None, transposes: Sequence[Partial] = (), home: str = ARITHMETIC,
        **traits: Any,
    ) -> None:  # fmt: skip
        super().__init__(f"complex_{name}", *(transposes or partials), takes="floats", **traits)
        self._tangent_rules = [(operand, rule, needs_of(rule)) for operand, rule in enumerate(partials) if rule]
        self.on_complex = self
        HOMES[self.name] = home


class ToReal(ComplexPointwise):
    def out_dtype(self, operands: Values) -> dtype:
        return super().out_dtype(operands).to_real()


class FromReal(ComplexPointwise):
    def out_dtype(self, operands: Values) -> dtype:
        return super().out_dtype(operands).to_complex()


class Holomorphic(ComplexPointwise):
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        """conj(conj(g) * d). Conjugating the saved values instead could move them across a branch cut."""
        conj = ON_TENSORS.complex_conj
        return [None if grad is None else conj(grad) for grad in super().vjp(plan, conj(g), saved, wanted)]


def holomorphic(real: Pointwise, *partials: Partial | None, home: str = ELEMENTARY, **traits: Any) -> None:
    """Extends a primitive to complex numbers, with its own partials unless those hold only for reals."""
    traits.setdefault("cost", 2 * real.cost if real.cost > 1 else 1)
    traits.setdefault("vectorises", Vectorises.ALWAYS)
    real.on_complex = Holomorphic(real.name, *(partials or real.partials), home=home, **traits)
