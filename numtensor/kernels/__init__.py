"""Buffers in, buffers out. Nothing here knows a Tensor."""
