"""Several gradients of a fused composite in one pass, which reads their common operands once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from numtensor.base.layout import Layout
from numtensor.core.primitive import Values
from numtensor.core.tensor import Tensor, allocate
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.kernels.planning.fusion import Formula

if TYPE_CHECKING:
    from numtensor.primitives.symbolic.fused import Part


@lru_cache(maxsize=256)
def _planned(parts: Sequence[Part], kinds: Sequence[Any]) -> tuple[Run, list[int], Layout]:
    """run(*results, *the values that are read), the places of those, and the layout of each result."""
    places = sorted({place for part in parts for place in part.reads})
    out = parts[0].primitive.layout([kinds[place] for place in parts[0].reads], None)
    slots = {place: slot for slot, place in enumerate(places, len(parts))}
    varies = {slot: type(kinds[place]) is Layout and any(kinds[place].strides) for place, slot in slots.items()}
    formula = Formula(
        operands=(out.dtype.name,) * (len(parts) + len(places)),
        uniform=tuple(slot for slot in varies if not varies[slot]),
        loads=tuple(slot for slot in varies if varies[slot]),
        statements=tuple(
            (part.primitive.name, out.dtype.name, tuple(f"x{slots[place]}" for place in part.reads)) for part in parts
        ),
        stores=tuple((slot, f"t{slot}") for slot in range(len(parts))),
    )
    operands = [kinds[place] if type(kinds[place]) is Layout else out.dtype for place in places]
    cost = max(part.primitive.cost for part in parts)
    return BACKENDS[out.device].fused.fused(formula, out, [*[out] * len(parts), *operands], cost), places, out


def together(parts: Sequence[Part], values: Values) -> list[Tensor]:
    """Each part on plain CPU tensors that nothing records or observes. All read the first, which has the full shape."""
    kinds: tuple[Any, ...] = tuple([each._layout if isinstance(each, Tensor) else type(each) for each in values])
    run, places, layout = _planned(parts, kinds)
    results = [allocate(layout) for _ in parts]
    operands = [*results, *map(values.__getitem__, places)]
    run(*[each._address if isinstance(each, Tensor) else each for each in operands])
    return results
