"""Settings of the whole process, which a command may make and a library may not."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune() -> None:
    # Imports and batches of messages would each set the collector off again and again, and find nothing.
    gc.set_threshold(200_000)
    # numpy starts a thread per core for linear algebra, of which tickgate does none.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if platform.libc_ver()[0] == "glibc":
        # Each batch's arrays would go back to the kernel, and be faulted in again page by page for the next.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
