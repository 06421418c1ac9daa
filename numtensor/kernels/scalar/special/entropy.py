"""Products with a logarithm, which are 0 where their first factor is."""

from __future__ import annotations

import math
from typing import Any

from numtensor.kernels.scalar.elementary import log, log1p
from numtensor.kernels.scalar.instructions import pick
from numtensor.kernels.scalar.jitable import jitable


@jitable
def entr(x: Any) -> Any:
    zero = type(x)(0)
    return pick(x == zero, zero, pick(x < zero, type(x)(-math.inf), -x * log(x)))


@jitable
def xlog1py(x: Any, y: Any) -> Any:
    zero = type(x)(0)
    return pick((x == zero) & (y == y), zero, x * log1p(y))
