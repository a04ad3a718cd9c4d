"""Running kernels on a framework's own OpenMP threads.

Those threads spin for milliseconds after each of the framework's loops, so a second pool would wait for their cores.
"""

import ctypes
import os

from tensorad.runtime import native


class BorrowedTeam:
    """A context in which this thread's kernels use the OpenMP runtime that a loaded library links to, if it has one."""

    def __init__(self, library: str) -> None:
        self._process, self._address = os.getpid(), 0
        try:
            symbols = ctypes.CDLL(library)
            functions = symbols.GOMP_parallel, symbols.omp_get_thread_num
        except (OSError, AttributeError):
            return
        self._lender = (ctypes.c_void_p * 2)(*(ctypes.cast(function, ctypes.c_void_p) for function in functions))
        self._address = ctypes.addressof(self._lender)

    def __enter__(self) -> None:
        if os.getpid() == self._process:  # after a fork, OpenMP waits for threads that no longer exist
            native.borrow_threads(self._address)

    def __exit__(self, *_: object) -> None:
        native.borrow_threads(0)
