"""For a statement whose operands have known types: the type of its value, and the code that makes it."""

from __future__ import annotations

import importlib
import inspect
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils, errors

from numtensor.kernels.cpu.native.frontend.contexts import TARGET, TYPING

Types = tuple[Any, ...]
I32, I64 = ir.IntType(32), ir.IntType(64)
RANGE = types.range_state64_type  # start, stop and step
COUNTER = types.CPointer(RANGE)  # a range's iterator: the next value, the number left and the step


class Operation(NamedTuple):
    result: Any
    parameters: Types  # the operands are converted to these
    emit: Callable[[Any, list[Any]], Any]  # from a builder and the operands' LLVM values


class Helper(NamedTuple):
    """A call of a Python function, which is compiled for these types."""

    function: Any
    arguments: Types
    is_inlined: bool


def type_of(constant: Any) -> Any:
    if callable(constant):
        return _type_of_callable(constant)
    if isinstance(constant, tuple) and not hasattr(constant, "_fields"):
        return types.Tuple([type_of(each) for each in constant])
    found = types.maybe_literal(constant) or TYPING.resolve_value_type(constant)
    if isinstance(found, types.Array):
        importlib.import_module("numba.np.arrayobj")  # it is large, and few kernels have a table
        TARGET.refresh()
        return found.copy(readonly=True)
    return found


@cache
def _type_of_callable(function: Any) -> Any:
    TYPING.refresh()  # it may have been declared a moment ago
    return TYPING.resolve_value_type(function)


def without_literals(given: Types) -> Types:
    return tuple(map(types.unliteral, given))


def packed(builder: Any, kind: Any, values: list[Any]) -> Any:
    whole = TARGET.get_value_type(kind)(ir.Undefined)
    for index, value in enumerate(values):
        whole = builder.insert_value(whole, value, index)
    return whole


def make_tuple(items: Types) -> Operation:
    kind = types.Tuple(items)
    return Operation(kind, items, lambda builder, values: packed(builder, kind, values))


def item(whole: Any, index: int) -> Operation:
    items = (whole.first_type, whole.second_type) if isinstance(whole, types.Pair) else whole.types
    place = range(len(items))[index]
    return Operation(items[place], (whole,), lambda builder, values: builder.extract_value(values[0], place))


def unpack(whole: Any, count: int) -> Operation:
    if len(whole.types) != count:
        raise TypeError(f"cannot unpack {whole} into {count} variables")
    return Operation(whole, (whole,), lambda builder, values: values[0])


@cache
def attribute(owner: Any, name: str) -> Operation:
    result, get = TYPING.resolve_getattr(owner, name), TARGET.get_getattr(owner, name)
    if result is None or isinstance(result, types.BoundFunction):
        raise NotImplementedError(f"the front end does not know {owner}.{name}")
    return Operation(result, (owner,), lambda builder, values: get(TARGET, builder, owner, values[0], name))


def _make_range(builder: Any, values: list[Any]) -> Any:
    bounds = values if len(values) > 1 else [I64(0), *values]
    return packed(builder, RANGE, [*bounds, I64(1)][:3])


def _words_of(builder: Any, counter: Any) -> list[Any]:
    return [builder.gep(counter, [I32(0), I32(index)], inbounds=True) for index in range(3)]


def _start_counting(builder: Any, values: list[Any]) -> Any:
    """The number of turns may be negative. A step of 0 gives none, where Python would raise."""
    start, stop, step = (builder.extract_value(values[0], index) for index in range(3))
    stands_still = builder.icmp_signed("==", step, I64(0))
    towards_zero = builder.select(builder.icmp_signed("<", step, I64(0)), I64(1), I64(-1))
    span = builder.add(builder.sub(stop, start), builder.add(step, towards_zero))
    turns = builder.select(stands_still, I64(0), builder.sdiv(span, builder.select(stands_still, I64(1), step)))
    with builder.goto_entry_block():
        counter = builder.alloca(values[0].type)
    builder.store(builder.insert_value(values[0], turns, 1), counter)
    return counter


_NEXT = types.Tuple((types.int64, types.boolean))  # the value, and whether there is one


