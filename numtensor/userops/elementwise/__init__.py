"""`numtensor.elementwise`: from a Python function of numbers to a pointwise primitive and its derivatives."""
