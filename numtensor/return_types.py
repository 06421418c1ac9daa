"""The named tuples in which ops give several results."""

from numtensor.base.namespaces import publish
from numtensor.operations.reductions import ValuesAndIndices
from numtensor.operations.solvers import SignAndLog

__all__ = ["SignAndLog", "ValuesAndIndices"]

publish(__name__)
