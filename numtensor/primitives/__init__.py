"""The primitives: each has its shape rule, kernel, derivatives, batch rule and properties on one class.

| files | primitives |
| --- | --- |
| `families` | base classes that derive the rules of pointwise and bilinear primitives |
| `pointwise`, `activations`, `complex` | the table of pointwise functions and their derivatives |
| `composite`, `symbolic`, `gating` | several pointwise ops as one kernel |
| `views`, `copies`, `writes`, `view_copies`, `shape`, `transfer`, `indexing` | those that only move elements |
| `retyping` | views as another dtype |
| `reductions`, `norms`, `linalg`, `random` | sums, scans, sorting, matrices and random numbers |
| `spreads`, `distances` | variances, and the distances between all pairs of points |
| `solvers`, `decompositions` | systems and determinants; the factorisations of `linalg` |
| `convolution`, `pooling`, `resampling`, `sampling`, `softmax` | the fused kernels of layers |
| `labels`, `class_losses` | those of the losses over classes |
| `normalization`, `affine_norm`, `whole_norm` | those of the norm layers |
| `attention` | attention that never holds all its weights |
| `recurrence` | all the steps of a recurrent layer |
| `fourier` | Fourier transforms |
| `markers` | nodes of the tape that never run |

A class's docstring starts with its operands, as in "(x, index)", and says what its `params` are. In the rules, `g` is
the gradient of the result, `by_x` that of the operand x, and `dx` its tangent. `wanted[k] and ...` is None for an
operand that needs no gradient. Tensor's arithmetic operators only forward to the pointwise primitives.

The functions here trust their arguments; `operations` checks them.
"""
