"""How a function becomes a public op: its declaration, its border and its in-place form."""
