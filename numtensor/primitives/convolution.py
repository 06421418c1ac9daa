"""Convolution and its two transposes, which are each other's derivatives, and the same from views and matmul.

Complex ones are real ones with twice the channels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numtensor.base.dtypes import Number
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1, apply2, apply_view
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.observers import observed
from numtensor.core.primitive import Plan, Primitive, Values, backend_of
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT, Windows
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import cast, contiguous_copy
from numtensor.primitives.families.bilinear import BilinearPrimitive
from numtensor.primitives.linalg import matmul
from numtensor.primitives.reductions import SUM
from numtensor.primitives.retyping import as_complex, as_real, imag_part, real_part
from numtensor.primitives.rule_helpers import sum_of_terms
from numtensor.primitives.shape import PAD, cat
from numtensor.primitives.views import SLICE, Patch, Region, expand, move, reshape, swap
from numtensor.primitives.writes import assemble

Params = tuple[Windows, int]  # the int is the number of groups
# The image is (n, g * c, ...), the weight (g * o, c, ...), and the response (n, g * o, ...).
AXES = {IMAGE: "ngc", WEIGHT: "goc", RESPONSE: "ngo"}


def _split(role: int, shape: Ints, groups: int) -> Ints:
    """The shape with the groups as a dim of their own."""
    dim = AXES[role].index("g")
    return (*shape[:dim], groups, shape[dim] // groups, *shape[dim + 1 :])


def _merged(role: int, shape: Ints) -> Ints:
    dim = AXES[role].index("g")
    return (*shape[:dim], shape[dim] * shape[dim + 1], *shape[dim + 2 :])


class Convolution(BilinearPrimitive):
    """Gives one of image, weight and response from the other two, which come in that order."""

    dependence = DependenceKind.CONVOLUTION
    layer_role = LayerRole.LAYER

    def __init__(self, name: str, result: int) -> None:
        super().__init__(name)
        self.result = result
        self.roles = [role for role in AXES if role != result]

    def takes_halves(self, params: Params) -> bool:
        return True

    def layout(self, operands: Values, params: Params) -> Layout:
        a, b = operands
        windows, groups = params
        sizes: dict[str, int] = {}
        for role, x in zip(self.roles, operands):
            sizes.update(zip(AXES[role], _split(role, x.shape, groups)))
        shapes = [_merged(role, (*(sizes[axis] for axis in AXES[role]), *windows[role])) for role in AXES]
        if [a.shape, b.shape] != [shapes[role] for role in self.roles] or a.dtype is not b.dtype:
            raise RuntimeError(f"{self.name}: {a} and {b} do not fit each other in {groups} groups of {windows}")
        return a.resized(shapes[self.result])

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Params) -> Run:
        windows, groups = params
        return backend.conv.planners(out.dtype).convolve(self.result, out, operands[0], operands[1], windows, groups)

    def _transpose(self, plan: Plan, role: int, g: Tensor, other_role: int, other: Tensor) -> Tensor:
        """The convolution that gives `role`, with `g` in the place of this one's result."""
        if other_role < self.result:
            return apply2(CONVOLUTIONS[role], other, g, plan.params)
        return apply2(CONVOLUTIONS[role], g, other, plan.params)

    def transpose_first(self, plan: Plan, g: Tensor, b: Tensor) -> Tensor:
        return self._transpose(plan, self.roles[0], g, self.roles[1], b)

    def transpose_second(self, plan: Plan, g: Tensor, a: Tensor) -> Tensor:
        return self._transpose(plan, self.roles[1], g, self.roles[0], a)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        """The batch joins the axis that the result shares with exactly the batched operands."""
        windows, groups = plan.params
        (axis,) = (a for a in AXES[self.result] if [a in AXES[role] for role in self.roles] == list(batched))
        if not size and axis == "g":  # there cannot be zero groups
            return expand(args[0].sum() * args[1].sum(), (0, *plan.layout.shape))
        folded = []
        for role, x, own, has in zip(self.roles, args, plan.operands, batched):
            if has:
                place = AXES[role].index(axis)
                shape = _split(role, own.shape, groups)
                joint = (*shape[:place], size * shape[place], *shape[place + 1 :])
                x = reshape(move(reshape(x, (size, *shape)), 0, place), _merged(role, joint))
            folded.append(x)
        out = apply2(self, folded[0], folded[1], (windows, groups * size if axis == "g" else groups))
        place = AXES[self.result].index(axis)
        shape = _split(self.result, plan.layout.shape, groups)
        return reshape(move(reshape(out, (*shape[:place], size, *shape[place:])), place, 0), (size, *plan.layout.shape))


