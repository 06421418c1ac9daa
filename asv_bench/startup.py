"""What a new process pays before its first gradient."""

import subprocess
import sys

FIRST_GRADIENT = """
import numtensor
x = numtensor.ones(2, 3, 4, 5, requires_grad=True)
numtensor.nn.functional.pad(x, (1, 1, 1, 1), mode="reflect").sum().backward()
"""
EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMTENSOR_CACHE_DIR"] = folder.name
"""


class Startup:
    repeat = 3

    def setup_cache(self):
        """Fills the kernel cache from another process, so that the measured one has not run the compiler."""
        subprocess.run([sys.executable, "-c", FIRST_GRADIENT], check=True)

    def timeraw_import(self):
        return "import numtensor"

    def timeraw_first_gradient(self):
        return FIRST_GRADIENT

    def timeraw_first_gradient_empty_cache(self):
        return EMPTY_CACHE + FIRST_GRADIENT

    def peakmem_first_gradient(self):
        exec(FIRST_GRADIENT, {})
