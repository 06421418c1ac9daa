"""Derivatives carry a mask of the elements that count, so that those which were dropped contribute exactly zero.

In `where(x > 0, x.sqrt(), 0)` the gradient that reaches `sqrt` is 0 at x = 0, and the slope there is infinite. Their
product is NaN, and the value alone cannot tell this 0 from the one in `x.sqrt() * x.sqrt()`, which must stay NaN. So
an op that drops elements says which: its rule gives a `Masked` gradient. Later ops pass the mask on, and it is applied
with `where` before elements mix or the gradient is handed out. That `where` is recorded like any op, so it starts the
masks of the next order. Forward mode is the mirror image, with masks of the elements that depend on the input.

A mask may always be wider than the truth, and no mask at all means every element: the price is a NaN, never a wrong
number. A gradient without a mask never enters this package.
"""
