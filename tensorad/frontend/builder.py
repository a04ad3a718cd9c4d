"""Builds a `Program` piece by piece, for the parser and the tracer alike.

Each definition is read (`draft`), given ranges (`ranges`), flattened (`flatten`) and proved in bounds (`bounds`).
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tensorad.errors import CompileError, Span
from tensorad.frontend import lowering
from tensorad.frontend.bounds import Doubt, check_bounds
from tensorad.frontend.demand import demands
from tensorad.frontend.draft import Draft
from tensorad.frontend.flatten import Flattening
from tensorad.frontend.ranges import InferredRange, Ranges
from tensorad.frontend.sizes import SizeTable
from tensorad.frontend.splice import bind_sizes, renamed
from tensorad.frontend.surface import Definition
from tensorad.ir import expr
from tensorad.ir.build import all_of, negate, nonnegative, number, split_guard, to_float
from tensorad.ir.expr import Const, Expr, Kind, Size
from tensorad.ir.order import CycleError, components, evaluation_order
from tensorad.ir.program import (
    Namespace,
    Program,
    Reduction,
    Requirement,
    SizeParameter,
    Tensor,
    elementwise,
    fresh_indices,
)


class Builder:
    """A kernel under construction. Its methods raise `CompileError` for the user's mistakes."""

    def __init__(self, name: str = "kernel") -> None:
        self.name = name
        self._sizes = SizeTable()
        self._tensors: dict[str, Tensor] = {}
        self._inputs: list[str] = []
        self._names = Namespace()
        self._rounded: set[str] = set()  # real tensors of whole numbers
        self._definitions: dict[str, Ranges] = {}
        self._doubts: dict[str, dict[str, list[Doubt]]] = {}  # by definition, then by the name of the check
        self._spliced_checks: dict[str, Sequence[str]] = {}  # each with the outputs of the program that it came from
        self._stated_checks: dict[str, Tensor] = {}  # by the tensor that must be true
        self._spliced_arguments: set[str] = set()

    # Names and sizes

    def fresh(self, wanted: str) -> str:
        """A name that no tensor has, and that this will not give again."""
        return self._names.fresh(wanted)

    def reserve(self, names: Collection[str]) -> None:
        """Keeps these names from generated tensors."""
        self._names.take(*names)

    def size(self, name: str, default: int | None = None, keyword: bool = True) -> Size:
        return self._sizes.declare(SizeParameter(name, keyword, default))

    def anonymous_size(self, wanted: str) -> Size:
        """An extent of an input that the user has not named, and that is unified with any that it must equal."""
        return self._sizes.anonymous(wanted)

    def require(self, condition: Expr, message: str, span: Span | None = None) -> None:
        self._sizes.require(condition, message, span)

    def require_of_data(self, definition: Definition, note: str) -> None:
        """A scalar that must be true when the kernel runs. A `min_` is checked term by term, to name the culprit."""
        (tensor,) = self.define(definition)
        whole = [elementwise((), (), tensor.read(()))]
        statements = []
        for statement in tensor.statements if tensor.reduction is Reduction.MIN else whole:
            guard, value = split_guard(statement.body)
            holds = all_of(guard, lowering.condition(value))
            culprits = (node for node in expr.postorder(holds) if node.kind is Kind.INT and node.has_reads)
            statements.append(replace(statement.where(negate(holds)), body=next(culprits, Const(0))))
        name = self.fresh(f"{tensor.name}_check")
        check = Tensor(name, (), Kind.INT, tuple(statements), Reduction.FAULT, generated=True, note=note)
        self._stated_checks[tensor.name] = self._add(check)

    def agree(self, first: Expr, second: Expr, message: str, span: Span | None = None) -> Expr:
        """Makes sure that two extents are equal, and gives that extent."""
        return self._sizes.agree(first, second, message, span)

    # Tensors

    def tensor(self, name: str) -> Tensor:
        """With its shape in the sizes that are left after unification."""
        tensor = self._tensors[name]
        if (shape := tuple(map(self._sizes.current, tensor.shape))) != tensor.shape:
            tensor = self._tensors[name] = replace(tensor, shape=shape)
        return tensor

    def input(self, name: str, shape: Sequence[Expr] | int, kind: Kind = Kind.REAL, span: Span | None = None) -> Tensor:
        """The next argument. A rank in place of the shape gives it anonymous sizes."""
        if isinstance(shape, int):
            shape = [self.anonymous_size(f"{name}_{axis}") for axis in range(shape)]
        for extent in shape:
            if isinstance(extent, Const) and extent.value < 0:
                raise CompileError(f"an extent of {name} is negative", span)
            for size in expr.sizes(extent):
                self.size(size.name, keyword=False)
            self._sizes.assume(nonnegative(extent))
        self._inputs.append(name)
        return self._add(Tensor(name, tuple(shape), kind))

    def define(self, *definitions: Definition) -> list[Tensor]:
        """Tensors that may read each other, in any order, and any that exist already."""
        self.reserve([definition.name for definition in definitions])
        drafts = {definition.name: Draft(definition, self._sizes, self._rounded) for definition in definitions}
        needs = {name: [element.tensor for element in draft.elements] for name, draft in drafts.items()}
        for names in components(drafts, needs.__getitem__):
            recurrence = frozenset(names if len(names) > 1 or names[0] in needs[names[0]] else ())
            self._define_together([drafts[name] for name in names], recurrence)
        return [self.tensor(name) for name in drafts]

    def _add(self, tensor: Tensor) -> Tensor:
        self._names.take(tensor.name)
        self._tensors.pop(tensor.name, None)  # so that a tensor comes after those generated for it
        self._tensors[tensor.name] = tensor
        return tensor

    def _define_together(self, drafts: Sequence[Draft], recurrence: frozenset[str]) -> None:
        self._infer_kinds(drafts, bool(recurrence))
        all_ranges = [Ranges(draft, self.tensor, recurrence) for draft in drafts]
        for ranges in all_ranges:
            self._add(replace(self._tensors[ranges.draft.definition.name], shape=ranges.shape()))
        tensors = self._flatten(all_ranges, widely=False)
        if recurrence and self._cycle(tensors):
            tensors = self._flatten(all_ranges, widely=True)
            if cycle := self._cycle(tensors):
                raise _cycle_error(cycle, drafts)
        for tensor in tensors:
            self._add(tensor)
        for ranges in all_ranges:
            self._definitions[ranges.draft.definition.name] = ranges
            if ranges.draft.is_rounded(ranges.draft.definition.body):
                self._rounded.add(ranges.draft.definition.name)
            if doubts := check_bounds(ranges):
                self._doubts[ranges.draft.definition.name] = {
                    self.fresh(f"{e.tensor}_check"): doubts[e] for e in doubts
                }

    def _infer_kinds(self, drafts: Sequence[Draft], is_recurrence: bool) -> None:
        """The least kinds that hold all the values: a recurrence starts from BOOL, and widens until nothing changes."""
        readers: dict[str, list[Draft]] = {}
        for draft in drafts:
            definition = draft.definition
            self._add(
                Tensor(definition.name, (Const(0),) * len(definition.ranges), Kind.BOOL, generated=definition.generated)
            )
            for element in draft.elements if is_recurrence else ():
                readers.setdefault(element.tensor, []).append(draft)
        pending = dict.fromkeys(reversed(drafts))
        while pending:
            draft, _ = pending.popitem()
            draft.sketch(self._tensors)
            tensor = self._tensors[draft.definition.name]
            if draft.kind > tensor.kind:
                self._add(replace(tensor, kind=draft.kind))
                pending.update(dict.fromkeys(readers.get(tensor.name, ())))

    def _flatten(self, all_ranges: Sequence[Ranges], widely: bool) -> list[Tensor]:
        flattenings = (Flattening(ranges, self._tensors, self.fresh, widely) for ranges in all_ranges)
        return [tensor for flattening in flattenings for tensor in flattening.tensors]

    def _cycle(self, tensors: Sequence[Tensor]) -> CycleError | None:
        facts = self._sizes.facts(*(extent for tensor in tensors for extent in tensor.shape))
        requirements = tuple(Requirement(fact, "") for fact in facts)
        members = {tensor.name: tensor for tensor in tensors}
        for tensor in tensors:
            if tensor.derivative:
                of = tensor.derivative[0]
                members[tensor.name] = _as_reader(tensor, members[of] if of in members else self.tensor(of))
        group = Program(self.name, (), (), (), members, requirements)
        try:
            evaluation_order(group.map_exprs(self._sizes.current) if self._sizes.has_aliases else group)
        except CycleError as error:
            return error
        return None

    def _copy(self, source: Tensor, wanted: str, kind: Kind) -> Tensor:
        indices = fresh_indices(source.rank)
        read = source.read(indices)
        body = read if kind is source.kind else number(read) if kind is Kind.INT else to_float(read)
        body = body + 0j if kind > body.kind else body
        return Tensor(
            self.fresh(wanted), source.shape, kind, (elementwise(indices, source.shape, body),), generated=True
        )

    # Whole programs

    def splice(
        self, program: Program, arguments: Sequence[str], sizes: Mapping[str, Expr] = {}, span: Span | None = None
    ) -> list[Tensor]:
        """The outputs of another program, applied to these tensors. `sizes` gives those that the shapes do not."""
        given = [self.tensor(name) for name in arguments]
        values = bind_sizes(program, given, sizes, self._sizes, span)
        self._spliced_arguments.update(arguments)
        # `diff` by an input must not see the other ways in which its argument is used.
        held_apart = program.differentiated
        names = {}
        for name, argument in zip(program.inputs, given, strict=True):
            kind = program.tensors[name].kind
            if argument.kind > kind:
                message = f"{name} of {program.name} must be {kind.name.lower()}, not {argument.kind.name.lower()}"
                raise CompileError(message, span)
            needs_copy = argument.kind < kind or name in held_apart
            names[name] = self._add(self._copy(argument, name, kind)).name if needs_copy else argument.name
        names |= {tensor.name: self.fresh(tensor.name) for tensor in program.defined}
        outputs = [names[name] for name in program.outputs]
        for tensor in program.defined:
            self._add(renamed(tensor, names, values))
            if tensor.reduction is Reduction.FAULT:
                self._spliced_checks[names[tensor.name]] = outputs
        return [self.tensor(name) for name in outputs]

    def finish(self, outputs: Sequence[str], inputs: Sequence[str] | None = None) -> Program:
        """The program that computes `outputs`; building can go on afterwards.

        With `inputs`, it starts from those tensors, followed by any of the builder's own inputs that it still needs.
        """
        tensors = dict(self._tensors)
        starts = list(self._inputs if inputs is None else inputs)
        tensors |= {name: Tensor(name, tensors[name].shape, tensors[name].kind) for name in starts}
        results: dict[str, None] = {}
        given = {*starts, *self._inputs}
        for name in outputs:
            tensor = tensors[name]
            if name in results or name in given:
                tensor = self._copy(tensor, f"{name}_out", tensor.kind)
            tensors[tensor.name] = replace(tensor, generated=False)
            results[tensor.name] = None
        program = Program(self.name, (), (), tuple(results), tensors, self._sizes.requirements)
        computed = program.ancestors((*results, *self._stated_checks)) - given
        checks = {check.name: check for check in self._checks(computed, results)}
        tensors |= checks
        live = program.ancestors((*results, *checks))
        starts += [name for name in self._inputs if name in live and inputs is not None and name not in inputs]
        live.update(starts)
        program = replace(program, inputs=tuple(starts), tensors={n: t for n, t in tensors.items() if n in live})
        if self._sizes.has_aliases:
            program = program.map_exprs(self._sizes.current)
        shown = {size.name for size in expr.sizes(*(e for name in starts for e in program.tensors[name].shape))}
        sizes = (size if size.name in shown else replace(size, keyword=True) for size in self._sizes.parameters)
        return replace(program, sizes=tuple(sizes))

    def _checks(self, computed: Collection[str], results: Collection[str]) -> Iterator[Tensor]:
        """The FAULT tensors for the reads that these tensors make."""
        yield from self._stated_checks.values()
        for name, outputs in self._spliced_checks.items():
            if any(output in computed for output in outputs):
                yield self._tensors[name]
        definitions = {name: ranges for name, ranges in self._definitions.items() if name in computed}
        doubtful = [name for name in self._doubts if name in computed]
        demand = demands(definitions, doubtful, {*results, *self._spliced_arguments}) if doubtful else {}
        for owner in doubtful:
            for name, doubts in self._doubts[owner].items():
                statements = tuple(doubt.statement(demand[owner]) for doubt in doubts)
                note = definitions[owner].draft.spelling(doubts[0].access.element)
                yield Tensor(name, (), Kind.INT, statements, Reduction.FAULT, generated=True, note=note)

    def inferred_ranges(self) -> list[InferredRange]:
        return [each for ranges in self._definitions.values() for each in ranges.report()]


