"""Airy's function Ai and its derivative. Far from 0 they are functions of zeta = 2 |x| ** 1.5 / 3."""

from __future__ import annotations

import math
from typing import Any

import numtensor.kernels.scalar.special.pairs as pairs
from numtensor.kernels.scalar.elementary import F64, Table, cos, sin
from numtensor.kernels.scalar.instructions import fma, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.mapping import squeezed, subroutine
from numtensor.kernels.scalar.special.pairs import Pair

# fmt: off
# A table's name ends in the order of the derivative. The function is P(x + 0.75) from -2 to 0.5.
NEAR0: Table = {
    F64: (0.5177725751515836, -0.1259905473379542, -0.19416471568184387, 0.10204424760917517, 0.0016360824519529825,
          -0.01353489506944042, 0.003360572859001121, 0.00028064889893221554, -0.0002867022270000135,
          4.3751196916890856e-05, 5.5075062340565595e-06, -2.904687295990916e-06, 3.0015598039757226e-07,
          4.926909889773797e-08, -1.7196927681396927e-08, 1.253586372716708e-09, 2.5918259998823e-10,
          -6.680639821503714e-11, 3.3878504792548497e-12, 9.442751752704486e-13, -1.6266102842334992e-13),
}
NEAR1: Table = {
    F64: (-0.1259905473379542, -0.3883294313636877, 0.30613274282752473, 0.006544329807809563, -0.0676744753471832,
          0.020163437154042174, 0.001964542292357674, -0.002293617816242106, 0.0003937607730039156,
          5.507506324402433e-05, -3.195156218075873e-05, 3.601869746279792e-06, 6.405012721179652e-07,
          -2.40754172003288e-07, 1.8800939103066828e-08, 4.144450363406467e-09, -1.1340634327497679e-09,
          6.230705427455998e-11, 1.741816174777771e-11, -3.650168973006188e-12, 7.047633951808805e-14,
          5.080939578101632e-14),
}
# Above that it is x**(order / 2 - 1 / 4) exp(-zeta) P(squeezed(zeta, 0.23, 0.5)).
DECAY0: Table = {
    F64: (0.26781400717239773, 0.01621814303383571, -0.0031197660745825254, 0.0014656195529965006,
          -0.0004704905257638283, 0.00023637596414309364, -8.576116641983705e-05, 4.560383805350528e-05,
          -1.7063896295471682e-05, 9.677105120212859e-06, -3.5439499355384636e-06, 2.192018353569984e-06,
          -7.338250186636863e-07, 5.437468582374188e-07, -2.0074359127711266e-07, 5.688129405127842e-08,
          1.602186842942653e-07, 3.090294943540325e-07, -5.216335101142504e-07, -6.869183816322017e-07,
          1.0553776075283957e-06, 1.335595994374542e-06, -1.576127247418558e-06, -1.8810003790601176e-06,
          1.715761866673033e-06, 1.947250103360984e-06, -1.321098319825163e-06, -1.4326253023729657e-06,
          6.851290238951627e-07, 7.124790388087091e-07, -2.1496754237164974e-07, -2.1503363100049425e-07,
          3.117967427931137e-08, 3.002525888183337e-08),
}
DECAY1: Table = {
    F64: (-0.303201177382254, 0.025187807705084, -0.0062184130872715735, 0.002821997103922412, -0.0010616796001347217,
          0.0005112939836533391, -0.00021284445202620521, 0.00010649756960264087, -4.5994022369672155e-05,
          2.3798561984111494e-05, -1.0356830067989508e-05, 5.562158315790677e-06, -2.374117251627967e-06,
          1.3647899081900734e-06, -6.032887201951466e-07, 2.5766407267732814e-07, 6.604673473270957e-08,
          3.6710369880081297e-07, -5.602616941965266e-07, -6.92799110178015e-07, 1.077545629177205e-06,
          1.374715794080778e-06, -1.620108717245582e-06, -1.9308844127782427e-06, 1.7616070948667657e-06,
          2.0000883977181305e-06, -1.356861161295463e-06, -1.4714085941856485e-06, 7.036328236914441e-07,
          7.318859827212314e-07, -2.20798541189004e-07, -2.2091352724455924e-07, 3.2024347221114765e-08,
          3.0854929987072495e-08),
}
# Below it is |x|**(order / 2 - 1 / 4) (C cos(zeta) + S sin(zeta)), for polynomials in squeezed(zeta, 1.88, 1).
COSINE0: Table = {
    F64: (0.39263157965391177, 0.00802860310072244, -0.0019346779412201926, 0.00022141524162136233,
          -1.1413744941936564e-05, 8.082639640271264e-06, -8.721582673010786e-07, -2.307367234300994e-07,
          -1.871682123486554e-07, -3.482236766973148e-08, 1.1341184236010696e-09, 8.100011221938502e-09,
          5.125565775403573e-09, 2.073485194265413e-09, 3.588789199420932e-10, -8.42296482767668e-11,
          -4.260750854545317e-11, -1.4499245204812413e-10, -2.053879038700633e-10, -5.059133424286578e-11,
          5.0084978236124756e-11, 2.2934040604904656e-11),
}
SINE0: Table = {
    F64: (0.4040205430099635, -0.00520182891620738, -4.100853068177127e-05, 0.0001804746758231751,
          -1.4080873654588231e-05, 2.55980049089495e-07, -2.0051499582457423e-06, -1.595748519878801e-07,
          3.131103116720395e-09, 5.5096814192195826e-08, 2.556705082100989e-08, 8.37518417202919e-09,
          5.105684951809279e-10, -1.2960975904735937e-09, -8.442240160260237e-10, -3.748917819959254e-10,
          -4.3407491914039575e-10, -2.358343023063562e-10, 1.5556831980330348e-10, 1.556048988813591e-10,
          -4.683334409300798e-12, -2.113717823403395e-11),
}
COSINE1: Table = {
    F64: (-0.3916667933853313, -0.007693341445544973, 0.0002753020194204633, 0.00015682068830545553,
          -1.1874961290478354e-05, -2.8466865818378113e-07, -2.051123505728205e-06, -1.5496445508231953e-07,
          7.003348925216571e-09, 5.834147050736806e-08, 2.623757145026575e-08, 8.46620985977622e-09,
          4.0836542708447674e-10, -1.3723522452213574e-09, -8.755621317508106e-10, -3.83386822041069e-10,
          -4.420091757264955e-10, -2.3801530405247334e-10, 1.6180422588394974e-10, 1.5950359202441896e-10,
          -5.4483087518299876e-12, -2.1872837501802718e-11),
}
SINE1: Table = {
    F64: (0.4076810525082357, -0.011063790903275163, 0.0026611897170856725, -0.00036034046571226623,
          3.475578816843601e-05, -1.2705920897763432e-05, 1.796790733241597e-06, 8.611220620584894e-08,
          2.249072920400642e-07, 2.845512253340379e-08, -5.94427136207011e-10, -8.775162950625932e-09,
          -5.235769557908849e-09, -2.113302478313486e-09, -3.486637299910982e-10, 9.444957587990991e-11,
          5.104887675844139e-11, 1.5147558242346252e-10, 2.0755659699484294e-10, 4.951738574105498e-11,
          -5.11045727213425e-11, -2.3143554944499177e-11),
}
# fmt: on
TWO_THIRDS = 2 / 3, 3.700743415417188e-17
HUGE = 1e200  # near here zeta overflows
# Below the first, a pair has too few digits for the phase. Below the second, so have four floats.
FAR, FARTHEST = -1e9, -1e31


