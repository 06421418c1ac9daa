"""The numeric arguments of a case, and the case as a function of one of them."""

import inspect
import math
import re
from dataclasses import dataclass

import numtensor as torch
from tests.support.op_table.calculus import floats
from tests.support.op_table.rows import Case

IN_PLACE_OF_NONE = 0.4
_TAKES_A_FLOAT = re.compile(r"float|Operand|Number")


@dataclass(frozen=True)
class NumberArgument:
    """Call it with a value for the argument, to get the case's float results."""

    case: Case
    key: int | str  # its position, or its keyword
    whole: object  # what stands there: the number, or a tuple or list that holds it
    inner: int | None  # its place within that
    name: str
    value: float

    def __call__(self, value):
        args, kwargs = self.case.arguments(self.case.tensors())
        args = list(args)
        holder = args if isinstance(self.key, int) else kwargs
        if self.inner is not None:
            value = [value if place == self.inner else each for place, each in enumerate(self.whole)]
        holder[self.key] = value
        op = self.case.op
        torch.manual_seed(0)  # so that a random op is a function too
        results = op.through(op.function(), *args, **kwargs) if op.through else op.function()(*args, **kwargs)
        return floats(results)

    def __repr__(self):
        return f"{self.name}={self.value} of {self.case}"


def _is_number(value):
    return type(value) in (int, float) and math.isfinite(value)


def _given_and_default(case):
    """(key, name, value) for every argument, also those that the case leaves out."""
    args, kwargs = case.sample.args, case.sample.kwargs
    parameters = [] if case.op.through else list(inspect.signature(case.op.function()).parameters.values())
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    for place, value in enumerate(args):
        yield place, positional[place].name if place < len(positional) else f"argument {place}", value
    for name, value in kwargs.items():
        yield name, name, value
    for each in parameters:
        if each in positional[: len(args)] or each.name in kwargs:
            continue
        takes_float = each.default is None and _TAKES_A_FLOAT.search(str(each.annotation))
        value = IN_PLACE_OF_NONE if takes_float else each.default
        if each.kind is not each.POSITIONAL_ONLY:
            yield each.name, each.name, value
        elif each is positional[len(args)]:
            yield len(args), each.name, value


def number_arguments(op):
    """Each numeric argument at each value that the row or the signature gives it, in the first case that does."""
    found = {}
    for case in op.cases("float64"):
        if not all(each.is_smooth or each.dtype for each in case.operands):
            continue
        options = tuple(each for each in (*case.sample.args, *case.sample.kwargs.values()) if type(each) is str)
        for key, name, value in _given_and_default(case):
            is_sequence = type(value) in (tuple, list) and all(type(each) in (int, float, bool) for each in value)
            for inner, number in enumerate(value) if is_sequence else [(None, value)]:
                if _is_number(number):
                    argument = NumberArgument(case, key, value, inner, name, number)
                    found.setdefault((name, inner, number, options), argument)
    return list(found.values())
