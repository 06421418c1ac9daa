"""The three paths of an in-place write, and its checks. `history.mutation` chooses among them."""
