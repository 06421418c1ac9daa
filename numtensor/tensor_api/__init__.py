"""Tensor's methods and attributes."""
