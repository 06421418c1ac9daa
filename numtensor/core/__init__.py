"""Tensor, Primitive, the tape and the dispatcher."""
