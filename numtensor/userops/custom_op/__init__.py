"""`numtensor.custom_op`: from a user's array kernel to a primitive."""

from numtensor.userops.custom_op.decorator import custom_op

__all__ = ["custom_op"]
