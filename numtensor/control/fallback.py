"""When a body cannot be traced, its branch or loop runs in Python. This tells `compile` why, so that it warns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from numtensor.autograd.anomaly import users_line
from numtensor.control.trees import MismatchError
from numtensor.core.state import is_staging, state, switched
from numtensor.errors import BatchedValueError

if TYPE_CHECKING:
    from numtensor.compilation.reads.watching import Watcher

T = TypeVar("T")


class Unstageable(BaseException):
    """A body cannot be traced, for this reason. The user's own `except Exception` lets it pass."""


def watcher_of_trace() -> Watcher | None:
    """The one that follows the Python code of the running `compile`, if there is one."""
    return next((each.watcher for each in state.observers if hasattr(each, "watcher")), None)


def tentatively(function: Callable[[], T]) -> T:
    """Runs code that is being traced. Any error in it ends the attempt, and then Python shows whether it was real."""
    watcher = watcher_of_trace()
    try:
        result = function() if watcher is None else watcher.tentatively(function)
    except MismatchError:
        raise
    except BatchedValueError:
        raise Unstageable("Python reads the value of a tensor in it (an `if`, item() or a mask)") from None
    except Exception as error:
        raise Unstageable(f"tracing it raised {error!r}") from error
    if watcher is not None and watcher.reason is not None:
        raise Unstageable(watcher.reason)
    return result


def staged_or_in_python(op: str, staged: Callable[[], T], in_python: Callable[[], T]) -> T:
    """`staged()`, which changes nothing if it raises Unstageable; or else `in_python()`."""
    watcher = watcher_of_trace()
    if watcher is None or watcher.reason is None:
        try:
            return staged()
        except Unstageable as failure:
            if is_staging():  # then the body around it cannot be traced either
                raise
            if watcher is not None:
                watcher.give_up(f"the body of a {op} cannot be traced: {failure}, at{users_line()}")
    # The call will not be replayed, so nothing is gained by recording each step.
    with switched(observers=tuple(each for each in state.observers if not hasattr(each, "watcher"))):
        return in_python()
