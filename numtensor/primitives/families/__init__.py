"""Base classes that derive a primitive's rules from a shorter statement.

The linear family, `LinearPrimitive`, is in `core.primitive`, since the dispatcher's `View` belongs to it.
"""
