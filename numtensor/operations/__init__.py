"""The public ops: argument checks and composites of primitives, a file for each family. Each loads on first use."""
