"""Small operations on patterns, which are boolean CSR arrays with sorted, distinct entries."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from tensorad.errors import AllocationError
from tensorad.runtime import host, toolchain
from tensorad.templating import template

Array: TypeAlias = NDArray[Any]
Integers: TypeAlias = NDArray[np.int64]
Pattern: TypeAlias = Any  # scipy.sparse.csr_array, which has no type hints

_BYTES_PER_ENTRY = 128  # at the peak of planning


def entry_limit() -> int:
    """The most entries that a pattern, or the dependences behind it, can have on this machine."""
    return host.memory_bytes() // _BYTES_PER_ENTRY


def require_room(entries: float) -> None:
    if entries > entry_limit():
        raise AllocationError(
            f"the sparsity pattern is too large: it needs about {entries:.2g} entries or more, and this machine's "
            f"memory can hold {entry_limit():.2g}; ta.jvp, ta.vjp and ta.hvp multiply by the matrix without forming it"
        )


def from_parts(indices: Array, indptr: Array, shape: tuple[int, int]) -> Pattern:
    """The pattern with these CSR arrays, narrowed to 32 bits where they fit."""
    narrow = np.int32 if max(*shape, len(indices)) < 2**31 else np.int64
    parts = np.ones(len(indices), bool), indices.astype(narrow, copy=False), indptr.astype(narrow, copy=False)
    return scipy.sparse.csr_array(parts, shape)


def from_pairs(rows: Array, columns: Array, shape: tuple[int, int]) -> Pattern:
    pattern = scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
    return from_parts(pattern.indices, pattern.indptr, shape)


def offsets(lengths: Array | list[int]) -> Integers:
    """Where each of these consecutive stretches starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def joined(parts: Iterable[Integers]) -> Integers:
    return np.concatenate([np.zeros(0, np.int64), *parts])


def entry_rows(pattern: Pattern) -> Integers:
    """The row of each entry."""
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def keep_rows(pattern: Pattern, kept: Array) -> Pattern:
    """With the rows that the mask leaves out emptied."""
    lengths = np.diff(pattern.indptr)
    return from_parts(pattern.indices[np.repeat(kept, lengths)], offsets(lengths * kept), pattern.shape)


def longest_row(pattern: Pattern) -> int:
    return int(np.diff(pattern.indptr).max(initial=0))


def load_c(declarations: str, *templates: str) -> tuple[Any, Any]:
    """TA_LINKAGE marks the functions that are static where the same text goes into a user's C file."""
    return toolchain.load("\n".join(["#define TA_LINKAGE", *map(template, templates)]), declarations)


def call_c(library: tuple[Any, Any], name: str, *args: int | Array | None) -> None:
    """Calls a function that takes integers and arrays of int64, and returns whether it ran out of memory."""
    ffi, functions = library

    def passed(arg: int | Array | None) -> Any:
        if isinstance(arg, np.ndarray):
            return ffi.from_buffer(np.ascontiguousarray(arg, np.int64))
        return ffi.NULL if arg is None else arg

    if getattr(functions, name)(*map(passed, args)):
        raise AllocationError("there is not enough memory to analyse the sparsity pattern")
