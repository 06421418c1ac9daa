"""From the source of a Python function to one expression. Whatever has no such meaning is refused, with its line."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import linecache
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import FunctionType
from typing import Any

import numpy as np

from numtensor.core.primitive import PRIMITIVES
from numtensor.primitives import special  # noqa: F401  (`_SAME_NAME` must find lgamma)
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.symbolic.expressions import (
    TRUE,
    Expression,
    argument,
    call,
    constant,
    number,
    power,
    truth,
    where,
)

Variables = dict[str, Expression]
Returns = list[tuple[Expression, Expression]]  # conditions and results; the first condition that holds decides


def _extreme(beats: str, first: Expression, second: Expression, *rest: Expression) -> Expression:
    """A tie goes to the first, as in Python. A NaN wins wherever it stands, as in `numtensor.maximum`."""
    return reduce(lambda a, b: where(call(beats, b, a) | call("ne", b, b), b, a), (second, *rest), first)


def _unary(op: str) -> Callable[..., Expression]:
    return lambda x: call(op, x)


def _binary(op: str) -> Callable[..., Expression]:
    return lambda a, b: call(op, a, b)


# A primitive of one operand is the function of `math` that has its name, if there is one.
_SAME_NAME = [
    name for name, each in PRIMITIVES.items() if isinstance(each, Pointwise) and each.arity == 1 and hasattr(math, name)
]
# What each function of Python is as an expression.
_FUNCTIONS: dict[Any, Callable[..., Expression]] = {
    **{getattr(math, name): _unary(name) for name in _SAME_NAME},
    **{getattr(math, name): _binary(name) for name in ("atan2", "copysign", "fmod")},
    **{getattr(operator, name): _binary(name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne")},
    operator.truediv: _binary("div"),
    operator.floordiv: _binary("floor_divide"),
    operator.mod: _binary("remainder"),
    operator.pow: power,
    operator.neg: _unary("neg"),
    operator.pos: number,
    operator.not_: lambda x: ~truth(x),
    math.log: lambda x, base=None: call("log", x) if base is None else call("log", x) / call("log", base),
    math.pow: lambda a, b: power(call("float", a), b),
    math.hypot: lambda a, b, *rest: reduce(_binary("hypot"), (b, *rest), a),
    math.fabs: lambda x: call("abs", call("float", x)),
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
    math.isnan: lambda x: call("ne", x, x),
    math.isinf: lambda x: call("eq", call("abs", x), math.inf),
    math.isfinite: lambda x: call("lt", call("abs", x), math.inf),
    abs: _unary("abs"),
    bool: truth,
    float: _unary("float"),
    int: lambda x: number(x) if x.is_bool else call("trunc", x),
    max: partial(_extreme, "gt"),
    min: partial(_extreme, "lt"),
    pow: power,
    round: _unary("round"),
}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_SYNTAX = (
    ast.Assign, ast.AugAssign, ast.AnnAssign, ast.If, ast.Return, ast.Pass, ast.Expr, ast.BinOp, ast.UnaryOp,
    ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Attribute, ast.Constant, ast.Tuple,
)  # fmt: skip
_TAKES = "arithmetic, comparisons, math functions, local variables, branches and other elementwise functions"


class Definition:
    """A function's syntax. It is read when the function is defined, since the file may change afterwards."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.code = function.__code__
        self.signature = inspect.signature(function, follow_wrapped=False)
        try:
            self.node = _syntax_tree(function)
        except (OSError, SyntaxError) as error:
            raise TypeError(
                f"elementwise: cannot read the source of {function.__name__} ({error}). "
                "Define it with `def`, in a file or a notebook."
            ) from None
        if isinstance(self.node, ast.AsyncFunctionDef) or self.node.args.vararg or self.node.args.kwarg:
            raise self.refusal(self.node, "it must be a plain function with named parameters, and no *args or **kwargs")
        body = self.node.body
        self.body = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
        for statement in self.body:
            self._check(statement)

    def _check(self, node: ast.AST) -> None:
        if isinstance(node, (ast.stmt, ast.expr)) and not isinstance(node, _SYNTAX):
            raise self.refusal(node, f"`{_brief(node)}` is not supported; it takes {_TAKES}")
        if isinstance(node, (ast.BinOp, ast.UnaryOp, ast.AugAssign, ast.Compare)):
            used = node.ops if isinstance(node, ast.Compare) else [node.op]
            if any(type(each) not in _OPERATORS for each in used):
                raise self.refusal(
                    node, f"`{_brief(node)}` is not supported; use + - * / // % **, < <= == != > >=, and, or, not"
                )
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "annotation", None):
                self._check(child)

    def refusal(self, node: Any, cause: str) -> TypeError:
        file = self.code.co_filename
        line = linecache.getline(file, node.lineno).strip()
        place = f'File "{file}", line {node.lineno}'
        return TypeError(f"elementwise function {self.function.__name__}: {cause}\n  {place}\n    {line}")

    def expression(
        self, callee: Callable[[Any], Callable[..., Expression] | None]
    ) -> tuple[Expression, list[ast.expr]]:
        """The result, and the outside names whose present values it holds. `callee` knows the user's functions."""
        variables = {name: argument(position) for position, name in enumerate(self.signature.parameters)}
        translator = _Translator(self, callee)
        returns, goes_on = translator.block(self.body, variables)
        if goes_on is not None:
            raise self.refusal(self.body[-1], "it can end without returning a number; add a `return`")
        result = reduce(lambda rest, each: where(each[0], each[1], rest), reversed(returns[:-1]), returns[-1][1])
        return result, translator.outside_names


