"""A gather of several pixels for each position, with weights: the core of `grid_sample`.

    samples[n, c, p] = sum over t of pixels[n, c, places[n, t, p]] * weights[n, t, p]

A place outside the image holds a zero. As for convolution, one primitive for each of the three tensors gives it from
the other two, and they are each other's transposes.
"""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.dtypes import int64
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.sampling import PIXELS, SAMPLES, WEIGHTS
from numtensor.primitives.rule_helpers import all_batched, sum_of_terms
from numtensor.primitives.views import reshape


class Sample(Primitive):
    """(places, the two other tensors in the order of their roles). params: the pixels of an image."""

    dependence = DependenceKind.SAMPLING
    saves = ((), (0, 2), (0, 1))

    def __init__(self, name: str, result: int) -> None:
        super().__init__(name)
        self.result = result
        self.roles = [role for role in (PIXELS, WEIGHTS, SAMPLES) if role != result]
        self.drops = result == SAMPLES

    def layout(self, operands: Values, params: int) -> Layout:
        places, *given = operands
        images, _, positions = places.shape
        channels = given[1 if self.result == PIXELS else 0].shape[1]
        shapes = (images, channels, params), places.shape, (images, channels, positions)
        fits = all(each.numel and each.shape == shapes[role] for each, role in zip(given, self.roles))
        if not fits or not params or places.dtype is not int64 or given[0].dtype is not given[1].dtype:
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit images of {params} pixels")
        return given[0].resized(shapes[self.result])

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.sampling.planners(out.dtype).sample(self.result, out, operands)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        known = {self.result: g, **dict(zip(self.roles, saved[1:3]))}

        def by(role: int) -> Tensor:
            return apply(BY_ROLE[role], saved[0], *[known[each] for each in BY_ROLE[role].roles], params=plan.params)

        return None, *[edge and by(role) for edge, role in zip(wanted[1:], self.roles)]

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        places, a, b = args
        _, da, db = tangents
        return sum_of_terms(
            None if da is None else apply(self, places, da, b, params=plan.params),
            None if db is None else apply(self, places, a, db, params=plan.params),
        )

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        merged = [each.flatten(0, 1) for each in all_batched(args, batched, size)]
        return reshape(apply(self, *merged, params=plan.params), (size, *plan.layout.shape))


SAMPLE = Sample("sample", SAMPLES)
BY_ROLE = {PIXELS: Sample("sample_pixels", PIXELS), WEIGHTS: Sample("sample_weights", WEIGHTS), SAMPLES: SAMPLE}
