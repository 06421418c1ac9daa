"""Users' own kernels as primitives: `elementwise` for scalar functions, `custom_op` for array kernels."""