def _count(builder: Any, values: list[Any]) -> Any:
    places = _words_of(builder, values[0])
    value, left, step = map(builder.load, places)
    builder.store(builder.add(value, step), places[0])
    builder.store(builder.sub(left, I64(1), flags=["nsw"]), places[1])
    return packed(builder, _NEXT, [value, builder.icmp_signed(">", left, I64(0))])


# Numba's own iterator takes several times the instructions, and loops are most of what kernels consist of.
_RANGE_STEPS = {
    ("getiter", RANGE): Operation(COUNTER, (RANGE,), _start_counting),
    ("iternext", COUNTER): Operation(_NEXT, (COUNTER,), _count),
}


@cache
def loop_step(name: str, operand: Any) -> Operation:
    """`name` is "getiter" or "iternext"."""
    if (name, operand) in _RANGE_STEPS:
        return _RANGE_STEPS[name, operand]
    signature = TYPING.resolve_function_type(name, without_literals((operand,)), {})
    return Operation(signature.return_type, signature.args, TARGET.get_function(name, signature))


@cache
def call(callee: Any, arguments: Types) -> Operation | Helper:
    if isinstance(callee, types.Dispatcher):
        return _helper(callee.dispatcher.py_func, arguments, callee.dispatcher.targetoptions)
    if isinstance(callee, types.ExternalFunction):
        return _external(callee.symbol, callee.sig)
    if not isinstance(callee, types.Function):  # such as a type of number
        signature = TYPING.resolve_function_type(callee, without_literals(arguments), {})
        return Operation(signature.return_type, signature.args, TARGET.get_function(callee, signature))
    if callee.typing_key is operator.getitem and _is_known_item(*arguments):
        return item(arguments[0], arguments[1].literal_value)._replace(parameters=arguments)
    for template in callee.templates:
        if getattr(template, "metadata", {}).get("target", "generic") in ("generic", "cpu"):
            attempts = [without_literals(arguments), arguments]
            for attempt in dict.fromkeys(reversed(attempts) if template.prefer_literal else attempts):
                try:
                    if found := _by_template(template, attempt):
                        return found
                except errors.NumbaError:
                    continue
    raise TypeError(f"{callee} does not take {arguments}")


def _is_known_item(whole: Any, index: Any) -> bool:
    return isinstance(whole, types.BaseTuple) and isinstance(index, types.IntegerLiteral)


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _helper(function: Any, arguments: Types, options: dict[str, Any]) -> Helper:
    if options.get("fastmath"):
        raise NotImplementedError("the front end has no fast math")
    return Helper(function, arguments, bool(options.get("forceinline")))


def _external(symbol: str, signature: Any) -> Operation:
    result = signature.return_type
    returned = ir.VoidType() if result == types.void else TARGET.get_value_type(result)
    kind = ir.FunctionType(returned, [TARGET.get_value_type(each) for each in signature.args])

    def emit(builder: Any, values: list[Any]) -> Any:
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), values)

    return Operation(result, signature.args, emit)


def _intrinsic(signature: Any, generate: Any) -> Operation:
    def emit(builder: Any, values: list[Any]) -> Any:
        return generate(TARGET, builder, signature, values)

    return Operation(signature.return_type, signature.args, emit)


def _by_template(template: Any, arguments: Types) -> Operation | Helper | None:
    """Numba would load all its registries to apply the template of an `overload` or an `intrinsic`."""
    if hasattr(template, "_overload_func"):
        choose = template._overload_func
        body = choose(*arguments) if _takes(choose, len(arguments)) else None
        return body and _helper(body, arguments, template._jit_options)
    if hasattr(template, "_definition_func"):
        declared = template._definition_func(TYPING, *arguments)
        return declared and _intrinsic(*declared)
    rule = template(TYPING)
    signature = rule.apply(arguments, {})
    if signature is None:
        return None
    if signature.return_type == RANGE:
        return Operation(RANGE, signature.args, _make_range)
    return Operation(
        signature.return_type, signature.args, TARGET.get_function(rule.get_impl_key(signature), signature)
    )
