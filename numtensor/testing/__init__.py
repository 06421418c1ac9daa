"""Checks for your own tests."""

from numtensor.testing.battery import check_op
from numtensor.testing.closeness import assert_close

__all__ = ["assert_close", "check_op"]
