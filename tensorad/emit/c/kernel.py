"""One scheduled program as C: a function for each nest, one for each parallel loop, and one that runs them all.

They share a frame, which holds the sizes, the tiles' lengths, and a pointer to each tensor.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tensorad.emit.c.expressions import PRODUCT, SUM, Text
from tensorad.emit.c.frame import ELEMENT_TYPES, MAX_LINES, Frame
from tensorad.emit.c.names import Names, identifier
from tensorad.emit.c.nests import NestWriter, braces, combined
from tensorad.emit.formula import statement_text
from tensorad.ir.build import TRUE, all_of, at_most, ceildiv, conjuncts, in_range, less, maximum, minimum
from tensorad.ir.expr import Expr, Index, Kind, Size
from tensorad.ir.program import Tensor
from tensorad.schedule.lowering.carries import MAX_LAG, earlier, is_scalar, with_carries
from tensorad.schedule.lowering.nests import lower_nest
from tensorad.schedule.lowering.safety import guarded
from tensorad.schedule.scheduler import Schedule
from tensorad.schedule.storage import Buffer
from tensorad.schedule.tree import Nest, Node, Steps, Task, Tiles, identity, tasks_in

BRIEF = 60  # cycles; a nest that takes fewer is inlined into its caller


@dataclass(frozen=True)
class Function:
    name: str
    comment: list[str]
    parameters: list[str]
    body: list[str]
    qualifier: str = "static"


@dataclass(frozen=True)
class _Scope:
    names: Names
    givens: tuple[Index, ...] = ()  # the variables of the loops around
    known: tuple[Expr, ...] = ()
    wide: frozenset[str] = frozenset()  # the sums that a chunk keeps in a double
    in_chunk: bool = False

    def within(self, givens: Sequence[Index], known: Sequence[Expr]) -> _Scope:
        return replace(self, givens=(*self.givens, *givens), known=(*self.known, *known))


class Kernel:
    """The parts that `templates/kernel.c.j2` lays out."""

    def __init__(self, schedule: Schedule, prefix: str, single: bool) -> None:
        self.context, self.prefix, self.single = schedule.context, prefix, single
        self.buffers = dict(schedule.buffers)  # and the registers of scalar recurrences
        self.frame = Frame(schedule, single)
        self.functions: list[Function] = []
        self._forms: dict[str, str] = {}
        self.joins: dict[str, dict[str, object]] = {}
        names, program = self.frame.view(), schedule.context.program
        self.body = self._sequence(schedule.body, _Scope(names))
        self.failed = " || ".join(f"{names.of(name)}[0]" for name in program.roots[len(program.outputs) :])

    def _text(self, expr: Expr, names: Names, lines: list[str]) -> Text:
        return NestWriter(names, self.buffers, self.single).text(expr, lines)

    def _sequence(self, nodes: Sequence[Node], scope: _Scope) -> list[str]:
        if len(nodes) > MAX_LINES and not scope.in_chunk:
            return [self._part(nodes[start : start + MAX_LINES], scope) for start in range(0, len(nodes), MAX_LINES)]
        lines: list[str] = []
        for node in nodes:
            if isinstance(node, Nest):
                lines.append(self._nest(node, scope))
            elif isinstance(node, Steps):
                lines += self._steps(node, scope)
            else:
                assert isinstance(node, Tiles)
                tiles = self._tiles(node, scope) if node.chunks is None else self._parallel(node, scope)
                if (test := _steps_at_work(node, scope.givens)) is not TRUE:
                    tiles = braces(f"if ({self._text(test, scope.names, lines).code})", tiles)
                lines += tiles
        return lines

    def _part(self, nodes: Sequence[Node], scope: _Scope) -> str:
        """Makes a function of some of a long sequence's nodes, and gives its call."""
        givens = [scope.names.of(index) for index in scope.givens]
        body = [f"{', '.join(f'(void){name}' for name in ('threads', *givens))};", *self._sequence(nodes, scope)]
        parameters = [f"{self.prefix}_frame *f", "const ta_threads *threads", *(f"int64_t {name}" for name in givens)]
        function = self.frame.names.fresh(f"{self.prefix}_part")
        self.functions.append(Function(function, [], parameters, body, "TA_OUTLINE"))
        return f"{function}({', '.join(['f', 'threads', *givens])});"

    def _nest(self, nest: Nest, scope: _Scope) -> str:
        names = self.frame.names.scope()
        body = NestWriter(names, self.buffers, self.single).lines(
            lower_nest(nest, self.buffers, scope.known, self.context)
        )
        variables = [thing for thing in names.used if isinstance(thing, Size) or thing in scope.givens]
        tensors = [thing for thing in names.used if isinstance(thing, str) and thing in self.buffers]
        written = {task.tensor.name for task in nest.tasks}
        parameters = [f"int64_t {names.of(variable)}" for variable in variables]
        for name in tensors:
            element = "double" if name in scope.wide else ELEMENT_TYPES[self.buffers[name].tensor.kind]
            parameters.append(f"{'const ' * (name not in written)}{element} *restrict {names.of(name)}")
        function = self.frame.names.fresh(f"{self.prefix}_set_{identifier(nest.tasks[-1].tensor.name)}")
        qualifier = "TA_INLINE" if self.context.plan(*nest.tasks).cycles < BRIEF else "TA_OUTLINE"
        if self.context.machine.compact:  # statements of one form share a function
            form = _form([*parameters, *body], [names.of(thing) for thing in (*variables, *tensors)])
            if self._forms.setdefault(form, function) == function:
                self.functions.append(Function(function, [], parameters or ["void"], body, "TA_OUTLINE"))
            function = self._forms[form]
        else:
            comment = list(map(_formula, nest.tasks))
            self.functions.append(Function(function, comment, parameters or ["void"], body, qualifier))
        return f"{function}({', '.join(scope.names.of(thing) for thing in (*variables, *tensors))});"

    def _steps(self, steps: Steps, scope: _Scope) -> list[str]:
        """A loop of scalars runs its first steps apart, so that the rest need not test whether earlier ones exist."""
        time, first, count = steps.time, steps.first, steps.count
        if not is_scalar(steps) or self.context.machine.compact:
            return self._run_of_steps(steps, first, count, scope)
        if steps.descending:
            end, is_later = count - MAX_LAG, less(time + MAX_LAG, count)
            edge, interior, start = (maximum(first, end), count), (first, end), end - 1
        else:
            start, is_later = maximum(first, MAX_LAG), at_most(MAX_LAG, time)
            edge, interior = (first, minimum(MAX_LAG, count)), (start, count)
        lines, (carrying, carries) = self._run_of_steps(steps, *edge, scope), with_carries(steps)
        scope, shifts = scope.within([], [is_later]), list[str]()
        for carry in carries:
            name = carry.registers.name
            self.buffers[name] = Buffer(carry.registers, carry.registers.shape, (0,))
            last = scope.names.alias(name, scope.names.fresh("last"))
            past = (guarded(earlier(steps, carry.element, start, n + 1), self.buffers, ()) for n in range(carry.lags))
            values = ", ".join(self._text(value, scope.names, lines).code for value in past)
            lines += [f"ta_real {last}[] = {{{values}}};", f"(void){last};"]
            shifts += [f"{last}[{n}] = {last}[{n - 1}];" for n in range(carry.lags - 1, 0, -1)]
            known = (*self.context.program.facts, *scope.known, in_range(time, count))
            newest = self._text(guarded(carry.element, self.buffers, known), scope.names, shifts)
            shifts.append(f"{last}[0] = {newest.code};")
        return [*lines, *self._run_of_steps(carrying, *interior, scope, shifts)]

    def _run_of_steps(
        self, steps: Steps, lower: Expr, upper: Expr, scope: _Scope, after: Sequence[str] = ()
    ) -> list[str]:
        lines: list[str] = []
        t = scope.names.of(steps.time)
        first, end = (self._text(bound, scope.names, lines).within(SUM) for bound in (lower, upper))
        head = f"{t} = {end} - 1; {t} >= {first}; {t}--" if steps.descending else f"{t} = {first}; {t} < {end}; {t}++"
        body = self._sequence(steps.body, scope.within([steps.time], conjuncts(in_range(steps.time, steps.count))))
        return [*lines, *braces(f"for (int64_t {head})", [*body, *after])]

    def _tiles(self, tiles: Tiles, scope: _Scope) -> list[str]:
        """All the tiles, or those of the chunk `chunk` if they are shared out."""
        names, number = scope.names, Index(f"#n{tiles.start.name}")
        lines: list[str] = []
        n, count = names.of(number), self._text(ceildiv(tiles.upper - tiles.lower, tiles.length), names, lines)
        if tiles.chunks is None:
            head = f"{n} = 0; {n} < {count.within(SUM)}; {n}++"
        elif tiles.uneven:
            head = f"{n} = chunk; {n} < {count.within(SUM)}; {n} += {names.of(tiles.chunks)}"
        else:
            total, chunks = names.fresh("tiles"), names.of(tiles.chunks)
            lines.append(f"const int64_t {total} = {count.within(PRODUCT)};")
            head = f"{n} = {total}*chunk/{chunks}; {n} < {total}*(chunk + 1)/{chunks}; {n}++"
        inner: list[str] = []
        start = self._text(tiles.lower + number * tiles.length, names, inner).code
        inner.append(f"const int64_t {names.of(tiles.start)} = {start};")
        stop = self._text(minimum(tiles.start + tiles.length, tiles.upper), names, inner).code
        inner.append(f"const int64_t {names.of(tiles.stop)} = {stop};")
        known = (at_most(tiles.lower, tiles.start), less(tiles.start, tiles.stop), at_most(tiles.stop, tiles.upper))
        del names.used[tiles.stop]
        inner += self._sequence(tiles.body, scope.within([tiles.start, tiles.stop], known))
        inner += [f"(void){names.of(tiles.stop)};"] if tiles.stop not in names.used else []
        return [*lines, *braces(f"for (int64_t {head})", inner)]

    def _parallel(self, tiles: Tiles, scope: _Scope) -> list[str]:
        """Makes the function that runs one chunk, and gives the lines that run all chunks and join their copies."""
        assert tiles.chunks is not None
        outer, names = scope.names, self.frame.view(scope.givens)
        chunks = outer.of(tiles.chunks)
        before = [f"const {self.prefix}_frame *f = context;", "(void)f, (void)worker;", *self.frame.own(tiles, names)]
        after: list[str] = []
        joins: list[str] = []
        wide = set()
        for buffer in (self.buffers[name] for name in tiles.private):
            tensor, copies = buffer.tensor, self.frame.copies[tiles, buffer.tensor.name]
            whole, element = names.of(tensor.name), ELEMENT_TYPES[tensor.kind]
            own, neutral = (
                names.alias(tensor.name, names.fresh(f"{tensor.name}_own")),
                self._text(identity(tensor), names, before),
            )
            if tensor.rank:
                join, count = self._join(tensor), self._text(buffer.elements, names, before).code
                before.append(
                    f"{element} *{own} = chunk ? {join}_copy({copies}, {count}, chunk, {neutral.code}) : {whole};"
                )
                count = self._text(buffer.elements, outer, joins).code
                job = f"{outer.of(tensor.name)}, {copies}, {count}, {chunks}, 0"
                joins.append(f"ta_join(threads, {join}_piece, (ta_joining){{{job}}});")
                continue
            if tensor.kind is Kind.REAL:
                element = "double"
                wide.add(tensor.name)
            before.append(f"{element} {own}[1] = {{{neutral.code}}};")
            after.append(f"{copies}[chunk] = {own}[0];")
            total = combined(tensor.reduction, tensor.kind, Text(f"{copies}[0]"), Text(f"{copies}[chunk]"), False)
            joins.append(f"for (int64_t chunk = 1; chunk < {chunks}; chunk++) {copies}[0] = {total.code};")
            result = Text(f"{outer.of(tensor.name)}[0]")
            total = combined(tensor.reduction, tensor.kind, result, Text(f"{copies}[0]"), False)
            joins.append(f"if ({chunks} > 0) {result.code} = {total.code};")

        body = [*before, *self._tiles(tiles, replace(scope, names=names, wide=frozenset(wide), in_chunk=True)), *after]
        function = self.frame.names.fresh(f"{self.prefix}_chunk")
        self.functions.append(Function(function, [], ["const void *context", "int64_t chunk", "int worker"], body))
        handed = [f"{names.of(index)} = {outer.of(index)};" for index in scope.givens]
        return [*handed, f"ta_share(threads, {chunks}, {function}, f);", *joins]

    def _join(self, tensor: Tensor) -> str:
        """Asks for the functions that make and combine the chunks' copies of such a tensor."""
        name, vectors = f"{self.prefix}_{tensor.reduction.value}_{tensor.kind.name.lower()}", tensor.kind is Kind.REAL
        both = combined(tensor.reduction, tensor.kind, Text("total"), Text("term"), vectors).code
        self.joins[name] = {"element": ELEMENT_TYPES[tensor.kind], "vectors": vectors, "combined": both}
        return name


