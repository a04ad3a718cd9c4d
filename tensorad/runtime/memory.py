"""Arrays for results and workspace.

Touching fresh pages costs about as much as a simple kernel's work, so large arrays are cut from blocks that are kept,
within a bound, and used again. Every array that shares a block's memory refers to the block, directly or through its
base, so a block that nothing else refers to is free.
"""

import itertools
import math
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorad.errors import AllocationError
from tensorad.runtime import host

ALIGNMENT = 64
MAX_RANK = 64
REUSED_FROM_BYTES = 128 << 10
"""Below this, malloc reuses memory by itself."""

_PAGE_BYTES = 4096
_MAX_BLOCKS = 64
_MAX_KEPT_BYTES = 512 << 20


class Request:
    """An array to allocate, and what to call it in a refusal."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], role: str) -> None:
        self.shape, self.dtype, self.role = shape, dtype, role
        self.size = math.prod(shape) * dtype.itemsize


class _Block:
    # Loads wait for earlier stores to the same offset in another page, and NumPy's large arrays all start near 0.
    _page_offsets = itertools.cycle(range(1024, 3072, 5 * ALIGNMENT))

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.memory = np.empty(capacity + _PAGE_BYTES, np.uint8)  # NumPy asks for huge pages if it is large
        self.start = (next(self._page_offsets) - self.memory.ctypes.data) % _PAGE_BYTES
        self._references_when_free = sys.getrefcount(self.memory)

    def is_free(self) -> bool:
        return sys.getrefcount(self.memory) == self._references_when_free

    def array(self, request: Request) -> NDArray[Any]:
        return np.ndarray(request.shape, request.dtype, self.memory, self.start)


class Blocks:
    """The most recently used blocks, free or not, up to `limit` bytes. Older ones live only while they are in use."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._recent: list[_Block] = []

    def empty(self, request: Request) -> NDArray[Any]:
        """An uninitialised array, aligned for any vector."""
        size = request.size
        if self._lock.locked():  # never wait: the caller may be a signal handler that interrupted the holder
            return _Block(size).array(request)
        with self._lock:
            return (self._find(size) or self._add(size)).array(request)

    def _find(self, size: int) -> _Block | None:
        for block in self._recent:
            if size <= block.capacity <= size + size // 4 and block.is_free():
                self._recent.remove(block)
                self._recent.insert(0, block)
                return block
        return None

    def _add(self, size: int) -> _Block:
        try:
            block = _Block(size)
        except MemoryError:
            self._recent.clear()
            block = _Block(size)
        if size <= self._limit:
            self._recent.insert(0, block)
            while len(self._recent) > _MAX_BLOCKS or sum(kept.capacity for kept in self._recent) > self._limit:
                self._recent.pop()
        return block


def empty(request: Request) -> NDArray[Any]:
    """An uninitialised array that shares memory with nothing that anyone holds."""
    try:
        return np.empty(request.shape, request.dtype) if request.size < REUSED_FROM_BYTES else _blocks.empty(request)
    except (MemoryError, ValueError):
        raise AllocationError(f"{request.role} needs {_spell(request.size)}, which cannot be allocated") from None


def require_room(requests: Sequence[Request]) -> None:
    """Refuse what cannot fit. An overcommitting system would grant it, and then kill the process for using it."""
    for request in requests:
        if len(request.shape) > MAX_RANK:
            raise AllocationError(f"a result would have {len(request.shape)} axes, but NumPy allows {MAX_RANK}")
    if (total := sum(request.size for request in requests)) > host.memory_bytes():
        largest = max(requests, key=lambda request: request.size)
        raise AllocationError(
            f"the call needs {_spell(total)} of memory, but there is only {_spell(host.memory_bytes())}: "
            f"{largest.role} alone takes {_spell(largest.size)}"
        )


def _spell(size: int) -> str:
    for unit, name in enumerate(("bytes", "kB", "MB", "GB", "TB", "PB", "EB")):
        if size < 1000 ** (unit + 1):
            return f"{size / 1000**unit:.3g} {name}"
    return "over 1000 EB"


def _reset() -> None:
    global _blocks
    _blocks = Blocks(min(_MAX_KEPT_BYTES, host.memory_bytes() // 8))


_blocks: Blocks
_reset()
os.register_at_fork(after_in_child=_reset)
