"""Which nodes of a sequence must stay before which. Sets of nodes are integers, with a bit for each position."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorad.schedule.tree import Node, tasks_in


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Dependences:
    """A node follows the earlier writers of what it reads, and the initial writer of what it writes.

    A later writer is one of a later step in a recurrence, and writes other elements.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        writers: dict[str, int] = defaultdict(int)
        first: dict[str, int] = defaultdict(int)
        self.before = [0] * len(nodes)
        self.after = [0] * len(nodes)
        direct = []
        for position, node in enumerate(nodes):
            tasks, needed = tasks_in(node), 0
            for task in tasks:
                needed |= first[task.tensor.name]
                for read in task.statement.reads:
                    needed |= writers[read.tensor]
            for task in tasks:
                writers[task.tensor.name] |= 1 << position
                first[task.tensor.name] |= task.initial << position
            direct.append(needed)
            self.before[position] = needed | self.ancestors(needed)
        for position in reversed(range(len(nodes))):
            for earlier in members(direct[position]):
                self.after[earlier] |= 1 << position | self.after[position]

    def ancestors(self, bits: int) -> int:
        return _union(self.before, bits)

    def descendants(self, bits: int) -> int:
        return _union(self.after, bits)

    def join(self, bits: int) -> None:
        """From now on these nodes run as one."""
        before, after = self.ancestors(bits) & ~bits, self.descendants(bits) & ~bits
        for position in members(bits):
            self.before[position], self.after[position] = before, after
        for position in members(before):
            self.after[position] |= bits | after
        for position in members(after):
            self.before[position] |= bits | before

    def order(self, parts: Sequence[int]) -> list[int]:
        """Disjoint joined sets, each after those that it needs, and otherwise as early as the sequence had it."""
        result, done = [], 0
        part_of = {position: part for part in parts for position in members(part)}
        pending = sorted(parts, key=lambda part: part & -part, reverse=True)
        while pending:
            part = pending[-1]
            if waiting := self.ancestors(part) & ~done & ~part:
                pending.append(part_of[next(members(waiting))])
            elif not pending.pop() & done:
                result.append(part)
                done |= part
        return result


def _union(sets: Sequence[int], bits: int) -> int:
    result = 0
    for position in members(bits):
        result |= sets[position]
    return result
