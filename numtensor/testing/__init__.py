"""Checks for your own tests."""

from numtensor.base.namespaces import publish
from numtensor.testing.closeness import assert_close
from numtensor.testing.op_checks import check_op

__all__ = ["assert_close", "check_op"]

publish(__name__)
