"""Recurrent layers: `cells` has the arithmetic of one step, and `sequences` the primitives for all steps at once."""
