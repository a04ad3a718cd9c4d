"""Locks that a forked child can use: a fork waits for them, so no child inherits one from a vanished thread."""

from __future__ import annotations

import functools
import logging  # noqa: F401  Imports take its lock, so a fork must take that after ours.
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any


def _fork_safe_lock() -> threading.RLock:
    lock = threading.RLock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


# A fork takes them from the last to the first, as their holders do.
INTERNING = _fork_safe_lock()
ISL = _fork_safe_lock()  # an isl context serves one thread at a time
_COMPILING = _fork_safe_lock()


@contextmanager
def delaying_forks() -> Iterator[None]:
    """For work that imports modules, which would stay locked and half made in a child."""
    with _COMPILING:
        yield


if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that Python 3.11 holds for all instances at once."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