class UnroundedConvolution(Convolution):
    """Of 16-bit floats, with the float32 sums as its result. A bias then comes before the one rounding."""

    def layout(self, operands: Values, params: Params) -> Layout:
        rounded = super().layout(operands, params)
        return rounded.resized(rounded.shape, rounded.dtype.compute)

    def _transpose(self, plan: Plan, role: int, g: Tensor, other_role: int, other: Tensor) -> Tensor:
        return super()._transpose(plan, role, cast(g, other._layout.dtype), other_role, other)


class BiasedConvolution(Primitive):
    """A convolution plus a third operand, which has a term for each channel. Its kernel makes one pass."""

    dependence = DependenceKind.CONVOLUTION
    layer_role = LayerRole.LAYER
    saves = ((1,), (0,), ())

    def __init__(self, plain: Convolution) -> None:
        super().__init__(f"biased_{plain.name}")
        self.plain, self.result, self.roles = plain, plain.result, plain.roles

    def layout(self, operands: Values, params: Params) -> Layout:
        out = self.plain.layout(operands[:2], params)
        bias = operands[2]
        fits = bias.shape == out.shape[1:2] and bias.dtype is out.dtype and bias.is_contiguous
        if not (fits and all(each.numel for each in operands)):
            raise RuntimeError(f"{self.name}: needs operands that are not empty, and a contiguous bias that fits {out}")
        return out

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Params) -> Run:
        windows, groups = params
        planners = backend.biased_conv.planners(out.dtype)
        return planners.convolve(self.result, out, operands[0], operands[1], windows, groups, biased=True)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        others = (0, *range(2, plan.layout.ndim))
        return (*self.plain.vjp(plan, g, saved, wanted), wanted[2] and apply1(SUM, g, (others, False)))

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        by_product = by_bias = None
        if tangents[0] is not None or tangents[1] is not None:
            by_product = self.plain.jvp(plan, tangents[:2], args[:2], out)
        if tangents[2] is not None:
            by_bias = expand(_along_channels(tangents[2], plan.layout.ndim), plan.layout.shape)
        return sum_of_terms(by_product, by_bias)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if any(batched[:2]):
            out = self.plain.batch(plan, args[:2], batched[:2], size)
        else:
            out = apply2(self.plain, args[0], args[1], plan.params)
        shape = (size if batched[2] else 1, 1, plan.layout.shape[1], *(1,) * (plan.layout.ndim - 2))
        return out + reshape(args[2], shape)


CONVOLUTIONS = Convolution("conv_image", IMAGE), Convolution("conv_weight", WEIGHT), Convolution("conv", RESPONSE)
_UNROUNDED = {role: UnroundedConvolution(f"unrounded_{CONVOLUTIONS[role].name}", role) for role in (IMAGE, RESPONSE)}
BIASED = {role: BiasedConvolution(CONVOLUTIONS[role]) for role in (IMAGE, RESPONSE)}


def _along_channels(bias: Tensor, ndim: int) -> Tensor:
    return reshape(bias, (*bias._layout.shape, *(1,) * (ndim - 2)))


def _bordered(x: Tensor, windows: Windows, sign: int, fill: Number = 0) -> Tensor:
    """With the border that holds all taps added, or with a `sign` of -1 cropped."""
    widths = tuple([(sign * before, sign * after) for before, after in windows.widths()])
    if not any(map(any, widths)):
        return x
    return apply2(PAD, x, fill, (((0, 0),) * (x._layout.ndim - len(widths)) + widths, "constant"))


def _slicing(lead: Ints, windows: Windows) -> Any:
    dims = [(size, (dim, 1)) for dim, size in enumerate(lead)]
    for sizes, steps in ((windows.taps, windows.dilation), (windows.counts, windows.stride)):
        dims += [(size, (dim, step)) for dim, (size, step) in enumerate(zip(sizes, steps), len(lead))]
    return (0,) * (len(lead) + len(windows.image)), tuple(dims)


def patches(image: Tensor, windows: Windows, fill: Number = 0) -> Tensor:
    """(..., *image) as (..., *taps, *counts): a view of it, or of a copy that is padded with `fill`."""
    lead = image._layout.shape[: -len(windows.image)]
    return apply_view(SLICE, _bordered(image, windows, 1, fill), _slicing(lead, windows))


