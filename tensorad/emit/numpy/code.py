"""Python text: array-valued expressions that know their axes, and lines that share temporaries."""

from __future__ import annotations

import enum
import heapq
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tensorad.emit.numpy.names import TEMPORARY
from tensorad.ir.expr import Index

INDENT = "    "
Axes = tuple[Index, ...]


class Level(enum.IntEnum):
    """How tightly an expression binds."""

    CONDITIONAL = enum.auto()
    OR = enum.auto()
    AND = enum.auto()
    NOT = enum.auto()
    COMPARISON = enum.auto()
    BIT_OR = enum.auto()
    BIT_AND = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    UNARY = enum.auto()
    POWER = enum.auto()
    ATOM = enum.auto()


@dataclass(frozen=True)
class View:
    """`array[parts]`, with only integers and slices. A part says whether it keeps its axis."""

    array: str
    parts: tuple[tuple[str, bool], ...]

    def __str__(self) -> str:
        texts = [text for text, _ in self.parts]
        while texts and texts[-1] == ":":
            texts.pop()
        return f"{self.array}[{', '.join(texts)}]" if texts else self.array


@dataclass(frozen=True)
class Value:
    """An expression whose result has one whole axis for each of `axes`. If it is `fresh`, nothing else refers to it."""

    code: str
    axes: Axes = ()
    level: Level = Level.ATOM
    fresh: bool = True
    view: View | None = None
    opposite: Value | None = None  # what it is the negative of

    def at(self, level: int) -> str:
        """The code, in brackets if it binds more loosely than this."""
        return self.code if self.level >= level else f"({self.code})"

    def then(self, suffix: str, axes: Axes) -> Value:
        """Followed by an attribute or a subscript."""
        return Value(self.at(Level.ATOM) + suffix, axes, fresh=self.fresh)

    def transposed(self, axes: Axes) -> Value:
        if axes == self.axes:
            return self
        order = ", ".join(str(self.axes.index(axis)) for axis in axes)
        return self.then(".T" if axes == self.axes[::-1] else f".transpose({order})", axes)

    def aligned(self, axes: Axes) -> Value:
        """Ready to broadcast against arrays with these axes, among which are all of its own."""
        value = self.transposed(tuple(axis for axis in axes if axis in self.axes))
        wanted = list(itertools.dropwhile(lambda axis: axis not in self.axes, axes))
        if len(wanted) == len(self.axes):
            return value
        view = value.view or View(value.at(Level.ATOM), ((":", True),) * len(self.axes))
        parts, remaining = [], list(view.parts)
        for axis in wanted:
            while remaining and not remaining[0][1]:
                parts.append(remaining.pop(0))
            parts.append(remaining.pop(0) if axis in self.axes else ("None", True))
        return Value(str(replace(view, parts=(*parts, *remaining))), axes, fresh=self.fresh)


def listed(items: Iterable[object]) -> str:
    """As a tuple."""
    texts = list(map(str, items))
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


_PLACEHOLDER = re.compile("\0(\\d+)\0")


class Lines:
    """Indented lines. Temporaries are numbered at the end, so that a dead one's name, and memory, are used again."""

    def __init__(self) -> None:
        self._lines: list[tuple[int, str]] = []
        self._temporaries = itertools.count()
        self._depth = 0

    def add(self, text: str) -> None:
        self._lines.append((self._depth, text))

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def named(self, value: Value) -> Value:
        placeholder = f"\0{next(self._temporaries)}\0"
        self.add(f"{placeholder} = {value.code}")
        return Value(placeholder, value.axes, fresh=False)

    def __len__(self) -> int:
        return len(self._lines)

    def indent(self, start: int, header: str) -> None:
        """Puts the lines from `start` on under a header."""
        inner = [(depth + 1, text) for depth, text in self._lines[start:]]
        self._lines[start:] = [(self._depth, f"{header}:"), *inner]

    def text(self) -> list[str]:
        mentions = [list(map(int, _PLACEHOLDER.findall(text))) for _, text in self._lines]
        last = {temporary: line for line, found in enumerate(mentions) for temporary in found}
        numbers: dict[int, int] = {}
        homes: dict[int, int] = {}
        free: list[int] = []
        unused = itertools.count()
        result = []
        for line, ((depth, text), found) in enumerate(zip(self._lines, mentions, strict=True)):
            for temporary in sorted(set(found)):
                if temporary not in numbers:
                    numbers[temporary], homes[temporary] = heapq.heappop(free) if free else next(unused), depth
                elif last[temporary] == line and homes[temporary] == depth:  # a deeper use may be in a loop
                    heapq.heappush(free, numbers[temporary])
            result.append(INDENT * depth + _PLACEHOLDER.sub(lambda at: f"{TEMPORARY}{numbers[int(at[1])]}", text))
        return result


def indented(lines: Sequence[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines]
