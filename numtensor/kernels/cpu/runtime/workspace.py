"""Each thread's workspace: memory for the buffers of a kernel that are too large for a small stack.

The system keeps its address under a thread-local key, and frees it when the thread ends. A kernel finds the
key in its plan. The kernels that it calls by address must leave the workspace alone.
"""

from __future__ import annotations

from numtensor.base import system

KEY = system.new_thread_local_key()
