"""Compiled kernels: loading hosted C, and calling it on the process's thread pool.

Hosted C defines `ta_bytes` (the size of its workspace) and `ta_run`; templates/entry.c exports them.
"""

import _ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import _cffi_backend as backend
import numpy as np
from numpy.typing import NDArray

from tensorad.runtime import cache, host, launcher, memory, toolchain
from tensorad.templating import template

# Spelling these types out spares every process a C parser.
_ffi = backend.FFI()
_BYTES = _ffi.typeof("char[]")
_POINTERS = _ffi.typeof("void *[]")
_THREADS_FUNCTION = _ffi.typeof("void *(*)(int)")
_BORROW_FUNCTION = _ffi.typeof("void (*)(uintptr_t)")
_BYTES_FUNCTION = _ffi.typeof("size_t (*)(void *, void *)")
_RUN_FUNCTION = _ffi.typeof("int (*)(void *, void *, void *, void *)")

_BYTE = np.dtype(np.uint8)

_pool: dict[str, Any] = {}
_borrowers: list[tuple[Any, Any]] = []
_loaded: "weakref.WeakValueDictionary[str, Library]" = weakref.WeakValueDictionary()


class Library:
    """One compiled kernel. Its code is unloaded with it, since a process may hold only so many mappings."""

    def __init__(self, library: bytes, threads: Any) -> None:
        handle = toolchain.open_library(library, _ctypes.dlopen)
        weakref.finalize(self, _ctypes.dlclose, handle).atexit = False  # at exit, other threads may be running it
        symbols = backend.load_library(_ffi.cast("void *", handle))  # given a handle, cffi never closes it
        self.bytes_function = symbols.load_function(_BYTES_FUNCTION, "tensorad_bytes")
        self.run_function = symbols.load_function(_RUN_FUNCTION, "tensorad_run")
        self.threads = threads

    def serial_workspace(self, sizes: Sequence[int]) -> int:
        """The bytes that it needs on one thread, which is a measure that does not vary with the thread count."""
        one_worker = np.array([1, 0, 0, 0], np.int32)  # a `ta_threads`, of which only the count is read
        pointers = (_ffi.from_buffer(_BYTES, array) for array in (np.array(sizes, np.int64), one_worker))
        return int(self.bytes_function(*pointers))


class Call:
    """A kernel at given sizes, with the results that it then has."""

    def __init__(self, library: Library, sizes: Sequence[int], results: Sequence[memory.Request]) -> None:
        self._library = library
        self._sizes = np.array(sizes, np.int64)
        self._sizes_pointer = _ffi.from_buffer(_BYTES, self._sizes)
        workspace = library.bytes_function(self._sizes_pointer, library.threads)
        self._buffers = (*results, memory.Request((workspace + memory.ALIGNMENT,), _BYTE, "the workspace"))
        memory.require_room(self._buffers)
        self.launch = launcher.Launch(
            self._buffers, _address(library.run_function), self._sizes, _address(library.threads), library
        )

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]] | None:
        """The results for C-contiguous, aligned inputs; None if one of the kernel's run-time checks failed."""
        buffers = [memory.empty(request) for request in self._buffers]
        *data, work = [_ffi.from_buffer(_BYTES, array) for array in (*inputs, *buffers)]
        aligned = work + -_address(work) % memory.ALIGNMENT
        status = self._library.run_function(
            self._sizes_pointer, _ffi.new(_POINTERS, data), aligned, self._library.threads
        )
        return None if status else buffers[:-1]


def load(generate: Callable[[], str], depends_on: object = None) -> Library:
    """The kernel whose hosted C `generate` gives.

    If `depends_on` determines that text, given tensorad's own code, then a warm start does not call `generate`.
    """
    with _support() as threads:
        identity = toolchain.require().identity
        if depends_on is None:
            library = _build(generate())
        else:
            key = cache.key("kernel", identity, cache.code_version(), depends_on)
            library = cache.remember(key, lambda: _build(generate()))
        digest = cache.digest(library)
        return _loaded.get(digest) or _loaded.setdefault(digest, Library(library, threads()))


@contextmanager
def preparing(source: str) -> Iterator[None]:
    """Compile hosted C while the block runs, so that `load` then finds it in the cache."""
    with toolchain.building(source + template("entry.c")) as finish:
        yield
        finish()


def borrow_threads(lender: int) -> None:
    """This thread's calls run on the OpenMP runtime at that address (a `lender` of pool.c), or for 0 on the pool."""
    for _, borrow in _borrowers:
        borrow(lender)


def _build(source: str) -> bytes:
    return toolchain.build(source + template("entry.c"))


@contextmanager
def _support() -> Iterator[Callable[[], Any]]:
    """Build the pool and the launcher beside the first kernel, and give the function that waits for the pool."""
    if _pool:
        yield lambda: _pool["threads"]
        return
    with toolchain.building(template("pool.c"), ["-pthread"]) as finish, launcher.loading():

        def threads() -> Any:
            symbols = toolchain.open_symbols(finish())
            create = symbols.load_function(_THREADS_FUNCTION, "tensorad_threads")
            _borrowers.append((symbols, symbols.load_function(_BORROW_FUNCTION, "tensorad_borrow")))
            # Of two first callers one wins. The other's pool is never used, so it starts no threads.
            return _pool.setdefault("threads", create(host.thread_count()))

        yield threads


def _address(pointer: Any) -> int:
    return int(_ffi.cast("uintptr_t", pointer))
