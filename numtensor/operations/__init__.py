"""The public functions: argument checks and composites of primitives, a file for each family."""
