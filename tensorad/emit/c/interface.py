"""What a linked program sees of one kernel: its parameters, their shapes, and its conditions on the sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorad.emit.c.expressions import COMPARISON
from tensorad.emit.c.names import Names
from tensorad.emit.c.nests import NestWriter
from tensorad.emit.formula import expression_text, tensor_text
from tensorad.errors import ShapeError
from tensorad.ir.build import FALSE, conjuncts
from tensorad.ir.expr import Const, Expr, Kind, Size, Variable, sizes, substitute
from tensorad.ir.program import Program, Tensor

MAX_FORMULAS = 12


@dataclass(frozen=True)
class Parameter:
    name: str
    declaration: str
    pointer: str  # to its data
    description: str


@dataclass(frozen=True)
class Extent:
    """A function that gives an extent which follows from the sizes."""

    name: str
    description: str
    unused: list[str]
    body: list[str]


class Interface:
    """The parts that `templates/library.*.j2` lay out. `earlier` are the file's other functions."""

    def __init__(
        self, program: Program, name: str, dtype: str, fixed: Mapping[str, int], earlier: Sequence[Interface]
    ) -> None:
        self.name, self.real = name, "float" if dtype == "float32" else "double"
        self._values = {Size(size): Const(value) for size, value in fixed.items()}
        self._names = Names((name, *(f"{name}_{part}" for part in ("frame", "prepare", "execute", "sizes_fit"))))
        self._writer = NestWriter(self._names, {}, dtype == "float32")
        tensors = [program.tensors[each] for each in (*program.inputs, *program.outputs)]
        for tensor in tensors:
            self._names.of(tensor.name)
        self._sizes = [Size(size.name) for size in program.sizes if size.name not in fixed]
        self.sizes = [self._names.of(size) for size in self._sizes]
        self.all_sizes = [
            str(fixed.get(s.name)) if s.name in fixed else self._names.of(Size(s.name)) for s in program.sizes
        ]
        self.fixed = [f"{expression_text(Size(s.name))} = {fixed[s.name]}" for s in program.sizes if s.name in fixed]
        self.parameters = [self._parameter(tensor, tensor.name in program.inputs) for tensor in tensors]
        declared = [f"int64_t {size}" for size in self.sizes]
        self.size_list = ", ".join(declared) or "void"
        self.signature = ", ".join([*declared, *(parameter.declaration for parameter in self.parameters), "void *work"])
        named = [tensor for tensor in program.defined if not tensor.generated or tensor.name in program.outputs]
        self.formulas = [] if earlier or len(named) > MAX_FORMULAS else [tensor_text(tensor) for tensor in named]

        for requirement in program.requirements:
            if substitute(requirement.condition, self._values) is FALSE:
                raise ShapeError(f"with {', '.join(self.fixed)}: {requirement.message}")
        conditions = conjuncts(*(substitute(each.condition, self._values) for each in program.requirements))
        self.requirements = [expression_text(condition) for condition in conditions]
        self.preparation: list[str] = []
        self.checks = [f"{size} >= 0" for size in self.sizes]
        self.checks += [self._writer.text(condition, self.preparation).within(COMPARISON) for condition in conditions]

        self.derived: dict[Expr, Extent] = {}
        for tensor in reversed(tensors):
            for axis, extent in enumerate(substitute(extent, self._values) for extent in tensor.shape):
                known = extent in self.derived or any(extent in other.derived for other in earlier)
                if not (known or isinstance(extent, Const | Variable)):
                    self.derived[extent] = self._extent(tensor, axis, extent)

    def _parameter(self, tensor: Tensor, is_input: bool) -> Parameter:
        name = self._names.of(tensor.name)
        element = {Kind.BOOL: "uint8_t", Kind.INT: "int64_t"}.get(tensor.kind, self.real)
        shape = ", ".join(expression_text(substitute(extent, self._values)) for extent in tensor.shape)
        description = f"{'in ' if is_input else 'out'} {f'[{shape}]' if shape else 'scalar'}"
        if name != (written := expression_text(tensor.read(()))):
            description += f", which the formula calls {written}"
        if is_input and not tensor.rank:
            return Parameter(name, f"{element} {name}", f"&{name}", description)
        return Parameter(name, f"{'const ' * is_input}{element} *{name}", name, description)

    def _extent(self, tensor: Tensor, axis: int, extent: Expr) -> Extent:
        name = self._names.of(tensor.name)
        lines: list[str] = []
        lines.append(f"return {self._writer.text(extent, lines).code};")
        unused = [self._names.of(size) for size in self._sizes if size not in sizes(extent)]
        description = f"The extent of {name} on axis {axis}: {expression_text(extent)}."
        return Extent(f"{self.name}_{name.rstrip('_')}_extent{axis}", description, unused, lines)
