"""For tests that the bits of a result do not depend on the number of threads."""

import numtensor as torch


def on_one_and_three_threads(function):
    """Its two results."""
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(function())
    finally:
        torch.set_num_threads(before)
    return found
