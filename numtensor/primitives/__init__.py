"""The primitives, a file for each family. The functions here trust their arguments; `ops` checks them.

Rules use Tensor's arithmetic operators for legibility. Those only forward to the pointwise primitives.
"""
