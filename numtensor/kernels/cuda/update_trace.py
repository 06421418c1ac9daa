"""An optimiser's formula as two lists of statements: one for each parameter, and one for each of its elements.

The first holds the float64 powers and roots, which would cost a GPU more than all the rest if each thread took them.
"""

from __future__ import annotations

from functools import cache, partialmethod
from typing import Any, NamedTuple

from numtensor.kernels.scalar import update_scalars, updates

NUMBERS = "lr", "weight_decay", *(f"setting{k}" for k in range(updates.SETTING_COUNT))
ELEMENTS = "p", "g", "a", "b", "c"  # of the parameter, its gradient and its state
AS_STORED = "as_stored"  # the one function that is not in `scalar.pointwise`: it rounds to the dtype of the step


class ScalarCall(NamedTuple):
    result: str
    function: str  # in `scalar.pointwise`
    arguments: tuple[str, ...]


class Trace:
    def __init__(self) -> None:
        self.per_parameter: list[ScalarCall] = []  # in float64, from `step`, NUMBERS and each `scalar{k}`
        self.scalars: list[str] = []  # the new value of each of those 0-d tensors of state
        self.coefficients: list[str] = []  # those of their results that the elements need; the k-th is `coefficient{k}`
        self.per_element: list[ScalarCall] = []  # in the parameter's dtype
        self.results: dict[str, str] = {}  # the new value of each of ELEMENTS but the gradient

    def call(self, function: str, *arguments: Any) -> Symbol:
        is_element = any(isinstance(each, Symbol) and each.is_element for each in arguments)
        statements = self.per_element if is_element else self.per_parameter
        statements.append(ScalarCall(f"t{len(statements)}", function, tuple(map(str, arguments))))
        return Symbol(self, statements[-1].result, is_element)

    def narrow(self, value: Any) -> Symbol:
        self.coefficients.append(str(value))
        return Symbol(self, f"coefficient{len(self.coefficients) - 1}", is_element=True)


class Symbol:
    def __init__(self, trace: Trace, name: str, is_element: bool) -> None:
        self.trace, self.name, self.is_element = trace, name, is_element

    def __str__(self) -> str:
        return self.name

    def _apply(self, function: str, *others: Any) -> Symbol:
        return self.trace.call(function, self, *others)

    def _reflected(self, function: str, other: Any) -> Symbol:
        return self.trace.call(function, other, self)

    __add__ = partialmethod(_apply, "add")
    __sub__ = partialmethod(_apply, "sub")
    __mul__ = partialmethod(_apply, "mul")
    __truediv__ = partialmethod(_apply, "div")
    __pow__ = partialmethod(_apply, "pow")
    __neg__ = partialmethod(_apply, "neg")
    __radd__ = partialmethod(_reflected, "add")
    __rsub__ = partialmethod(_reflected, "sub")
    __rmul__ = partialmethod(_reflected, "mul")
    __rtruediv__ = partialmethod(_reflected, "div")
    __rpow__ = partialmethod(_reflected, "pow")


@cache
def traced(name: str, options: tuple[str, ...]) -> Trace:
    trace = Trace()
    arithmetic = updates.Arithmetic(
        narrow=trace.narrow,
        sqrt=lambda x: trace.call("sqrt", x),
        sign=lambda x: trace.call("sign", x),
        maximum=lambda a, b: trace.call("maximum", a, b),
        minimum=lambda a, b: trace.call("minimum", a, b),
        callable_from_formulas=lambda formula: formula,
    )
    p, g, *state = (Symbol(trace, each, is_element=True) for each in ELEMENTS)
    step, lr, weight_decay, *settings = (Symbol(trace, each, is_element=False) for each in ("step", *NUMBERS))
    if scalars := update_scalars.BY_FORMULA.get(name):
        old = [Symbol(trace, f"scalar{k}", is_element=False) for k in range(len(scalars.names))]
        on = update_scalars.Arithmetic(lambda x: trace.call(AS_STORED, x), arithmetic.maximum)
        new, own_settings = scalars.advance(old, step, lr, settings, on)
        trace.scalars, settings = list(map(str, new)), list(own_settings)
    new_p, new_state = updates.build(name, options, arithmetic)(p, g, state, step, lr, weight_decay, settings)
    trace.results = dict(zip("pabc", map(str, (new_p, *new_state))))
    return trace
