"""The head of a function: its parameters, and the code that converts them, finds the sizes and checks both."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from tensorad.emit.formula import expression_text
from tensorad.emit.numpy.code import Lines, indented, listed
from tensorad.emit.numpy.expressions import DTYPES, Scope
from tensorad.emit.numpy.names import Names
from tensorad.ir.build import TRUE, affine, floordiv, linear_form, negate, unclamped
from tensorad.ir.expr import Const, Expr, Kind, Size, postorder, sizes, substitute
from tensorad.ir.program import Program


def definition(program: Program, name: str, parameters: Sequence[str], body: Sequence[str]) -> str:
    inputs, outputs = (
        ", ".join(_declaration(program, n) for n in names) for names in (program.inputs, program.outputs)
    )
    head = ['@np.errstate(all="ignore")', f"def {name}({', '.join(parameters)}):"]
    return "\n".join([*head, *indented([f'"""{inputs or "()"} -> {outputs or "()"}"""', *body])])


def _declaration(program: Program, name: str) -> str:
    tensor = program.tensors[name]
    kind = "" if tensor.kind is Kind.REAL else f": {tensor.kind.name.lower()}"
    return expression_text(tensor.read(tensor.shape)) + kind


def plain_head(program: Program, names: Names) -> tuple[list[str], list[str]]:
    """The parameters and first lines of a function whose caller has checked the inputs and gives every size."""
    parameters = [*map(names.tensor, program.inputs), *(names.variable(Size(size.name)) for size in program.sizes)]
    return [*parameters, "dtype"], _complex_dtype(program)


def _complex_dtype(program: Program) -> list[str]:
    kinds = {each.kind for each in program.tensors.values()} | {node.kind for node in postorder(*program.exprs())}
    return ["cdtype = np.complex64 if dtype is np.float32 else np.complex128"] if Kind.COMPLEX in kinds else []


def checked_head(
    program: Program, names: Names, dtype: str | None, fixed: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """The parameters and first lines of a function for users. A size that no shape gives linearly is a keyword."""
    lines, inputs = Lines(), [names.tensor(name) for name in program.inputs]
    scope = Scope(names, program.tensors, (), lines)
    lines.add(f"dtype = np.{dtype}" if dtype else f"dtype = _precision({', '.join(inputs)})")
    for line in _complex_dtype(program):
        lines.add(line)
    for name, variable in zip(program.inputs, inputs, strict=True):
        tensor = program.tensors[name]
        lines.add(f'{variable} = _input("{variable}", {variable}, {DTYPES[tensor.kind]}, {tensor.rank})')

    solver, keywords = _Solver(program, scope), []
    for name, value in fixed.items():
        solver.settle(Size(name), str(value), is_length=True)
    for size in sorted(program.sizes, key=lambda size: not size.keyword):
        if not size.keyword:
            solver.solve()
        if Size(size.name) not in solver.solved:
            variable = names.variable(Size(size.name))
            keywords.append(variable if size.default is None else f"{variable}={size.default}")
            solver.settle(Size(size.name), variable)

    for name, variable in zip(program.inputs, inputs, strict=True):
        shape = program.tensors[name].shape
        if any(solver.solved.get(extent) != f"{variable}.shape[{axis}]" for axis, extent in enumerate(shape)):
            declaration = expression_text(program.tensors[name].read(shape))
            lines.add(f"_check_shape({declaration!r}, {variable}, {listed(map(scope.scalar, shape))})")
    for requirement in program.requirements:
        if requirement.condition is not TRUE:
            involved = [names.variable(size) for size in sizes(requirement.condition)]
            values = f' + f", where {", ".join(f"{name} = {{{name}}}" for name in involved)}"'
            with lines.under(f"if {scope.scalar(negate(requirement.condition))}"):
                lines.add(f"raise ValueError({requirement.message!r}{values * bool(involved)})")
    return [*inputs, *(["*", *keywords] if keywords else [])], lines.text()


class _Solver:
    """Writes the lines that find sizes from the lengths of axes. `solved` has the code for each."""

    def __init__(self, program: Program, scope: Scope) -> None:
        self.scope = scope
        self.solved: dict[Expr, str] = {}
        self.equations: list[tuple[Expr, Expr]] = [
            (extent, scope.names.verbatim(f"{scope.names.tensor(name)}.shape[{axis}]"))
            for name in program.inputs
            for axis, extent in enumerate(program.tensors[name].shape)
        ]

    def settle(self, size: Size, code: str, is_length: bool = False) -> None:
        variable = self.scope.names.variable(size)
        self.scope.lines.add(f"{variable} = {code}" if is_length else f'{variable} = _size("{variable}", {code})')
        self.solved[size] = code

    def solve(self) -> None:
        for extent, length in self.equations:
            if isinstance(extent, Size) and extent not in self.solved:
                self.settle(extent, self.scope.scalar(length), is_length=True)
        while solution := next(self._by_division(), None) or next(self._by_elimination(), None):
            self.settle(solution[0], self.scope.scalar(solution[1]))

    def _unknowns(self, extent: Expr) -> list[Size]:
        return [size for size in sizes(extent) if size not in self.solved]

    def _by_division(self) -> Iterator[tuple[Size, Expr]]:
        """An extent `a*N + b`, in which all but N is known."""
        for extent, length in self.equations:
            if len(unknowns := self._unknowns(extent)) == 1:
                offset, following = (substitute(extent, {unknowns[0]: Const(value)}) for value in (0, 1))
                if offset + (following - offset) * unknowns[0] is extent:
                    yield unknowns[0], floordiv(length - offset, following - offset)

    def _by_elimination(self) -> Iterator[tuple[Size, Expr]]:
        """Gauss-Jordan elimination over the linear extents. `max(0, e)` counts as `e`, subject to a later check."""
        rows = [unclamped(extent) - length for extent, length in self.equations if self._unknowns(extent)]
        rows = [row for row in rows if all(isinstance(t, Size) or not self._unknowns(t) for t in linear_form(row)[0])]
        for position in range(len(rows)):
            row = rows[position]
            for pivot in self._unknowns(row)[:1]:
                for other in (n for n in range(len(rows)) if n != position):
                    a, b = linear_form(row)[0][pivot], linear_form(rows[other])[0].get(pivot, 0)
                    rows[other] = affine([(rows[other], a // math.gcd(a, b)), (row, -b // math.gcd(a, b))])
        for row in rows:
            if len(unknowns := self._unknowns(row)) == 1:
                coefficient = linear_form(row)[0][unknowns[0]]
                yield unknowns[0], floordiv(coefficient * unknowns[0] - row, coefficient)
