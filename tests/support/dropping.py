"""Python discards an exception that is raised while it frees an object, so Ctrl-C is lost in Python code there."""

import gc
import sys
import weakref


def finalisers_in_python(job):
    """The `__del__` methods and the callbacks of `weakref`'s own classes that run during `job`."""
    found = []

    def profile(frame, event, _):
        code = frame.f_code
        is_callback = code.co_filename == weakref.__file__ and code.co_name in ("__call__", "remove")
        if event == "call" and (is_callback or code.co_name == "__del__"):
            found.append(code.co_qualname)

    gc.collect()
    sys.setprofile(profile)
    try:
        job()
    finally:
        sys.setprofile(None)
    return found
