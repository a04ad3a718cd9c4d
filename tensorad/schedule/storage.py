"""Deciding how much of each tensor has to exist at once.

A tensor that is used within one tile shrinks to that tile, and one that is used within a few steps of a recurrence
shrinks to a rolling window. That is why a pairwise sum never stores N×N.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tensorad.ir.build import all_of, at_most, ceildiv, equal, less, linear_form, select
from tensorad.ir.expr import Apply, Const, Expr, Read
from tensorad.ir.program import Tensor
from tensorad.schedule.context import Context
from tensorad.schedule.tree import Nest, Node, Steps, Tiles

MAX_WINDOW = 64
LINE = 64  # bytes

Path = tuple[Steps | Tiles, ...]


@dataclass(frozen=True)
class Buffer:
    """The memory of a tensor: `extents` by the tensor's axes, laid out in the order `axes`.

    On an axis in `spans` it holds only [start, stop) of the tensor. On one in `windows`, subscripts wrap around.
    With an `owner`, each thread that runs that loop has its own.
    """

    tensor: Tensor
    extents: tuple[Expr, ...]
    axes: tuple[int, ...]
    spans: Mapping[int, tuple[Expr, Expr]] = field(default_factory=dict)
    windows: frozenset[int] = frozenset()
    owner: Tiles | None = None

    @property
    def elements(self) -> Expr:
        return math.prod(self.extents, start=Const(1))

    def stride(self, axis: int) -> Expr:
        return math.prod((self.extents[inner] for inner in self.axes[self.axes.index(axis) + 1 :]), start=Const(1))

    def holds(self, subscripts: Sequence[Expr]) -> Expr:
        """The condition under which an access is within both the tensor and this memory."""
        spanned = (all_of(at_most(a, subscripts[n]), less(subscripts[n], b)) for n, (a, b) in self.spans.items())
        return all_of(self.tensor.contains(subscripts), *spanned)


def allocate(body: Sequence[Node], context: Context) -> dict[str, Buffer]:
    """A buffer for each input, each output, and each other tensor that the schedule still touches."""
    uses: dict[str, list[tuple[Path, Read]]] = defaultdict(list)
    _collect(body, (), uses)
    program, buffers = context.program, {}
    whole = {*program.inputs, *program.roots}
    for name, tensor in program.tensors.items():
        last = context.innermost[name]
        buffer = Buffer(tensor, tensor.shape, tuple(sorted(range(tensor.rank), key=lambda axis: axis == last)))
        if name in whole:
            buffers[name] = buffer
        elif name in uses:
            buffers[name] = _padded(_shrunk(buffer, uses[name]), context)
    return buffers


def _collect(nodes: Sequence[Node], path: Path, uses: dict[str, list[tuple[Path, Read]]]) -> None:
    for node in nodes:
        if isinstance(node, Steps | Tiles):
            _collect(node.body, (*path, node), uses)
        elif isinstance(node, Nest):
            for access in (access for task in node.tasks for access in task.accesses):
                uses[access.tensor].append((path, access))


def _shrunk(buffer: Buffer, uses: Sequence[tuple[Path, Read]]) -> Buffer:
    """Goes down the loops that enclose every use, for as long as nothing is carried from one pass to the next."""
    name = buffer.tensor.name
    for depth, (loop, *others) in enumerate(zip(*(path for path, _ in uses), strict=False)):
        if any(other is not loop for other in others):
            break
        extents = list(buffer.extents)
        if isinstance(loop, Tiles):
            if (halo := loop.aligned.get(name)) is None:
                break
            inside = (inner for path, _ in uses for inner in path[depth:] if isinstance(inner, Steps))
            if any(inner.length is not None and name in inner.axes for inner in inside):
                continue  # a checkpointed loop goes on in the next segment, so each tile must keep its state
            extents[halo.axis] = loop.length + (halo.after - halo.before)
            spans = {**buffer.spans, halo.axis: (loop.start + halo.before, loop.stop + halo.after)}
            owner = loop if loop.chunks is not None else buffer.owner
            buffer = replace(buffer, extents=tuple(extents), spans=spans, owner=owner)
            continue
        if name in loop.windows:
            along, length = loop.windows[name]
            extents[along] = length
            return replace(buffer, extents=tuple(extents), windows=buffer.windows | {along})
        if loop.windows:  # segments only interrupt the loop inside them, which may carry on its window
            continue
        if (axis := loop.axes.get(name)) is None:
            break
        spreads = [_spread(access.args[axis] - loop.time) for _, access in uses]
        values = [value for spread in spreads for value in spread]
        if not all(spreads) or max(values) - min(values) >= MAX_WINDOW:
            break
        extents[axis] = Const(1 << (max(values) - min(values)).bit_length())
        buffer = replace(buffer, extents=tuple(extents), windows=buffer.windows | {axis})
        if max(values) > min(values):
            break
    return buffer


def _spread(offset: Expr) -> tuple[int, ...]:
    """The extreme values of an offset in time; none if they are not known."""
    terms, constant = linear_form(offset)
    match list(terms.items()):
        case []:
            return (constant,)
        case [(Apply("mod", (_, Const(period))), factor)]:
            return constant, constant + factor * (period - 1)
    return ()


def _padded(buffer: Buffer, context: Context) -> Buffer:
    """Long rows start on a cache line, and not all on the same few sets of the cache."""
    if len(buffer.axes) < 2 or (last := buffer.axes[-1]) in buffer.windows:
        return buffer
    per_line, extent = LINE // context.itemsize, buffer.extents[last]
    if isinstance(extent, Const) and extent.value < per_line:
        return buffer
    lines = ceildiv(extent, per_line)
    padded = per_line * select(equal(lines % 16, 0), lines + 1, lines)
    if not isinstance(padded, Const):
        known = {value: size for size, value in context.definitions.items()}
        size = known[padded] if padded in known else context.size("row", context.estimates.extent(padded))
        context.definitions[size], padded = padded, size
    return replace(buffer, extents=tuple(padded if n == last else e for n, e in enumerate(buffer.extents)))
