"""The ops of `numtensor.linalg` that load on first use. `operations.solvers` has the rest.

`operations.linalg_spellings` gives some of them their older names, at the top level and as methods.
"""