def overlaid(values: Tensor, windows: Windows) -> Tensor:
    """The transpose of `patches`, which adds each value to its place in the image."""
    lead = values._layout.shape[: -2 * len(windows.image)]
    frame = values._layout.resized((*lead, *(size + sum(pair) for size, pair in zip(windows.image, windows.widths()))))
    image = assemble([Patch(Region(frame, *SLICE.view(frame, _slicing(lead, windows))), values)])
    return _bordered(image, windows, -1)


def _matrices(weight: Tensor, groups: int) -> Tensor:
    outputs, *rest = weight._layout.shape
    return reshape(weight, (groups, outputs // groups, math.prod(rest)))


def composite_convolution(image: Tensor, weight: Tensor, windows: Windows, groups: int) -> Tensor:
    matrices = _matrices(weight, groups)
    samples = len(image)
    columns = reshape(patches(image, windows), (samples, groups, matrices.shape[2], math.prod(windows.counts)))
    return reshape(matmul(matrices, columns), (samples, len(weight), *windows.counts))


def composite_transpose(response: Tensor, weight: Tensor, windows: Windows, groups: int) -> Tensor:
    matrices = _matrices(weight, groups)
    samples = len(response)
    columns = matmul(swap(matrices), reshape(response, (samples, *matrices.shape[:2], math.prod(windows.counts))))
    return overlaid(reshape(columns, (samples, groups * weight.shape[1], *windows.taps, *windows.counts)), windows)


def _parts_as_channels(x: Tensor) -> Tensor:
    """Complex (n, c, ...) as real (n, 2 * c, ...), with each channel's real and imaginary parts as neighbours."""
    lead, channels, *space = x._layout.shape
    return reshape(move(as_real(x), x._layout.ndim, 2), (lead, 2 * channels, *space))


def _channels_as_parts(x: Tensor) -> Tensor:
    lead, channels, *space = x._layout.shape
    return as_complex(contiguous_copy(move(reshape(x, (lead, channels // 2, 2, *space)), 2, x._layout.ndim)))


def _as_real_weight(weight: Tensor) -> Tensor:
    """Each element w becomes the block [[re w, -im w], [im w, re w]], which multiplies the parts of a number by w."""
    outputs, inputs, *taps = weight._layout.shape
    spaced = reshape(weight, (outputs, 1, inputs, 1, *taps))
    re, im = real_part(spaced), imag_part(spaced)
    return reshape(cat([cat([re, -im], 3), cat([im, re], 3)], 1), (2 * outputs, 2 * inputs, *taps))


def convolve(image: Tensor, weight: Tensor, windows: Windows, groups: int, unrounded: bool = False) -> Tensor:
    """With `unrounded`, 16-bit floats may give a result in float32."""
    if image._layout.dtype.is_complex:
        return _channels_as_parts(convolve(_parts_as_channels(image), _as_real_weight(weight), windows, groups))
    if image._layout.dtype in backend_of(image).conv.dtypes:
        return apply2((_UNROUNDED if unrounded else CONVOLUTIONS)[RESPONSE], image, weight, (windows, groups))
    return composite_convolution(image, weight, windows, groups)


def convolve_transposed(
    response: Tensor, weight: Tensor, windows: Windows, groups: int, unrounded: bool = False
) -> Tensor:
    if response._layout.dtype.is_complex:
        blocks = _as_real_weight(conjugate(weight))  # the transpose of such a block multiplies by the conjugate
        return _channels_as_parts(convolve_transposed(_parts_as_channels(response), blocks, windows, groups))
    if response._layout.dtype in backend_of(response).conv.dtypes:
        return apply2((_UNROUNDED if unrounded else CONVOLUTIONS)[IMAGE], weight, response, (windows, groups))
    return composite_transpose(response, weight, windows, groups)


def convolve_with_bias(
    x: Tensor, weight: Tensor, bias: Tensor, windows: Windows, groups: int, transposed: bool
) -> Tensor:
    """Transforms and traces get the sum as an op of its own, for which they have more rules. The bits are the same."""
    element = x._layout.dtype
    is_eager = state.level is None and not observed
    has_kernel = element in backend_of(x).biased_conv.dtypes and bias._layout.is_contiguous
    if is_eager and has_kernel and x._layout.numel and weight._layout.numel:
        role, first, second = (IMAGE, weight, x) if transposed else (RESPONSE, x, weight)
        return apply(BIASED[role], first, second, bias, params=(windows, groups))
    out = (convolve_transposed if transposed else convolve)(x, weight, windows, groups, element.is_half)
    return cast(out + _along_channels(bias, x._layout.ndim), element)