def _syntax_tree(function: FunctionType) -> Any:
    code = function.__code__
    if code.co_name != "<lambda>":
        lines, first = inspect.getsourcelines(code)
        indented = lines[0][0].isspace()  # dedent would fail on a comment or a string that is further left
        node: Any = ast.parse("if True:\n" * indented + "".join(lines)).body[0]
        node = ast.increment_lineno(node.body[0] if indented else node, first - 1 - indented)
        if getattr(node, "name", None) != code.co_name:
            raise OSError("its file has changed")
        return node
    # A line may hold several lambdas. Ours is the innermost whose body covers all of its instructions.
    spans = [each for each in code.co_positions() if None not in each and each[2:] != (0, 0)]
    found = [
        node
        for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0])))
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
        if all((node.lineno, node.col_offset) <= (line, start) for line, _, start, _ in spans)
        if all((line, end) <= (node.end_lineno, node.end_col_offset) for _, line, _, end in spans)
    ]
    if not found or (len(found) > 1 and not spans):
        raise OSError("the lambda cannot be told from others on its line")
    return found[-1]


def _brief(node: ast.AST) -> str:
    return ast.unparse(node).splitlines()[0].rstrip(":")


def as_constant(value: Any) -> Expression | None:
    if isinstance(value, (bool, np.bool_)):
        return constant(bool(value))
    if isinstance(value, numbers.Real):
        return constant(int(value) if isinstance(value, numbers.Integral) else float(value))
    return None


def _applied(function: Any, operands: Sequence[Expression]) -> Expression:
    """Python computes what is constant, in float64. Where it raises, the kernel gives infinity or NaN."""
    result = _FUNCTIONS[function](*operands)
    if all(each.op == "constant" for each in operands):
        with contextlib.suppress(ArithmeticError, ValueError):
            return as_constant(function(*[each.value for each in operands])) or result
    return result


