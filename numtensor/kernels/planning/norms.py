"""How a norm sees its input, for every back end."""

from __future__ import annotations

from typing import NamedTuple

from numtensor.base.layout import Ints


class Norm(NamedTuple):
    """The input is (samples, groups, members, image). Each member of a group is a channel, with a weight and a bias.

    A set is one group of one sample, or with `pools_samples` of all samples.

    | norm | samples | groups | members | image |
    | --- | --- | --- | --- | --- |
    | batch, instance | N | C | 1 | H * W |
    | group | N | G | C / G | H * W |
    | layer, RMS | the rows | 1 | a row's length | 1 |
    """

    samples: int
    groups: int
    members: int
    image: int
    pools_samples: bool = False
    centres: bool = True  # if not, as in RMS norm, the mean counts as 0

    def sets(self, lead: int = 1) -> Ints:
        """The (lead, outer, count, inner) of `primitives.normalization`, for `lead` inputs one after another."""
        if self.pools_samples:
            return lead, self.samples, self.groups, self.members * self.image
        return lead, 1, self.samples * self.groups, self.members * self.image
