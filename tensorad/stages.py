"""Watching the compiler: what each of its stages gives, and how long it takes."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

Observer = Callable[[str, object, float], None]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
_setbacks: ContextVar[Iterator[int] | None] = ContextVar("setbacks", default=None)


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Reports the name, the result and the seconds of each stage that this thread runs inside the block.

    A stage within another is reported first, and its time counts in both.
    """
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def count_setback() -> int:
    """Notes some costly work that came to nothing, and gives how often that has happened in the outermost stage."""
    return next(_setbacks.get() or itertools.count(1))


def stage(
    name: str, function: Callable[_Arguments, _Result], /, *args: _Arguments.args, **keywords: _Arguments.kwargs
) -> _Result:
    """The function's result, which any observer sees too."""
    start = time.perf_counter()
    token = _setbacks.set(_setbacks.get() or itertools.count(1))
    try:
        result = function(*args, **keywords)
    finally:
        _setbacks.reset(token)
    if observer := _observer.get():
        observer(name, result, time.perf_counter() - start)
    return result