def _steps_at_work(tiles: Tiles, givens: Collection[Index]) -> Expr:
    """What all the tasks in the tiles ask of the loops around them. At other steps no thread need be woken."""
    own = [task.statement.conditions for task in tasks_in(tiles)]
    on_steps = (c for c in own[0] if c.indices and c.indices.issubset(givens) and not c.has_reads) if own else ()
    return all_of(*(condition for condition in on_steps if all(condition in others for others in own)))


def _form(lines: Sequence[str], parameters: Sequence[str]) -> str:
    """The same for functions that differ only in the names of their parameters."""
    positions = {name: f"#{position}" for position, name in enumerate(parameters)}
    return re.sub(r"\w+", lambda word: positions.get(word[0], word[0]), "\n".join(lines))


def _formula(task: Task) -> str:
    """In the user's terms: without the bounds of tiles, and with plain names for the scheduler's own variables."""
    statement = task.statement
    made = {index for expr in statement.exprs for index in expr.indices if index.name.startswith("#")}
    conditions = tuple(condition for condition in statement.conditions if made.isdisjoint(condition.indices))
    plain = replace(statement, conditions=conditions).substitute({i: Index(identifier(i.name)) for i in made})
    return statement_text(task.tensor.with_statements([plain] if task.initial else [plain, plain]), plain)