@jitable
def _zeta(size: float, root: float) -> Pair:
    exact_root = root, fma(-root, root, size) / (root + root)
    return pairs.multiply(pairs.multiply(exact_root, (size, 0.0)), TWO_THIRDS)


@subroutine
def _sinusoids(angle: Pair) -> tuple[float, float]:
    high, low = angle
    sine, cosine = sin(high), cos(high)
    low_sine, low_cosine = (low, 1.0) if abs(low) < 1e-9 else (math.sin(low), math.cos(low))
    return sine * low_cosine + cosine * low_sine, cosine * low_cosine - sine * low_sine


@subroutine
def _turned(sine: float, cosine: float, term: float) -> tuple[float, float]:
    """The sinusoids of an angle that has grown by 2 term / 3. That is split into floats, which libm reduces exactly."""
    rest = term + term
    while abs(rest) > 1e-17:
        part = rest / 3.0
        rest = fma(-3.0, part, rest)
        part_sine, part_cosine = math.sin(part), math.cos(part)
        sine, cosine = sine * part_cosine + cosine * part_sine, cosine * part_cosine - sine * part_sine
    return sine, cosine


@subroutine
def _far_sinusoids(size: float, root: float) -> tuple[float, float]:
    """Of zeta, from 208 bits of the root. Each further float is what is left of `size`, divided by 2 root."""
    twice = root + root
    left = fma(-root, root, size)
    second = left / twice
    high, low = pairs.add((fma(-twice, second, left), 0.0), pairs.exact_product(-second, second))
    third = high / twice
    fourth = (fma(-twice, third, high) + fma(-2.0 * second, third, low)) / twice
    sine, cosine = 0.0, 1.0
    for part in (root, second, third, fourth):
        high, low = pairs.exact_product(size, part)
        sine, cosine = _turned(sine, cosine, high)
        sine, cosine = _turned(sine, cosine, low)
    return sine, cosine


def _airy(order: int) -> Any:
    near, decay = (NEAR0, NEAR1)[order][F64], (DECAY0, DECAY1)[order][F64]
    cosine_series, sine_series = (COSINE0, COSINE1)[order][F64], (SINE0, SINE1)[order][F64]

    @jitable
    def function(x: float) -> float:
        if not (x < -2.0 or x > 0.5):
            return polynomial(x + 0.75, near)
        if x > HUGE or (x == -math.inf and not order):
            return 0.0
        if x < FARTHEST:
            return math.nan
        root = math.sqrt(abs(x))
        high, low = _zeta(abs(x), root)
        size = math.sqrt(root) if order else 1.0 / math.sqrt(root)
        if x > 0.0:
            return pairs.times_exp(size * polynomial(squeezed(high, 0.23, 0.5), decay), (-high, -low))
        sine, cosine = _far_sinusoids(-x, root) if x < FAR else _sinusoids((high, low))
        u = squeezed(high, 1.88, 1.0)
        return size * (polynomial(u, cosine_series) * cosine + polynomial(u, sine_series) * sine)

    return function


airy_ai, airy_ai_slope = _airy(0), _airy(1)
