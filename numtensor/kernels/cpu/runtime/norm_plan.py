"""The plan of the norms' kernels: the words of `Sizes`, and then an argument's place and an offset for each operand."""

from __future__ import annotations

from typing import Any, NamedTuple


class Sizes(NamedTuple):
    """The input is (lead, outer, count, members, image), and a set spans `outer`, `members` and `image`.

    Set i has the weights of group `i % groups`, one for each member. A strip is sets that go through each pass
    together, and are few enough to stay in the cache until the next.
    """

    outer: Any
    count: Any
    groups: Any
    members: Any
    image: Any
    per_strip: Any
    strips_per_lead: Any
    strips: Any
    strips_per_block: Any
    centres: Any  # if not, the mean counts as 0
    measures: Any  # whether the moments are a result


class Operands(NamedTuple):
    """All are contiguous. One that is left out has the place -1, and its part of the work is skipped."""

    out: Any
    by_g: Any  # the second derivative's other large result
    x: Any
    g: Any
    h: Any
    moments: Any
    weight: Any
    bias: Any
    eps: Any  # a float64, as is the momentum
    momentum: Any
    running_mean: Any
    running_var: Any
    known_sums: Any  # in two rows, what `bias_sums` and `weight_sums` would be
    bias_sums: Any  # rows with a value for each channel, which add up to the bias's gradient
    weight_sums: Any