def _as_reader(derivative: Tensor, of: Tensor) -> Tensor:
    """For the order of evaluation, the derivative of an element needs that element."""
    indices = fresh_indices(derivative.rank)
    statement = elementwise(indices, derivative.shape, of.read(indices[: of.rank]))
    return replace(derivative, statements=(statement,), derivative=None)


def _cycle_error(cycle: CycleError, drafts: Sequence[Draft]) -> CompileError:
    offending = {dependence.read.tensor for dependence in cycle.dependences}
    exact = {dependence.read for dependence in cycle.dependences}
    reads = [(draft, element) for draft in drafts for element in draft.elements if element.tensor in offending]
    reads = [(draft, element) for draft, element in reads if draft.values[element] in exact] or reads
    steps = []
    for draft, element in reads:
        indices = ",".join(each.var.name for each in draft.definition.ranges)
        steps.append(f"{draft.definition.name}{f'[{indices}]' * bool(indices)} reads {draft.spelling(element)}")
    steps = list(dict.fromkeys(steps))
    listing = ", ".join(steps[:8]) + ", ..." * (len(steps) > 8)
    draft, element = reads[0]
    if any(arg.has_reads for draft, element in reads for arg in draft.values[element].args):
        hint = "say that the element comes earlier, as in `h[parent[i]] if parent[i] < i else 0`"
    elif not draft.definition.ranges:
        hint = "a name is defined once, and cannot be updated: give the new value a new name"
    else:
        hint = "a recurrence may read only elements that come earlier, with each index running upward or downward"
    return CompileError(f"no order computes each element before its use: {listing}", draft.span(element), hint)
