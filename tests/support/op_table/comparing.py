"""Results against a reference: shape, dtype and values."""

import numpy as np

TOLERANCES = {"float32": 1e-5, "float64": 1e-11, "complex64": 1e-5, "complex128": 1e-11}


def as_list(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def as_array(value):
    return value.detach().cpu().resolve_conj().numpy() if hasattr(value, "detach") else np.asarray(value)


def assert_matches(got, want, context="", tolerance=None):
    """Each side is a tensor, an array, or a sequence of those. Integers and bools must be equal."""
    got, want = as_list(got), as_list(want)
    assert len(got) == len(want), f"{context}: {len(got)} results in place of {len(want)}"
    for place, (a, b) in enumerate(zip(map(as_array, got), map(as_array, want))):
        where = f"{context}, result {place}"
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"{where}: {a.dtype}{a.shape} in place of {b.dtype}{b.shape}"
        if a.dtype.kind in "fc":
            bound = TOLERANCES[a.dtype.name] if tolerance is None else tolerance
            agrees = np.isclose(a, b, rtol=bound, atol=bound, equal_nan=True)
        else:
            agrees = a == b
        assert agrees.all(), f"{where}: at {np.argwhere(~agrees)[:4].tolist()}, {a[~agrees][:4]} != {b[~agrees][:4]}"
