"""The special functions on scalars. Kernels load these modules through `scalar.deferred`.

Those that are made with `per_type` compute in the type of their argument, and have no branch in the usual case, so that
loops of them vectorise. The others take and give float64s, and their primitives convert.

Every table comes from a recipe in `tools/fit_polynomials`, and starts with the constant term.
"""
