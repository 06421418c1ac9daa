"""LLVM IR for a typed function and its helpers. Values go straight into registers, so there is little to optimise."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types

from numtensor.kernels.cpu.native.frontend.contexts import TARGET
from numtensor.kernels.cpu.native.frontend.flow import Block
from numtensor.kernels.cpu.native.frontend.inference import Step, Typed, typed_helper
from numtensor.kernels.cpu.native.frontend.operations import packed


def module_of(function: Any, count: int, symbol: str) -> Any:
    """It defines `symbol` as a C function of `count` words that returns a word."""
    module = _Module(symbol)
    module.define(Typed(function, (types.int64,) * count), symbol, types.int64)
    return module


class _Module(ir.Module):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        model = TARGET.create_module(name)
        self.triple, self.data_layout = model.triple, model.data_layout
        self._helpers: dict[Typed, Any] = {}

    def define(self, typed: Typed, name: str, result: Any) -> Any:
        kinds = [TARGET.get_value_type(each) for each in typed.parameters]
        function = ir.Function(self, ir.FunctionType(TARGET.get_value_type(result), kinds), name)
        # Intrinsics put their stack memory into the first block, which therefore does nothing else.
        builder = ir.IRBuilder(function.append_basic_block())
        _Body(typed, builder, list(function.args)).emit_blocks(result)
        return function

    def call(self, builder: Any, typed: Typed, values: list[Any]) -> Any:
        if typed.is_inlined and len(typed.blocks) == 1:
            body = _Body(typed, builder, values)
            body.emit_statements(typed.blocks[0])
            return body.get(typed.blocks[0].last, typed.result)
        if typed not in self._helpers:
            name = self.get_unique_name(f"helper.{typed.function.__name__}")
            function = self._helpers[typed] = self.define(typed, name, typed.result)
            function.linkage = "linkonce_odr"  # LLVM would inline an internal function that has only one caller
            if typed.is_inlined:
                function.attributes.add("alwaysinline")
        return builder.call(self._helpers[typed], values)

    def call_python(self, builder: Any, function: Any, signature: Any, values: list[Any]) -> Any:
        typed = typed_helper(function, signature.args, True)
        return TARGET.cast(builder, self.call(builder, typed, list(values)), typed.result, signature.return_type)


class _Body:
    """The code of one function, as it is written."""

    def __init__(self, typed: Typed, builder: Any, arguments: list[Any]) -> None:
        self.typed, self.builder, self.arguments = typed, builder, arguments
        self.values: dict[int, Any] = {}

    def get(self, value: int, wanted: Any) -> Any:
        typed, builder = self.typed, self.builder
        if value not in typed.types:  # a variable that was never assigned
            return TARGET.get_constant_null(wanted)
        kind = typed.types[value]
        if value in self.values:
            found = self.values[value]
        elif isinstance(kind, types.Dummy | types.Callable):
            found = TARGET.get_constant_null(kind)
        else:
            found = TARGET.get_constant_generic(builder, kind, typed.constants[value])
        return TARGET.cast(builder, found, kind, wanted)

    def emit_statements(self, block: Block) -> None:
        typed = self.typed
        for value, *_ in block.statements:
            if value in typed.steps:
                step = typed.steps[value]
                self.values[value] = TARGET.cast(self.builder, self._run(step), step.action.result, typed.types[value])
            elif value in typed.arguments:
                place = typed.arguments[value]
                given = self.arguments[place]
                self.values[value] = packed(self.builder, typed.types[value], given) if type(place) is slice else given

    def _run(self, step: Step) -> Any:
        action, builder = step.action, self.builder
        named = step.operands[:-1] if step.is_starred else step.operands
        values = [self.get(value, wanted) for value, wanted in zip(named, action.parameters)]
        if step.is_starred:
            rest = self.get(step.operands[-1], types.Tuple(action.parameters[len(named) :]))
            values += [builder.extract_value(rest, index) for index in range(len(action.parameters) - len(named))]
        if isinstance(action, Typed):
            return builder.module.call(builder, action, values)
        result = action.emit(builder, values)
        return TARGET.get_dummy_value() if action.result == types.void else result

    def emit_blocks(self, result: Any) -> None:
        typed, builder = self.typed, self.builder
        starts = {block: builder.append_basic_block() for block in typed.blocks if block in typed.taken}
        builder.branch(starts[typed.blocks[0]])
        for block, start in starts.items():
            builder.position_at_end(start)
            for phi in block.phis.values():
                if phi.result in typed.types:
                    self.values[phi.result] = builder.phi(TARGET.get_value_type(typed.types[phi.result]))
        for block, start in starts.items():
            builder.position_at_end(start)
            self.emit_statements(block)
            self._leave(block, starts, result)

    def _leave(self, block: Block, starts: dict[Block, Any], result: Any) -> None:
        typed, builder = self.typed, self.builder
        successors = typed.taken[block]
        phis = [phi for each in successors for phi in each.phis.values() if phi.result in typed.types]
        passed = [self.get(phi.sources[block], typed.types[phi.result]) for phi in phis]
        if not successors:
            builder.ret(self.get(block.last, result))
        elif len(successors) == 1:
            builder.branch(starts[successors[0]])
        else:
            builder.cbranch(self.get(block.last, types.boolean), *(starts[each] for each in successors))
        for phi, value in zip(phis, passed):
            self.values[phi.result].add_incoming(value, builder.block)
