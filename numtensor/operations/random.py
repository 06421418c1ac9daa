"""Random tensors. The streams are numtensor's own: one seed gives the same numbers on any number of threads."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from numtensor.base import dtypes, halves
from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout, broadcast_shapes
from numtensor.core import devices
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.mutation import write
from numtensor.interop.exchange import from_numpy, read
from numtensor.operations.arguments.dims import as_int, as_ints, varargs
from numtensor.operations.arguments.scalars import as_operand, as_scalar, require_that
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.creation import as_leaf, layout_like, new_layout
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.copies import cast, contiguous_copy
from numtensor.primitives.families.pointwise import result_dtype
from numtensor.primitives.indexing import require, require_now
from numtensor.primitives.ordering import SEARCH
from numtensor.primitives.pointwise import LOG, LOG1P, where
from numtensor.primitives.random import AMBIGUOUS_DRAW, RANDOM, Draw, Stream
from numtensor.primitives.reductions import ARGSORT, ARGSORT_UNIFORM
from numtensor.primitives.retyping import as_complex, as_real
from numtensor.primitives.views import detach, narrow


class Generator:
    """An independent random number generator, for the `generator=` argument."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = devices.of_backend(devices.resolve(device))
        self._stream, self._seedings = Stream(0), 0

    def manual_seed(self, seed: int) -> Generator:
        if not -(2**63) <= as_int("manual_seed: seed", seed) < 2**64:
            raise RuntimeError(f"manual_seed: the seed must fit 64 bits, and {seed} does not")
        self._stream.restart(seed)
        self._seedings += 1
        return self

    def seed(self) -> int:
        """Seed the generator from the operating system's randomness, and return the seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the generator started from."""
        return self._stream.key % 2**64

    def get_state(self) -> Tensor:
        """The generator's state, as a tensor of 16 bytes: the seed and the count of numbers drawn.

        Both are little-endian int64s. The default generator adds 16 more if the GPU was seeded separately.
        """
        return from_numpy(np.array([stream.place() for stream in self._streams()], "<i8").ravel().view(np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        """Restore a generator state that was saved earlier."""
        self._restore(_places(new_state))
        self._seedings += 1
        return self

    def __getstate__(self) -> dict[str, Any]:
        """With plain numbers for the stream, so that a pickle names no internal class."""
        return vars(self) | {"_stream": self._stream.place()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(state["_stream"], Stream):  # older pickles hold the stream itself
            self._stream = Stream(0)
            self._stream.restart(*state["_stream"])

    def _streams(self) -> tuple[Stream, ...]:
        return (self._stream,)

    def _restore(self, places: list[list[int]]) -> None:
        self._stream.restart(*places[0])


def _places(state: Tensor) -> list[list[int]]:
    if not isinstance(state, Tensor) or state.dtype != dtypes.uint8 or state.shape not in ((16,), (32,)):
        raise RuntimeError("set_state: expected the 16 uint8s that get_state() gave; PyTorch's states do not fit")
    return read(state, "set_state").copy().view("<i8").reshape(-1, 2).tolist()


class DefaultGenerator(Generator):
    """One stream serves both devices, so that their draws are independent, until the GPU is seeded on its own."""

    def __init__(self) -> None:
        super().__init__()
        self._gpu = Generator()
        self._is_split = False

    def manual_seed(self, seed: int) -> Generator:
        super().manual_seed(seed)
        self._is_split = False
        return self

    def _seed_gpu(self, seed: int) -> None:
        self._gpu.manual_seed(seed)
        self._seedings += 1
        # Straight after `manual_seed` with the same seed, a second stream would repeat the numbers of the first.
        self._is_split = self._gpu._stream.place() != self._stream.place()

    def _streams(self) -> tuple[Stream, ...]:
        return (self._stream, self._gpu._stream) if self._is_split else (self._stream,)

    def _restore(self, places: list[list[int]]) -> None:
        self._is_split = len(places) > 1
        for stream, place in zip(self._streams(), places):
            stream.restart(*place)


default_generator = DefaultGenerator()
default_generator.seed()
_META_STREAM = Stream(0)  # a draw without values uses up no numbers of any generator


def manual_seed(seed: int) -> Generator:
    """Seed the default random number generator."""
    return default_generator.manual_seed(seed)


seed, initial_seed = default_generator.seed, default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


def draw(distribution: str, layout: Layout, generator: Generator | None, *bounds: int) -> Tensor:
    if not isinstance(generator, Generator | None):
        raise TypeError(f"generator must be a numtensor.Generator, not {type(generator).__name__}")
    if not bounds and layout.dtype.is_exact:
        raise RuntimeError(f"draws floats, not {layout.dtype.name}; use randint")
    if layout.dtype.is_half:
        values = draw(distribution, layout.dense(layout.dtype.compute), generator)
        below_one = 1 - dtypes.finfo(layout.dtype).eps / 2
        return cast(values.clamp_max(below_one) if distribution == "uniform" else values, layout.dtype)
    streams = (generator or default_generator)._streams()
    stream = streams[0] if layout.is_on_cpu else _META_STREAM if layout.device == "meta" else streams[-1]
    return apply(RANDOM, params=Draw(distribution, layout.resized(layout.shape), stream, *bounds))


def _draw_parts(distribution: str, layout: Layout, generator: Generator | None) -> Tensor:
    """`draw`, also of complex numbers. Their two parts are independent, and share the variance of a normal."""
    if not layout.dtype.is_complex:
        return draw(distribution, layout, generator)
    parts = draw(distribution, layout.in_parts(layout.dtype.to_real()), generator)
    parts = parts * math.sqrt(0.5) if distribution == "normal" else parts
    return detach(as_complex(parts))


def _counts_up_to(dtype: dtype) -> float:
    """The size up to which a dtype tells all its integers apart."""
    return math.inf if dtype.is_exact else 2 / dtypes.finfo(dtype).eps


def _float_within(end: int, inward: float, dtype: dtype) -> float:
    """The float that is nearest to the end of a range, from inside."""
    if dtype.is_half:
        rounded = halves.nearest(dtypes.convert("the range's end", end, dtype), dtype)
        nudge = math.copysign(end * dtypes.finfo(dtype).eps / 2, inward)  # between half a step and a whole one
        return halves.nearest(end + nudge, dtype) if (end - rounded) * nudge > 0 else rounded
    nearest = np.array(end, dtype.numpy)
    is_outside = int(nearest) < end if inward > 0 else int(nearest) > end
    return float(np.nextafter(nearest, np.array(inward, dtype.numpy)) if is_outside else nearest)


def exponentials(layout: Layout, generator: Generator | None) -> Tensor:
    """Of rate 1. A uniform draw of 0 stands for the middle of the first step, since an exponential is never 0."""
    shares = draw("uniform", layout.dense(layout.dtype.compute), generator)
    return -LOG1P(-shares.clamp_min(dtypes.finfo(layout.dtype.compute).eps / 4))


def _integers(layout: Layout, generator: Generator | None, low: Any, high: Any) -> Tensor:
    low, high = as_int("low", low), as_int("high", high)
    least, most = dtypes.limits(layout.dtype if layout.dtype.is_exact else dtypes.int64)
    if not least <= low < high <= min(most + 1, low + 2**64 - 1):
        raise RuntimeError(f"cannot draw {layout.dtype.name} from [{low}, {high}); it must be non-empty and fit")
    values = cast(draw("integers", layout.dense(dtypes.int64), generator, low, high), layout.dtype)
    if max(-low, high - 1) <= _counts_up_to(layout.dtype):
        return values
    least, most = _float_within(low, math.inf, layout.dtype), _float_within(high - 1, -math.inf, layout.dtype)
    if least > most:
        raise RuntimeError(f"no {layout.dtype.name} lies in [{low}, {high}); use an integer dtype")
    return values.clamp(least, most)  # rounding can leave the range


@op("numtensor", out=True)
def rand(
    *sizes: Any, size: Any = None, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """Random samples from the uniform distribution on [0, 1)."""
    layout = new_layout(varargs("size", sizes, size), dtype, device)
    return as_leaf(_draw_parts("uniform", layout, generator), requires_grad)


@op("numtensor", out=True)
def randn(
    *sizes: Any, size: Any = None, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """Random samples from the standard normal distribution."""
    layout = new_layout(varargs("size", sizes, size), dtype, device)
    return as_leaf(_draw_parts("normal", layout, generator), requires_grad)


@op("numtensor")
def rand_like(
    input: Tensor, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`rand` with the shape, dtype and device of `input`."""
    return as_leaf(_draw_parts("uniform", layout_like(input, dtype, device), generator), requires_grad)


@op("numtensor")
def randn_like(
    input: Tensor, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`randn` with the shape, dtype and device of `input`."""
    return as_leaf(_draw_parts("normal", layout_like(input, dtype, device), generator), requires_grad)


@op("numtensor", out=True)
def randint(
    low: Any = 0, high: Any = None, size: Any = None, *, generator: Generator | None = None,
    dtype: dtype | None = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`randint(high, size)` or `randint(low, high, size)`: uniform integers in [low, high)."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    layout = new_layout(as_ints("size", size), dtype, device, dtypes.int64)
    return as_leaf(_integers(layout, generator, low, high), requires_grad)


@op("numtensor")
def randint_like(
    input: Tensor, low: int = 0, high: int | None = None, *, generator: Generator | None = None,
    dtype: dtype | None = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`randint` with the shape, dtype and device of `input`."""
    bounds = (0, low) if high is None else (low, high)
    return as_leaf(_integers(layout_like(input, dtype, device), generator, *bounds), requires_grad)


@op("numtensor", out=True)
def randperm(
    n: int, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """The integers below `n` in random order."""
    layout = new_layout((as_int("n", n),), dtype, device, dtypes.int64)
    dtypes.convert("n", max(layout.numel - 1, 0), layout.dtype)
    if layout.numel - 1 > _counts_up_to(layout.dtype):
        raise RuntimeError(f"{layout.dtype.name} cannot tell all integers below {n} apart; use an integer dtype")
    keys = draw("uniform", layout.dense(dtypes.float64), generator)
    return as_leaf(cast(apply1(ARGSORT_UNIFORM, keys, (0, False)), layout.dtype), requires_grad)


@op("numtensor", out=True)
def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Generator | None = None,
    dtype: dtype | None = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """Random samples from normal distributions. `mean` and `std` may be numbers or tensors.

    With `size`, derivatives flow to them, as through `mean + std * randn(size)`. Without `size`, a derivative that
    reaches the sample raises, where PyTorch silently gives zero. Detach `mean` and `std` to get a constant, or write
    `mean + std * randn_like(mean)` to differentiate.
    """
    mean, std = as_operand(mean), as_operand(std)
    layouts = [each._layout for each in (mean, std) if isinstance(each, Tensor)]
    if size is None and layouts:
        first = min(layouts, key=lambda each: each.is_on_cpu)  # a 0-d tensor on the CPU may stand beside the GPU's
        layout = first.resized(broadcast_shapes("normal", [each.shape for each in layouts]), result_dtype(layouts))
    else:
        layout = new_layout(as_ints("size", size), dtype, device)
    require_now(std >= 0, "normal: std must not be negative")
    values = _draw_parts("normal", layout.dense(layout.dtype.compute), generator) * std + mean
    values = cast(values, layout.dtype) if layout.dtype.is_half else values
    if not has_derivatives(values):
        return as_leaf(values, requires_grad)
    if requires_grad:
        return as_leaf(detach(values), requires_grad)
    return apply1(AMBIGUOUS_DRAW, values) if size is None else values


def _trials(layout: Layout, p: Any, generator: Generator | None) -> Tensor:
    p = as_operand(p)
    require((p >= 0) & (p <= 1), "bernoulli: probabilities must lie in [0, 1]")
    return cast(draw("uniform", layout.dense(dtypes.float64), generator) < p, layout.dtype)


@op("numtensor", "Tensor", out=True)
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Random zeros and ones, where the probability of a one is `input`, or `p` if that is given."""
    return _trials(input._layout, require_floats(input) if p is None else p, generator)


@op("numtensor", "Tensor", out=True)
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """For each row of weights, `num_samples` indices drawn in proportion to them."""
    weights = cast(detach(require_floats(require_rank("input", input, 1, 2))), dtypes.float64)
    layout, last = weights._layout, weights._layout.ndim - 1
    if (num_samples := as_int("num_samples", num_samples)) < 1:
        raise RuntimeError(f"num_samples must be positive, not {num_samples}")
    needed, too_few = 1 if replacement else num_samples, "multinomial: too few weights are positive"
    require(needed <= layout.shape[last], too_few)
    require((weights >= 0) & (weights < math.inf), "multinomial: weights must be finite and not negative")
    require((weights > 0).sum(last) >= needed, too_few)
    if not replacement:  # the winners of a race of exponential clocks
        times = LOG(exponentials(layout, generator)) - LOG(weights)
        return contiguous_copy(narrow(apply1(ARGSORT, times, (last, False)), last, 0, num_samples))
    totals = (weights / weights.amax(last, True)).cumsum(last)
    shape = (*layout.shape[:-1], num_samples)
    targets = draw("uniform", layout.resized(shape), generator) * narrow(totals, last, layout.shape[-1] - 1, 1)
    return apply2(SEARCH, narrow(totals, last, 0, layout.shape[-1] - 1), targets, True)


@op("Tensor")
def uniform_(self: Tensor, a: float = 0.0, /, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers that are uniform in [a, to)."""
    if self._layout.dtype.is_complex:
        uniform_(as_real(self), a, to, generator=generator)
        return self
    low, high = as_scalar("from", a, self), as_scalar("to", to, self)
    dtype = require_floats(self)._layout.dtype
    most = dtypes.finfo(dtype).max
    fits = (low <= high) & (-low <= most) & (high <= most) & (high - low <= most)
    rule = f"must not be negative, and like both ends must fit {dtype.name}"
    require_that(fits, "the length of the range", high - low, rule, RuntimeError)
    values = draw("uniform", self._layout.dense(dtype.compute), generator) * (high - low) + low
    if dtype.is_half:  # so many would round up to the end that it would show if they all went to the start
        lowered = values - detach(values).abs() * (dtypes.finfo(dtype).eps / 2)
        values = cast(where(cast(values, dtype) < high, values, lowered), dtype).clamp_min(low)
    write("uniform_", self, where(values < high, values, low))  # rounding can reach the end of the range
    return self


@op("Tensor")
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from a normal distribution."""
    like = self._layout
    write("normal_", self, normal(mean, std, like.shape, generator=generator, dtype=like.dtype, device=like.device))
    return self


@op("Tensor")
def bernoulli_(self: Tensor, p: float | Tensor = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability `p`, and otherwise 0."""
    write("bernoulli_", self, _trials(self._layout, p, generator))
    return self


@op("Tensor")
def random_(
    self: Tensor, a: int | None = None, /, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with random integers in [a, to), or in [0, a), or from 0 up to the largest that the dtype holds exactly."""
    if a is None:
        dtype = self._layout.dtype
        top = dtypes.limits(dtype)[1] if dtype.is_exact else _counts_up_to(dtype)
        a, to = 0, int(top) + 1 if to is None else to
    write("random_", self, _integers(self._layout, generator, *((0, a) if to is None else (a, to))))
    return self


@op("Tensor")
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from the exponential distribution of rate `lambd`. At a finite rate they are never 0."""
    if self._layout.dtype.is_complex:
        raise RuntimeError("the distribution is real, and the tensor complex; fill its .real or .imag")
    rate = as_scalar("lambd", lambd, self)
    require_that(rate > 0, "lambd", rate, "must be positive", RuntimeError)
    values, limits = exponentials(self._layout, generator) / rate, dtypes.finfo(self._layout.dtype)
    safe_rate = 0 if self._layout.dtype.is_half else 1 / limits.eps
    if isinstance(rate, Tensor) or safe_rate < rate < math.inf:  # a higher rate could round them to 0
        values = values.clamp_min(limits.tiny * limits.eps)
    write("exponential_", self, values)
    return self
