"""Lets a pointwise kernel write its result over an operand that nothing reads afterwards.

The operand's lines are in the cache by then. Those of another buffer would first have to be fetched.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from numtensor.compilation.fusion import FusionGroup, same_walk
from numtensor.compilation.program import Ref, TraceBuffer
from numtensor.compilation.tiled_run import TiledRun

MIN_BYTES = 1 << 15  # less is in the first-level cache either way, and not worth a kernel of its own


def _candidates(group: FusionGroup) -> tuple[dict[int, Ref], dict[int, Ref]]:
    """By their places among the kernel's operands, the whole buffers that it only loads, and that it only stores."""
    op = group.ops[0]
    if group.kernel is not None:
        operands, formula = group.kernel.operands, group.kernel.formula
        loaded, stored = set(formula.loads), {k for k, _ in formula.stores} - set(group.kernel.totals)
    elif op.plan is None and op.name != "cast":
        operands, loaded, stored = [op.out, *op.args], set(range(1, 1 + len(op.args))), {0}
    else:
        return {}, {}
    views = Counter(ref.buffer for ref in set(operands) if type(ref) is Ref)
    whole = {
        k: ref
        for k, ref in enumerate(operands)
        if type(ref) is Ref and ref.is_whole and views[ref.buffer] == 1 and ref.layout.nbytes >= MIN_BYTES
    }
    return {k: whole[k] for k in whole if k in loaded - stored}, {k: whole[k] for k in whole if k in stored - loaded}


def overwritten(
    kernels: Sequence[FusionGroup | TiledRun], given: Collection[TraceBuffer], results: Collection[TraceBuffer],
    ended: Mapping[FusionGroup, FusionGroup],
) -> dict[TraceBuffer, TraceBuffer]:  # fmt: skip
    """For each buffer that is overwritten, the last one that has its memory. It changes the kernels' formulas to suit.

    The `given` buffers have places already, and so have the `results`, whose memory is free until they are made.
    `ended` has the product of each kernel that is an ending.
    """
    first_use: dict[TraceBuffer, int] = {}
    last_use: dict[TraceBuffer, int] = {}
    for index, kernel in enumerate(kernels):
        for buffer in kernel.buffers():
            first_use.setdefault(buffer, index)
            last_use[buffer] = index

    heirs: dict[TraceBuffer, TraceBuffer] = {}
    for index, group in enumerate(kernels):
        if not isinstance(group, FusionGroup):
            continue
        loads, stores = _candidates(group)
        in_use = ended[group].reads if group in ended else ()  # by the blocks of the product that are yet to come
        dying = [
            k
            for k, (buffer, _, _) in loads.items()
            if last_use[buffer] == index
            and not (buffer in given or buffer in results or buffer.is_constant or buffer in in_use)
        ]
        dying.sort(key=lambda k: -first_use[loads[k].buffer])  # the newest is the likeliest to be in the cache
        for store, result in stores.items():
            if first_use[result.buffer] < index or result.buffer in given:
                continue
            load = next((k for k in dying if loads[k].buffer not in heirs and same_walk(loads[k], result)), None)
            if load is not None:
                heirs[loads[load].buffer] = result.buffer
                if group.kernel is not None:
                    group.kernel.overwrite(load, store)
    for buffer in reversed(heirs):  # an heir may itself be overwritten later
        heirs[buffer] = heirs.get(heirs[buffer], heirs[buffer])
    return heirs
