"""Watching the compiler: what each of its stages gives, and how long it takes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

Observer = Callable[[str, object, float], None]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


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


def stage(
    name: str, function: Callable[_Arguments, _Result], /, *args: _Arguments.args, **keywords: _Arguments.kwargs
) -> _Result:
    """The function's result, which any observer sees too."""
    start = time.perf_counter()
    result = function(*args, **keywords)
    if observer := _observer.get():
        observer(name, result, time.perf_counter() - start)
    return result
