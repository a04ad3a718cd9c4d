"""The frame of a kernel: the C struct through which its functions find sizes and tensors, and how it is filled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tensorad.emit.c.expressions import ATOM
from tensorad.emit.c.names import Names
from tensorad.emit.c.nests import NestWriter
from tensorad.ir.expr import Const, Expr, Index, Kind, Size, sizes
from tensorad.ir.order import components
from tensorad.schedule.scheduler import Schedule
from tensorad.schedule.storage import Buffer
from tensorad.schedule.tree import Nest, Steps, Tiles, walk

ELEMENT_TYPES = {Kind.BOOL: "uint8_t", Kind.INT: "int64_t", Kind.REAL: "ta_real"}
MAX_LINES = 64  # of set-up or of calls in one function; a C compiler is slow on much longer ones
COPY_PADDING = 128  # elements; at least what `ta_spaced` in the prelude adds


class Frame:
    def __init__(self, schedule: Schedule, single: bool) -> None:
        self.buffers, self.single = schedule.buffers, single
        self.program = program = schedule.context.program
        self.names = Names()
        nodes, definitions = list(walk(schedule.body)), schedule.context.definitions
        # The user's names are given out first, so that they are the ones that stay as they are.
        self.arguments = [self._pointer(name) for name in (*program.inputs, *program.outputs)]
        self.sizes = [self.names.of(Size(size.name)) for size in program.sizes]
        indices = (index for node in nodes if isinstance(node, Nest) for index in node.indices)
        self.givens = [index for node in nodes if isinstance(node, Steps | Tiles) for index in _variables(node)]
        for thing in (*indices, *self.buffers, *self.givens):
            self.names.of(thing)
        self.derived = {size: definitions[size] for (size,) in components(definitions, lambda s: sizes(definitions[s]))}
        self.integers = [*self.sizes, *map(self.names.of, self.derived)]
        self.temporaries = [name for name in self.buffers if name not in (*program.inputs, *program.outputs)]
        self.pointers = [*self.arguments, *map(self._pointer, self.temporaries)]
        self.parallel = [node for node in nodes if isinstance(node, Tiles) and node.chunks is not None]
        self.copies: dict[tuple[Tiles, str], str] = {}
        self._spacing: dict[Tiles, str] = {}
        self._owned: dict[Tiles | None, list[Buffer]] = defaultdict(list)
        for name in self.temporaries:
            self._owned[self.buffers[name].owner].append(self.buffers[name])
        self._fields = self.names.scope()
        for field in (*(Size(size.name) for size in program.sizes), *self.derived, *self.buffers):
            self._fields.alias(field, f"f->{self.names.of(field)}")
        self.measure = self._measure()

    def _pointer(self, name: str) -> tuple[str, str]:
        constant = "const " * (name in self.program.inputs)
        return f"{constant}{ELEMENT_TYPES[self.buffers[name].tensor.kind]} *", self.names.of(name)

    def view(self, handed: Iterable[Index] = ()) -> Names:
        """The names in a function that has the frame as `f`; `handed` are loop variables that it gets through it."""
        names = self._fields.scope()
        for index in handed:
            names.alias(index, f"f->{self.names.of(index)}")
            if self.names.of(index) not in self.integers:
                self.integers.append(self.names.of(index))
        return names

    def own(self, tiles: Tiles, names: Names) -> list[str]:
        """Declares the running worker's own buffers."""
        lines = []
        for name in (buffer.tensor.name for buffer in self._owned[tiles]):
            type_name, local = self._pointer(name)
            lines.append(f"{type_name}{local} = ta_offset({names.of(name)}, worker*{self._spacing[tiles]});")
            names.alias(name, local)
        return lines

    def _measure(self) -> list[list[str]]:
        """Works out the tiles' lengths, and divides the workspace. Parallel loops use the same part of it in turn.

        The lines come in parts, each short enough for one function.
        """
        names = self.view()
        writer = NestWriter(names, self.buffers, self.single)
        parts: list[list[str]] = []
        lines: list[str] = []

        def add(line: str) -> None:
            lines.append(line)
            if len(lines) >= MAX_LINES:
                parts.append(lines.copy())
                lines.clear()

        def take(pointer: str, element: str, *factors: Expr) -> None:
            count = "".join(
                f"*{writer.text(factor, lines).within(ATOM)}" for factor in factors if factor is not Const(1)
            )
            add(f"{pointer} = ta_take(&arena, (double)sizeof({element}){count});")

        def take_buffers(buffers: Iterable[Buffer]) -> None:
            for buffer in buffers:
                take(names.of(buffer.tensor.name), ELEMENT_TYPES[buffer.tensor.kind], *buffer.extents)

        for size, value in self.derived.items():
            text = writer.text(value, lines).code
            add(f"{names.of(size)} = {text};")
        take_buffers(self._owned[None])
        for tiles in self.parallel:
            assert tiles.chunks is not None
            lines.append("ta_reuse(&arena);")
            if owned := self._owned[tiles]:
                take_buffers(owned)
                self.integers.append(self.names.fresh("per_worker"))
                self._spacing[tiles] = f"f->{self.integers[-1]}"
                lines.append(f"{self._spacing[tiles]} = ta_repeat(&arena, ta_imin(workers, {names.of(tiles.chunks)}));")
            for buffer in (self.buffers[name] for name in tiles.private):
                tensor = buffer.tensor
                element = "double" if tensor.kind is Kind.REAL and not tensor.rank else ELEMENT_TYPES[tensor.kind]
                self.pointers.append((f"{element} *", self.names.fresh(f"{tensor.name}_copies")))
                self.copies[tiles, tensor.name] = f"f->{self.pointers[-1][1]}"
                each = (tiles.chunks - 1, buffer.elements + COPY_PADDING) if tensor.rank else (tiles.chunks,)
                take(self.copies[tiles, tensor.name], element, *each)
        return [*parts, lines]


def _variables(loop: Steps | Tiles) -> list[Index]:
    return [loop.time] if isinstance(loop, Steps) else [loop.start, loop.stop]
