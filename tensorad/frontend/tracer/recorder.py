"""A `Builder` that remembers its answers, so that tracing a function again analyses nothing again.

The requests of past traces form a tree. While a trace follows a known path no builder exists; at its first new request,
one is made and brought up to date.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tensorad.frontend.builder import Builder

_T = TypeVar("_T")

_BRANCHES = 32


@dataclass
class Step:
    answer: Any = None
    following: dict[Hashable, Step] = field(default_factory=dict)


class Recorder:
    def __init__(self, name: str, start: Step) -> None:
        self._name, self._step = name, start
        self._builder: Builder | None = None
        self._owed: list[Callable[[Builder], object]] = []

    def ask(self, key: Hashable, request: Callable[[Builder], _T]) -> _T:
        """`request(builder)`. With the keys before it, `key` must determine the request."""
        following = self._step.following
        step = following.get(key)
        if step is None:
            step = Step(request(self._up_to_date()))
            if len(following) >= _BRANCHES:
                following.clear()
            following[key] = step
        else:
            self._owed.append(request)
        self._step = step
        answer: _T = step.answer
        return answer

    def _up_to_date(self) -> Builder:
        if self._builder is None:
            from tensorad.frontend.builder import Builder

            self._builder = Builder(self._name)
        for request in self._owed:
            request(self._builder)
        self._owed.clear()
        return self._builder
