"""A trace in terms of memory. Views are gone: an operand is a place in a buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from numtensor.autograd.custom import attach
from numtensor.base.dtypes import Number, dtype
from numtensor.base.layout import Layout
from numtensor.compilation.constructs import Construct, Packed, control_flow
from numtensor.core.primitive import Plan, Primitive
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import copy_
from numtensor.history.repointing import restride_, set_data
from numtensor.kernels.backend import Run
from numtensor.primitives.copies import COPY, FULL, SNAPSHOT, drops_imaginary_part
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.random import SEEK
from numtensor.primitives.view_copies import ViewCopy
from numtensor.primitives.writes import OVERWRITE
from numtensor.transforms.steps import Step, TracedTensor


class TraceBuffer:
    """The memory of one op's result, or of a tensor from outside."""

    def __init__(self, name: str, layout: Layout, is_input: bool = False) -> None:
        self.name, self.layout, self.is_input = name, layout, is_input
        self.value: Tensor | None = None  # of a constant
        self.is_constant = False
        self.alias_group = self  # inputs with one storage have one, and may overlap
        self.is_written = False  # of an alias group: after it was made
        self.escapes = False  # the caller gets it
        self.is_saved = False  # a backward pass reads it, after the caller may have changed what escaped
        self.alignment = 1  # bytes, if a view has wider elements than the buffer itself


class Ref(NamedTuple):
    buffer: TraceBuffer
    layout: Layout
    offset: int = 0  # bytes

    @property
    def is_whole(self) -> bool:
        """Whether it names each byte of its buffer once."""
        return self.layout.is_dense and not self.offset and self.layout.nbytes == self.buffer.layout.nbytes

    def __str__(self) -> str:
        if self.layout is self.buffer.layout and not self.offset:
            return self.buffer.name
        start = f", offset={self.offset // self.layout.dtype.itemsize}" if self.offset else ""
        shape = list(self.layout.shape) if self.layout.dtype is self.buffer.layout.dtype else self.layout
        return f"view({self.buffer.name}, {shape}, strides={list(self.layout.strides)}{start})"


class Scalar(NamedTuple):
    """A number that a pointwise op takes in a given dtype."""

    value: Number
    dtype: dtype

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(eq=False)
class LoweredOp:
    """Without a `plan` it is pointwise: `name` is its scalar function, and "cast" is any copy."""

    name: str
    out: Ref
    args: list[Any]
    plan: Plan | None = None
    cost: int = 1
    vectorises: bool = True  # of a pointwise op
    draw: int | None = None  # which of the call's random draws it is
    draws_in_turn: bool = False  # it takes its numbers from the stream when it runs; see `RandomDraws`
    run: Run | None = None  # in place of the kernel of its plan
    is_safe: bool = False  # it cannot raise, although its primitive can
    is_apart: bool = False  # no other op that says so writes to the same elements
    also_writes: tuple[Ref, ...] = ()  # the further results of that kernel, which are among `args`

    @property
    def writes(self) -> list[Ref]:
        return [self.out, *self.also_writes]

    @property
    def reads(self) -> list[Ref]:
        return [arg for arg in self.args if type(arg) is Ref]

    @property
    def may_raise(self) -> bool:
        return self.draws_in_turn or (self.plan is not None and self.plan.primitive.may_raise and not self.is_safe)

    def __str__(self) -> str:
        params = [] if self.plan is None or self.plan.params is None else [repr(self.plan.params)]
        return f"{self.out} = {self.name}({', '.join([*map(str, self.args), *params])})"


