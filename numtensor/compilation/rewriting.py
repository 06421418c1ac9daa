"""What the passes share that rewrite a list of simplified ops: who reads what, and a way to write new ops."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from numtensor.base.layout import Layout
from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.core.primitive import Primitive


class Uses:
    """Where in a list of ops each buffer is read and written. The `needed` ones are also read afterwards."""

    def __init__(self, ops: list[LoweredOp], needed: Collection[TraceBuffer]) -> None:
        self.ops, self.needed = ops, needed
        self.places = {op: place for place, op in enumerate(ops)}
        self.readers: dict[TraceBuffer, list[LoweredOp]] = defaultdict(list)
        self._writes: dict[TraceBuffer, list[int]] = defaultdict(list)  # by alias group
        for place, op in enumerate(ops):
            for buffer in dict.fromkeys(ref.buffer for ref in op.reads):
                self.readers[buffer].append(op)
            for ref in op.writes:
                self._writes[ref.buffer.alias_group].append(place)

    def maker(self, ref: Ref) -> LoweredOp | None:
        """The op that makes a buffer which no other op writes to."""
        places = self._writes[ref.buffer.alias_group]
        return self.ops[places[0]] if len(places) == 1 and not ref.buffer.alias_group.is_written else None

    def last_writer(self, ref: Ref, reader: LoweredOp) -> LoweredOp | None:
        places = self._writes[ref.buffer.alias_group]
        count = bisect.bisect_left(places, self.places[reader])
        return self.ops[places[count - 1]] if count else None

    def stay_the_same(self, refs: Collection[Any], first: LoweredOp, second: LoweredOp) -> bool:
        """Whether both ops would read the same values there."""
        return all(self.last_writer(x, first) is self.last_writer(x, second) for x in refs if type(x) is Ref)

    def is_only_for(self, ref: Ref, reader: LoweredOp) -> bool:
        return self.readers[ref.buffer] == [reader] and ref.buffer not in self.needed


def is_a(op: LoweredOp | None, primitive: Primitive) -> bool:
    return op is not None and op.plan is not None and op.plan.primitive is primitive and op.run is None


def planned_op(primitive: Primitive, out: Ref, args: list[Any], params: Any) -> LoweredOp:
    plan = primitive.plan((params, *[arg.layout if type(arg) is Ref else type(arg) for arg in args]))
    return LoweredOp(primitive.name, out._replace(layout=plan.layout), args, plan)


class NewOps:
    """Collects ops, and names the buffers that it makes for their results."""

    def __init__(self, prefix: str) -> None:
        self.ops: list[LoweredOp] = []
        self._names = (f"{prefix}{number}" for number in itertools.count())

    def fresh(self, layout: Layout) -> Ref:
        return Ref(TraceBuffer(next(self._names), layout), layout)

    def pointwise(self, name: str, out: Ref | Layout, *args: Ref | float) -> Ref:
        out = out if isinstance(out, Ref) else self.fresh(out)
        typed = [arg if isinstance(arg, Ref) else Scalar(arg, out.layout.dtype) for arg in args]
        self.ops.append(LoweredOp(name, out, typed))
        return out

    def primitive(self, primitive: Primitive, args: list[Ref], params: Any) -> Ref:
        plan = primitive.plan((params, *[arg.layout for arg in args]))
        self.ops.append(LoweredOp(primitive.name, self.fresh(plan.layout), list(args), plan))
        return self.ops[-1].out
