"""The one kind of element that products have besides the dtypes."""

# Two bfloat16s that follow each other along the depth, in one 32-bit word with the first in its low half.
BFLOAT16_PAIRS = "bfloat16_pairs"
