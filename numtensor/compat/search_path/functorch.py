"""What `import functorch` finds in a process that has inherited `sys.path` from one where numtensor stands in."""

from numtensor.compat.aliasing import take_over_import

take_over_import(__name__)