class Lowering:
    """Turns steps into ops. `refs` says where each variable's value lies at that point."""

    def __init__(self, draws: list[int]) -> None:
        self.draws = {step: number for number, step in enumerate(draws)}
        self.refs: dict[TracedTensor, Ref] = {}
        self._count = 0

    def new(self, variable: TracedTensor, is_input: bool = False) -> Ref:
        buffer = TraceBuffer(variable.name, variable.layout, is_input)
        return self.refs.setdefault(variable, Ref(buffer, variable.layout))

    def lower(self, steps: list[Step]) -> list[LoweredOp]:
        ops: list[LoweredOp] = []
        for function, operands, params, out, _ in steps:
            args: list[Any] = [self.refs[each] if isinstance(each, TracedTensor) else each for each in operands]
            if isinstance(function, Primitive):
                ops += self._primitive(function, args, params, out)
            elif function is copy_:
                ops += self._write(*args[:2])
            elif function is attach:
                self.refs.update(zip(out, [args[1 + place] for place in args[0].outputs]))
            elif function is control_flow:
                ops += self._construct(args[0], args[1:], out)
            elif function is set_data:
                self.refs[operands[0]] = args[1]
            else:
                assert function is restride_, function
                self.refs[operands[0]] = args[0]._replace(layout=params)
            self._count += 1
        if any(step.op is SEEK for step in steps):
            for op in ops:
                op.draws_in_turn = op.draw is not None
        return ops

    def _construct(self, construct: Construct, args: list[Ref], outs: tuple[TracedTensor, ...]) -> list[LoweredOp]:
        """Each result is copied out of the block, and those copies go wherever they are needless."""
        packed = Packed(construct)
        plan = packed.plan((None, *[arg.layout for arg in args]))
        block = TraceBuffer(f"b{self._count}", plan.layout)
        parts = [Ref(block, out.layout, offset) for out, offset in zip(outs, packed.offsets)]
        copies = [LoweredOp("cast", self.new(out), [part]) for out, part in zip(outs, parts)]
        return [LoweredOp(packed.name, Ref(block, plan.layout), list(args), plan), *copies]

    def _primitive(self, primitive: Primitive, args: list[Any], params: Any, out: TracedTensor) -> list[LoweredOp]:
        operands = [arg.layout if type(arg) is Ref else type(arg) for arg in args]
        plan = (primitive.view if isinstance(primitive, ViewCopy) else primitive).plan((params, *operands))
        if plan.primitive.is_view:
            view = Ref(args[0].buffer, plan.layout, args[0].offset + plan.offset)
            if plan.layout.dtype.itemsize > view.buffer.layout.dtype.itemsize:
                view.buffer.alignment = max(view.buffer.alignment, plan.layout.dtype.itemsize)
            if not primitive.is_view:
                return [LoweredOp("cast", self.new(out), [view])]
            self.refs[out] = view
            return []
        if isinstance(primitive, Pointwise):
            typed = [x if type(x) is Ref else Scalar(x, to) for x, to in zip(args, primitive.arriving_dtypes(operands))]
            # A GPU gives each element a thread, so there no function slows the others down.
            vectorises = not plan.layout.is_on_cpu or primitive.vectorises(plan.layout.dtype)
            return [LoweredOp(primitive.name, self.new(out), typed, cost=primitive.cost, vectorises=vectorises)]
        takes_real_part = primitive is COPY and drops_imaginary_part(args[0].layout.dtype, plan.layout.dtype)
        if primitive in (COPY, SNAPSHOT, OVERWRITE, FULL) and not takes_real_part:
            source = Scalar(args[0], plan.layout.dtype) if primitive is FULL else args[-1]
            return [LoweredOp("cast", self.new(out), [source])]
        return [LoweredOp(primitive.name, self.new(out), args, plan, draw=self.draws.get(self._count))]

    def _write(self, target: Ref, value: Any) -> list[LoweredOp]:
        target.buffer.alias_group.is_written = True
        if type(value) is not Ref:
            return [LoweredOp("cast", target, [Scalar(value, target.layout.dtype)])]
        if value.buffer.alias_group is not target.buffer.alias_group:
            return [LoweredOp("cast", target, [value])]
        layout = value.layout.dense()
        aside = Ref(TraceBuffer(f"w{self._count}", layout), layout)
        return [LoweredOp("cast", aside, [value]), LoweredOp("cast", target, [aside])]
