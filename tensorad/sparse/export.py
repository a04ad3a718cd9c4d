"""Sparse derivatives as C that stands alone, for any sizes and index arrays.

It takes the general route: loops list the pairs of each link, a search closes them into a pattern, and batched products
fill in its colours. templates/sparse.*.j2 lay it out.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorad.emit.c.expressions import ATOM, CONJUNCTION, SUM, Expressions, Text
from tensorad.emit.c.names import Names, function_name, status_prefix
from tensorad.emit.c.nests import braces
from tensorad.emit.formula import expression_text
from tensorad.ir.build import TRUE, all_of
from tensorad.ir.expr import Const, Expr, Kind, Read, Size, substitute
from tensorad.ir.program import Program, Tensor
from tensorad.schedule.storage import Buffer
from tensorad.sparse.compressed import batched
from tensorad.sparse.dependence import Dependences, Link, footprint, nest
from tensorad.sparse.plan import differentiated
from tensorad.templating import render, template

BATCH = 8  # colours in one product
_MAX_ELEMENTS = "0x1p48"


class Table(NamedTuple):
    """A known tensor that the pattern function computes."""

    type: str
    name: str
    number: int


class _TotalExpressions(Expressions):
    """As in the IR, a read outside its tensor gives 0."""

    def element(self, access: Read, in_lane: bool = False) -> Text:
        plain = super().element(access, in_lane)
        if not access.args:
            return plain
        inside = self.value(self.buffers[access.tensor].holds(access.args))
        return Text(f"({inside.within(CONJUNCTION)} ? {plain.code} : 0)")


class Matrix:
    """The parts of one derivative's C. `programs` must go into the same file."""

    def __init__(
        self, program: Program, wrt: Sequence[str], hessian: bool, dtype: str, fixed: Mapping[str, int]
    ) -> None:
        base = function_name(program.name)
        suffix = "sparse_hessian" if hessian else "sparse_jacobian"
        self.name = f"{base}_{suffix}"
        function = differentiated(program, wrt, hessian)
        self._dependences = dependences = Dependences(function, wrt, local=False)
        self._tensors, self._single = dependences.program.tensors, dtype == "float32"
        self._fixed = {Size(name): Const(value) for name, value in fixed.items()}
        self._names = Names((self.name, "pattern", "calloc"))

        discrete = tuple(name for name in function.inputs if name in dependences.known)
        known = replace(dependences.known_program(), inputs=discrete).pruned()
        parts = {"forward": _product(function, "jvp", wrt), "reverse": _product(function, "vjp", wrt)}
        parts |= {"known": known} if known.roots else {}
        self.programs = {part: replace(each, name=f"{program.name}_{suffix}_{part}") for part, each in parts.items()}
        self._buffers = {
            tensor.name: Buffer(tensor, tensor.shape, tuple(range(tensor.rank)))
            for tensor in (_with_sizes(self._tensors[name], self._fixed) for name in (*discrete, *known.outputs))
            if tensor.rank or tensor.name not in discrete
        }

        self._numbers = {name: number for number, name in enumerate(dependences.linked)}
        self.linked_count, self.tensor_count = len(self._numbers), len(self._numbers) + len(known.outputs)
        self.outputs, self.variables = ([self._numbers[name] for name in names] for names in (function.outputs, wrt))
        self.row_description, self.column_description = map(self._describe, (function.outputs, wrt))
        self.tables = [
            Table(self._type(name), self._names.of(name), self.linked_count + n) for n, name in enumerate(known.outputs)
        ]

        self.input_arguments = _listed(map(self._names.of, function.inputs))
        self.known_arguments = _listed(map(self._names.of, (*discrete, *known.outputs)))
        sizes = [self._names.of(Size(size.name)) for size in function.sizes if size.name not in fixed]
        self.size_arguments, self.size_declarations = _listed(sizes), _listed(f"int64_t {size}" for size in sizes)
        self.known_declarations = self._declare((*discrete, *known.outputs))
        self.pattern_signature = f"{self.size_declarations}{self._declare(discrete)}{base}_pattern *pattern"
        real = "float" if self._single else "double"
        self.signature = (
            f"{self.size_declarations}{self._declare(function.inputs)}const {base}_pattern *pattern, {real} *data"
        )

        self.numbering = self._numbering(sizes, [*self._numbers, *known.outputs])
        unused = [*sizes, *map(self._names.of, (*discrete, *known.outputs)), "ta_first", "ta_found"]
        self.listing = [", ".join(f"(void){name}" for name in unused) + ";"]
        self.listing += (line for link in dependences.links for line in self._loops(link))

    def _type(self, name: str) -> str:
        real = "float" if self._single else "double"
        return {Kind.BOOL: "uint8_t", Kind.INT: "int64_t"}.get(self._tensors[name].kind, real)

    def _declare(self, names: Iterable[str]) -> str:
        return _listed(
            f"const {self._type(name)} *{self._names.of(name)}"
            if self._tensors[name].rank or name in self._buffers
            else f"{self._type(name)} {self._names.of(name)}"
            for name in names
        )

    def _describe(self, names: Sequence[str]) -> str:
        tensors = (_with_sizes(self._tensors[name], self._fixed) for name in names)
        return ", then ".join(expression_text(tensor.read(tensor.shape)) for tensor in tensors)

    def _spell(self, expr: Expr, names: Names, lines: list[str]) -> Text:
        expr = substitute(expr, self._fixed)
        spelling = _TotalExpressions([expr], names, self._buffers, self._single)
        text = spelling.value(expr)
        lines += spelling.lines
        return text

    def _numbering(self, sizes: Sequence[str], tensors: Sequence[str]) -> list[str]:
        names, lines = self._names.scope(), [f"if ({size} < 0) return 0;" for size in sizes]
        if (fit := substitute(all_of(*self._dependences.program.facts), self._fixed)) is not TRUE:
            lines.append(f"if (!{self._spell(fit, names, lines).within(ATOM)}) return 0;")
        for number, name in enumerate(tensors):
            extents = [self._spell(extent, names, lines).within(ATOM) for extent in self._tensors[name].shape]
            lines.append(f"if ({'*'.join(['1.0', *extents])} > {_MAX_ELEMENTS}) return -1;")
            lines.append(f"ta_first[{number + 1}] = ta_first[{number}] + {'*'.join(extents) or 1};")
        return lines

    def _loops(self, link: Link) -> list[str]:
        statement, names = footprint(link.statement), self._names.scope()
        loops, tests = nest(statement)
        rank, lines = self._tensors[link.target].rank, list[str]()
        ends = []
        for name, at in ((link.target, statement.subscripts[:rank]), (link.source, statement.subscripts[rank:])):
            place: Expr = Const(0)
            for subscript, extent in zip(at, self._tensors[name].shape, strict=True):
                place = place * extent + subscript
            ends.append(f"ta_first[{self._numbers[name]}] + {self._spell(place, names, lines).within(SUM - 1)}")
        body = [*lines, f"if (ta_pairs_add(ta_found, {ends[0]}, {ends[1]})) return 1;"]
        for depth in reversed(range(len(tests))):
            if tests[depth]:
                lines = []
                test = self._spell(all_of(*tests[depth]), names, lines)
                body = [*lines, *braces(f"if ({test.code})", body)]
            if depth:
                loop, lines = loops[depth - 1], []
                index, lower, upper = (self._spell(e, names, lines) for e in (loop.index, loop.lower, loop.upper))
                head = f"for (int64_t {index.code} = {lower.code}; {index.code} < {upper.within(SUM)}; {index.code}++)"
                body = [*lines, *braces(head, body)]
        return braces("", body)


def sparse_code(name: str, matrices: Sequence[Matrix]) -> tuple[str, str]:
    """What the C file and its header need after the matrices' programs."""
    base = function_name(name)
    support = "\n".join(map(template, ("reach.c", "colour_greedy.c", "sparse_pattern.c")))
    values = {"base": base, "macro": status_prefix(base), "matrices": matrices}
    return render("sparse.c.j2", support=support, batch=BATCH, **values), render("sparse.h.j2", **values)


def _product(function: Program, transform: str, wrt: Sequence[str]) -> Program:
    product = batched(function, transform, wrt)
    *sizes, colors = product.sizes
    return replace(product.map_exprs(lambda e: substitute(e, {Size(colors.name): Const(BATCH)})), sizes=tuple(sizes))


def _with_sizes(tensor: Tensor, fixed: Mapping[Size, Expr]) -> Tensor:
    return replace(tensor, shape=tuple(substitute(extent, fixed) for extent in tensor.shape))


def _listed(items: Iterable[str]) -> str:
    """The start of a longer list."""
    return "".join(f"{item}, " for item in items)