class _Translator:
    """Runs a function on expressions. It follows both sides of a branch, unless the condition is a constant."""

    def __init__(self, definition: Definition, callee: Callable[[Any], Callable[..., Expression] | None]) -> None:
        self.function = definition.function
        self.refusal = definition.refusal
        self.callee = callee
        self.outside_names: list[ast.expr] = []

    def block(self, statements: Sequence[ast.stmt], variables: Variables) -> tuple[Returns, Variables | None]:
        """What the statements may return, and the variables after them if they may not."""
        returns: Returns = []
        variables = dict(variables)
        for node in statements:
            if isinstance(node, ast.Return):
                if node.value is None:
                    raise self.refusal(node, "it must return a number")
                return [*returns, (TRUE, self.value(node.value, variables))], None
            if isinstance(node, ast.If):
                early, after = self.branch(node, variables)
                returns += early
                if after is None:
                    return returns, None
                variables = after
            else:
                variables.update(self.assigned(node, variables))
        return returns, variables

    def branch(self, node: ast.If, variables: Variables) -> tuple[Returns, Variables | None]:
        test = truth(self.value(node.test, variables))
        if test.op == "constant":
            return self.block(node.body if test.value else node.orelse, variables)
        (first, a), (second, b) = self.block(node.body, variables), self.block(node.orelse, variables)
        returns = [(test & when, value) for when, value in first] + [(~test & when, value) for when, value in second]
        if a is None or b is None:
            return returns, b if a is None else a
        return returns, {name: where(test, a[name], b[name]) for name in a if name in b}

    def assigned(self, node: ast.stmt, variables: Variables) -> Variables:
        match node:
            case ast.Assign(targets, value):
                return {k: v for target in targets for k, v in self.bound(target, value, variables).items()}
            case ast.AnnAssign(target=target, value=value) if value is not None:
                return self.bound(target, value, variables)
            case ast.AugAssign(target, op, value):
                return self.bound(target, ast.copy_location(ast.BinOp(target, op, value), node), variables)
            case ast.Expr(value) if not isinstance(value, ast.Constant):
                raise self.refusal(node, f"`{_brief(node)}` would have no effect in a kernel; remove it")
        return {}

    def bound(self, target: ast.expr, value: ast.expr, variables: Variables) -> Variables:
        if isinstance(target, ast.Name):
            return {target.id: self.value(value, variables)}
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            return {k: v for pair in zip(target.elts, value.elts) for k, v in self.bound(*pair, variables).items()}
        raise self.refusal(target, f"cannot assign to `{_brief(target)}`; give each local variable one number")

    def value(self, node: ast.expr, variables: Variables) -> Expression:
        match node:
            case ast.Name(name) if name in variables:
                return variables[name]
            case ast.BinOp(left, op, right):
                return _applied(_OPERATORS[type(op)], [self.value(left, variables), self.value(right, variables)])
            case ast.UnaryOp(op, operand):
                return _applied(_OPERATORS[type(op)], [self.value(operand, variables)])
            case ast.Compare(left, ops, others):
                sides = [self.value(each, variables) for each in (left, *others)]
                tests = [_applied(_OPERATORS[type(op)], pair) for op, *pair in zip(ops, sides, sides[1:])]
                return reduce(operator.and_, tests)
            case ast.BoolOp(op, values):
                result = self.value(values[0], variables)
                for each in values[1:]:
                    stops = truth(result) if isinstance(op, ast.Or) else ~truth(result)
                    if stops is not TRUE:
                        result = where(stops, result, self.value(each, variables))
                return result
            case ast.IfExp(test, body, orelse):
                condition = truth(self.value(test, variables))
                if condition.op == "constant":
                    return self.value(body if condition.value else orelse, variables)
                return where(condition, self.value(body, variables), self.value(orelse, variables))
            case ast.Call():
                return self.called(node, variables)
            case ast.Tuple():
                raise self.refusal(node, f"`{_brief(node)}` is not one number; write a function for each result")
        outside = self.outside(node, variables)
        found = as_constant(outside)
        if found is None:
            raise self.refusal(
                node, f"`{_brief(node)}` is a {type(outside).__name__}, not a number; pass a tensor as an argument"
            )
        if not isinstance(node, ast.Constant):
            self.outside_names.append(node)
        return found

    def called(self, node: ast.Call, variables: Variables) -> Expression:
        function = self.outside(node.func, variables)
        name = _brief(node.func)
        builtin = any(function is each for each in _FUNCTIONS)
        inlined = None if builtin else self.callee(function)
        if inlined is not None:
            self.outside_names.append(node.func)
        elif not builtin:
            raise self.refusal(
                node,
                f"cannot call {name}. It can call abs, min, max, round, pow, int, float, bool, other functions "
                "with @elementwise, and these of math: "
                + ", ".join(sorted(each.__name__ for each in _FUNCTIONS if each.__module__ == "math")),
            )
        if any(builtin or each.arg is None for each in node.keywords):
            raise self.refusal(node, f"give the arguments of {name} by position")
        args = [self.value(each, variables) for each in node.args]
        named = {str(each.arg): self.value(each.value, variables) for each in node.keywords}
        try:
            inspect.signature(function if inlined else _FUNCTIONS[function]).bind(*args, **named)
        except TypeError as error:
            raise self.refusal(node, f"cannot call {name} like this: {error}") from None
        try:
            return inlined(*args, **named) if inlined else _applied(function, args)
        except RecursionError:
            raise self.refusal(node, f"{name} leads back to this call, and a kernel cannot recurse") from None

    def outside(self, node: ast.expr, variables: Variables) -> Any:
        """The value of a literal, a global or a variable of a closure, or of an attribute of one."""
        code = self.function.__code__
        match node:
            case ast.Constant(value):
                return value
            case ast.Attribute(owner, name):
                with contextlib.suppress(AttributeError):
                    return getattr(self.outside(owner, variables), name)
            case ast.Name(name) if name in code.co_varnames and name not in variables:
                raise self.refusal(node, f"{name} may have no value here; assign it in every branch before")
            case ast.Name(name) if name in code.co_freevars:
                with contextlib.suppress(ValueError):
                    return (self.function.__closure__ or ())[code.co_freevars.index(name)].cell_contents
            case ast.Name(name) if name not in variables:
                with contextlib.suppress(KeyError):
                    return (vars(builtins) | self.function.__globals__)[name]
            case _:
                raise self.refusal(node, f"`{_brief(node)}` is a plain number here, with no methods; use math")
        raise self.refusal(node, f"`{_brief(node)}` is not defined")
