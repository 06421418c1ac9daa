"""What type checkers see of a public function: its own signature, and the keywords that its wrapper takes."""

from __future__ import annotations

from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Result = TypeVar("Result", covariant=True)
Out = TypeVar("Out", contravariant=True)  # the type of `out=`, or Never


class Op(Protocol[P, Result, Out]):
    """A signature cannot be extended by keywords, so in a call with one of these the other arguments go unchecked."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...
    @overload
    def __call__(self, *args: Any, out: Out, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, axis: Any, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, keepdims: bool, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, layout: Any, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, memory_format: Any, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, pin_memory: bool, **kwargs: Any) -> Result: ...

    @overload
    def __get__(self, instance: None, owner: Any = None, /) -> Self: ...
    @overload
    def __get__(self: Op[Concatenate[Any, Q], R, Any], instance: Any, owner: Any = None, /) -> Op[Q, R, Out]: ...
