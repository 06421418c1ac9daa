"""`numtensor.elementwise`: from a Python function of numbers to a pointwise primitive and its derivatives."""

from numtensor.userops.elementwise.decorator import elementwise

__all__ = ["elementwise"]
