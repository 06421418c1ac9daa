"""`numtensor.custom_op`: from a user's array kernel to a primitive."""
