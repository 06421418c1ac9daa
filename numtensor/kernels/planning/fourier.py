"""What the planners of Fourier transforms are asked for."""

from __future__ import annotations

from typing import Literal, NamedTuple

from numtensor.base.layout import Ints

# "fft" sums with exp(-2 pi i j k / n), and "ifft" with the conjugate. Both take a real or a complex source.
# "rfft" is "fft" of a real source, of which only the first n // 2 + 1 bins along the last of the dims are kept.
# "irfft" is the real part of "ifft", where a bin also stands for its mirror image, unless it is its own.
Kind = Literal["fft", "ifft", "rfft", "irfft"]


class Transform(NamedTuple):
    kind: Kind
    dims: Ints  # counted from the front
    scale: float  # of the result

    def passes(self, most_dims: int) -> list[Transform]:
        """The same transform in steps, each over at most this many dims. The last one scales."""
        groups = [self.dims[max(end - most_dims, 0) : end] for end in range(len(self.dims), 0, -most_dims)]
        real_step = Transform(self.kind, groups[0], 1.0)
        others = [Transform("ifft" if self.kind in ("ifft", "irfft") else "fft", dims, 1.0) for dims in groups[1:]]
        *first, last = [*others, real_step] if self.kind == "irfft" else [real_step, *others]
        return [*first, last._replace(scale=self.scale)]
