"""The comparisons of the kernels that search rows and follow their extremes, for both devices."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.scalar.jitable import jitable


@jitable
def is_before_insertion(element: Any, value: Any, right: bool) -> Any:
    """Whether `value` goes after this element of a sorted row, in which NaN is last. With `right` it follows ties."""
    is_smaller = (element < value) | ((value != value) & (element == element))
    is_equal = (element == value) | (value != value)
    return is_smaller | (right & is_equal)


@jitable
def takes_over(new: Any, extreme: Any, largest: bool) -> Any:
    """Whether a later element becomes the running extreme. It wins a tie, and NaN beats every number."""
    reaches = new >= extreme if largest else new <= extreme
    return reaches | (new != new)
