"""What a primitive declares about itself for the masks of dropped elements. `history.masks` acts on it."""

from __future__ import annotations

from enum import IntEnum, auto


class DependenceKind(IntEnum):
    """Which elements of a result depend on which elements of the operands: the sparsity pattern of the Jacobian."""

    UNKNOWN = auto()  # any may depend on any, so a mask ends here. That is always safe, but risks a NaN.
    FORWARDING = auto()  # the rule only hands the gradient on

    ELEMENTWISE = auto()  # each on those at its own place
    PIECEWISE = auto()  # the same, in a fused composite, which knows where it ignores an operand
    SELECTION = auto()  # the same, and the rule gives exactly 0 for an operand that was not selected
    WHERE = auto()  # a selection by the first operand

    LINEAR = auto()  # the rule moves and adds elements, so running it on ones and zeros shows the pattern
    WEIGHTED = auto()  # linear, with weights that may cancel, so its `unsigned` plan shows the pattern
    REARRANGEMENT = auto()  # linear, as a view of one operand
    RESHAPE = auto()
    PAIRING = auto()  # between complex numbers and their two parts
    SUM = auto()  # linear, over the dims that the params start with
    LABELS = auto()  # linear, at the places of class labels

    REDUCTION = auto()  # on all along the dims that the params start with
    SCAN = auto()  # on those up to it along the dim in params
    RECURRENCE = auto()  # on all of its own sequence up to its step
    SOFTMAX = auto()  # on all of its row
    CLASS_LOSS = auto()  # on the classes of the samples whose labels are not ignored
    ATTENTION = auto()  # on its query, and on the keys and values of its head
    FOURIER = auto()  # on all along the dims in params. It is linear, but its rule would cancel ones.
    STANDARDIZATION = auto()  # on all of its set
    AFFINE_STANDARDIZATION = auto()  # the same, and on a weight that the sets share
    MATRIX_PRODUCT = auto()
    LINEAR_MAP = auto()  # vectors times one matrix, perhaps with a bias
    PAIRS = auto()  # on one row of each operand
    CONVOLUTION = auto()
    SAMPLING = auto()  # on the pixels at its places, and on their weights
    BILINEAR = auto()  # on the four pixels around its position, and on that position
    PER_MATRIX = auto()  # on all of its matrix in a stack
    SPECTRUM = auto()  # the same, and the rule also takes the mask, to know which vectors count
    SOLVE = auto()  # on all of the matrix, and on its own column of the right-hand sides


class LayerRole(IntEnum):
    """The part that a primitive plays in an ordinary network, where masks would cost time and never drop anything.

    In `relu(x @ w + b)` the product is a LAYER, the sum a PART, and `relu` ROUTINELY_DROPS. So `relu` starts no mask
    there, which could drop only a row that the layer had made from values that are not finite. In `relu(x.log())` the
    logarithm has no role, and `relu` does start one.
    """

    NONE = auto()
    LAYER = auto()
    PART = auto()  # it may stand between a layer and what routinely drops
    ROUTINELY_DROPS = auto()
