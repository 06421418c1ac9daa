"""Forward mode beyond the first order: Taylor series, and the sum of second derivatives that is the Laplacian.

No primitive has a rule for these. `families` sorts each op by what it already declares, and `series` gets all orders
from its first-order rule.
"""
