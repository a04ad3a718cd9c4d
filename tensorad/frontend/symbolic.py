"""What callers need to know of traced values without importing the tracer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorad.errors import ArgumentError


class Example(NamedTuple):
    """An argument without its contents. `value` is kept for a Python int or bool, which a trace may depend on."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    value: int | None = None


class Symbolic:
    """The base of traced values."""

    __slots__ = ()

    def example(self) -> Example:
        raise NotImplementedError


def example_of(value: Any) -> Example:
    if isinstance(value, Example):
        return value
    if isinstance(value, Symbolic):
        return value.example()
    array = value if isinstance(value, np.ndarray) else np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise ArgumentError(f"expected numbers, but got {type(value).__name__} of dtype {array.dtype}")
    return Example(array.shape, array.dtype, value if type(value) in (int, bool) else None)


class Composite:
    """One of tensorad's own callables. `parts` is all that its behaviour depends on and that a user could change."""

    def parts(self) -> tuple[Any, ...]:
        return ()

    def with_parts(self, parts: Sequence[Any]) -> Composite:
        return self
