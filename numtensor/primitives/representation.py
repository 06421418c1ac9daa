"""The pointwise primitives on the parts of a float. They continue the table in `pointwise`."""

from __future__ import annotations

import math

from numtensor.kernels.scalar import deferred
from numtensor.primitives.families.pointwise import Comparison, Pointwise, Selection, flat

SIGNBIT = Comparison("signbit", None)
EXPONENT = Pointwise("exponent", None, takes="floats")  # that of `frexp`, as a float
NEXTAFTER = Selection("nextafter", lambda f, g, a, b: f.where(f.ne(a, b), g, 0), flat, takes="floats")
LDEXP = Pointwise(
    "ldexp", lambda f, g, b: f.ldexp(g, b), lambda f, g, out: g * (out * math.log(2)), takes="floats", cost=4
)

for _each in (SIGNBIT, EXPONENT, NEXTAFTER, LDEXP):
    deferred.HOMES[_each.name] = "numtensor.kernels.scalar.representation"
