"""Elementary functions of one float32 or float64."""

from __future__ import annotations

import math

import numpy as np

from numtensor.kernels.jitable import jitable

exp = jitable(lambda x: math.exp(x))
exp2 = jitable(lambda x: math.pow(type(x)(2), x))
expm1 = jitable(lambda x: math.expm1(x))
log = jitable(lambda x: math.log(x))
log2 = jitable(lambda x: math.log2(x))
log10 = jitable(lambda x: math.log10(x))
log1p = jitable(lambda x: math.log1p(x))
sin = jitable(lambda x: math.sin(x))
cos = jitable(lambda x: math.cos(x))
tanh = jitable(lambda x: math.tanh(x))
sigmoid = jitable(lambda x: type(x)(1) / (type(x)(1) + math.exp(-x)))
erf = jitable(lambda x: math.erf(x))
hypot = jitable(lambda a, b: math.hypot(a, b))
fmod = jitable(lambda a, b: np.fmod(a, b))
floor = jitable(lambda x: np.floor(x))
ceil = jitable(lambda x: np.ceil(x))
trunc = jitable(lambda x: np.trunc(x))
rint = jitable(lambda x: np.rint(x))
