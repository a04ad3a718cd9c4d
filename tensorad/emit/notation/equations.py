"""From a program to equations, each of which says what one element of a tensor is.

    dX[i+k] += dY[i]*W[k]    is written    dX[j < N] = sum_{max(0, j+K-N) <= k < min(K, j+1)} dY[j-k]*W[k]

Every delta is solved, the conditions become loop bounds, and a reduction that the front end took out of an expression
goes back into it.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tensorad.emit.notation import tree
from tensorad.emit.notation.bounds import binding, split_conditions, stated_loops
from tensorad.emit.notation.expressions import Scope, Translator
from tensorad.emit.notation.names import Names, identifier
from tensorad.emit.notation.reads import Checks, Use, is_inferred
from tensorad.emit.notation.sharing import Sharing
from tensorad.emit.notation.tree import ZERO
from tensorad.frontend.vocabulary import CONSTANTS
from tensorad.ir.build import (
    FALSE,
    TRUE,
    all_of,
    conjuncts,
    in_range,
    is_shift,
    linear_form,
    negate,
    split_coefficient,
    unclamped,
)
from tensorad.ir.delta import gather, natural_indices
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, UserFunction, reads, substitute
from tensorad.ir.loops import UnboundedError, bounded_order
from tensorad.ir.order import recurrent_tensors, tensor_components
from tensorad.ir.program import Program, Reduction, Statement, Tensor, fresh_indices, fresh_name
from tensorad.optimize.inline import compared_tensors, inline, is_copy
from tensorad.optimize.simplify import merge_alike, simplify

_MAX_NESTING = 4  # of reductions that are put back into one equation
_SOLVABLE = (Reduction.SUM, Reduction.PROD, Reduction.MAX, Reduction.MIN)


@dataclass(frozen=True)
class Document:
    """A whole program. An input is its name with its extents as subscripts; a size comes with its default."""

    inputs: tuple[tree.Name, ...]
    sizes: tuple[tuple[str, int | None], ...]
    requirements: tuple[tree.Node, ...]
    functions: tuple[tree.Equation, ...]
    equations: tuple[tree.Equation, ...]
    outputs: tuple[str, ...]
    names: frozenset[str]


def document(program: Program) -> Document:
    own_indices = {t.name: natural_indices(t.statements[0]) for t in program.defined if t.statements}
    program = simplify(program)
    recurrent = recurrent_tensors(program)
    stepped = (solved(program.tensors[name], program.facts) for name in recurrent)
    program = program.with_tensors(t.with_statements(map(_without_labels, t.statements)) for t in stepped)
    sharing = Sharing(program)
    program = inline(sharing.in_statements(), lambda tensor, _: tensor.generated and is_copy(tensor))
    checks = Checks(program)
    live = program.pruned().tensors.values()  # with what only the checks read, since they may have to be stated
    program = replace(program, tensors={t.name: t for t in live if t.reduction is not Reduction.FAULT})
    program = program.with_tensors(solved(tensor, program.facts) for tensor in program.defined)
    return _Equations(program, checks, own_indices).document(sharing)


def solved(tensor: Tensor, facts: Sequence[Expr]) -> Tensor:
    """With distinct bare indices on the left of every statement."""
    if tensor.reduction not in _SOLVABLE and all(statement.is_gather for statement in tensor.statements):
        return tensor
    return tensor.with_statements(new for old in tensor.statements for new in gather(old, tensor.shape, facts))


def _without_labels(statement: Statement) -> Statement:
    """Where `label[n] == i`, h[label[n]-1] is h[i-1], which shows its place in a recurrence's order."""
    for condition in statement.conditions:
        match condition:
            case Apply("eq0", (gap,)) if not gap.indices.isdisjoint(statement.subscripts):
                terms = linear_form(gap)[0]
                labels = [term for term in terms if term.has_reads]
                if len(labels) == 1 and abs(sign := terms[labels[0]]) == 1:
                    statement = statement.substitute({labels[0]: labels[0] - sign * gap}).where(condition)
    return statement


class _Equations(Translator):
    """Keeps every read within what the language allows, and notes the uses of each index that is in scope."""

    def __init__(self, program: Program, checks: Checks, own_indices: Mapping[str, Sequence[Index]]) -> None:
        super().__init__(Names(program))
        self.program, self.checks, self.own_indices = program, checks, own_indices
        self.recurrences = recurrent_tensors(program)
        self.nested = _single_use_reductions(program)
        self.needed = list(program.outputs)
        self.uses: dict[Index, list[Use]] = {}
        self.parameters: dict[Read, str] = {}
        self.recurrence: int | None = None
        self.nesting = 0

    def document(self, sharing: Sharing) -> Document:
        program, scope = self.program, Scope()
        equations: dict[str, tree.Equation] = {}
        inputs = set(program.inputs)
        on_data = []
        while True:
            while self.needed:
                if (name := self.needed.pop()) not in equations and name not in inputs:
                    equations[name] = self._equation(program.tensors[name])
            if (check := self.checks.take_unstated_check()) is None:
                break
            on_data.append(self._requirement(check))
        functions: list[list[tree.Equation]] = []
        while len(functions) < len(self.names.functions):
            functions.append(self._function(self.names.functions[len(functions)], sharing))
        declared = (program.tensors[name] for name in program.inputs)
        return Document(
            tuple(tree.Name(self.names.tensor(t.name), self.nodes(t.shape, scope), t.kind) for t in declared),
            tuple((self.names.size(size.name), size.default) for size in program.sizes if size.keyword),
            (*self.nodes(self.checks.unstated_facts(), scope), *reversed(on_data)),
            tuple(equation for group in reversed(functions) for equation in group),
            tuple(equations[name] for group in tensor_components(program) for name in group if name in equations),
            tuple(map(self.names.tensor, program.outputs)),
            frozenset(self.names.taken),
        )

    def _requirement(self, check: Statement) -> tree.Node:
        """`min_n (0 <= id[n] < V)`, which is true where the check passes."""
        self.recurrence, scope = None, Scope(self.program.facts)
        if not check.indices:
            return self.node(negate(all_of(*check.conditions)), scope)
        indices = self._open(check.indices)
        conditions = _at(check, (), indices).conditions
        failure = next((c for c in reversed(conditions) if _is_bounded(indices, conditions, but=c)), TRUE)
        domain = [condition for condition in conditions if condition is not failure]
        return self._reduce(Reduction.MIN, indices, domain, negate(failure), scope)

    def _function(self, function: UserFunction, sharing: Sharing) -> list[tree.Equation]:
        self.parameters = {}
        for parameter in function.parameters:
            taken = {*self.parameters.values(), *self.names.bare, *CONSTANTS}
            self.parameters[parameter] = fresh_name(identifier(parameter.tensor), taken)
        scope = Scope(self.program.facts)
        parameters = self.nodes(function.parameters, scope)
        head = tree.Applied(self.names.function(function), parameters, Kind.REAL, built_in=False)
        targets = [head, *(tree.Applied("diff", (head, parameters[n]), Kind.REAL) for n in function.partials)]
        values = self.nodes(sharing.in_function([function.body, *function.partials.values()]), scope)
        return list(map(tree.Equation, targets, values))

    def _equation(self, tensor: Tensor) -> tree.Equation:
        self.recurrence = self.recurrences.get(tensor.name)
        wanted = natural_indices(tensor.statements[0]) if tensor.statements else fresh_indices(tensor.rank)
        indices = self._open(self.own_indices.get(tensor.name, wanted))
        scope = Scope(self.program.facts).given(tensor.contains(indices))
        value = self._element(tensor, indices, scope)
        ends = map(unclamped, tensor.shape)
        bindings = [
            self._close(index, Const(0), end, scope, strict=True) for index, end in zip(indices, ends, strict=True)
        ]
        return tree.Equation(tree.Name(self.names.tensor(tensor.name), tuple(bindings), tensor.kind), value)

    def _open(self, wanted: Sequence[Index], spare: Sequence[Index] = ()) -> tuple[Index, ...]:
        """Brings indices into scope, under their own names unless those would hide something."""
        hidden = {*self.uses, *map(Index, self.names.bare), *map(Index, CONSTANTS)}
        opened = []
        for index in wanted:
            others = (other for other in spare if other not in wanted)
            choices = itertools.chain([index], others, fresh_indices(1, (*hidden, *wanted)))
            opened.append(next(c for c in choices if c not in hidden and identifier(c.name) == c.name))
            hidden.add(opened[-1])
            self.uses[opened[-1]] = []
        return tuple(opened)

    def _close(self, index: Index, lower: Expr, upper: Expr, scope: Scope, strict: bool = False) -> tree.Binding:
        """Takes an index out of scope, now that its uses are known."""
        end = None if is_inferred(upper, self.uses.pop(index)) else upper
        return binding(index, lower, end, lambda bound: self.node(bound, scope.testing(bound)), strict)

    def _element(self, tensor: Tensor, subscripts: Sequence[Expr], scope: Scope) -> tree.Node:
        """The formula for one element, which lies inside the tensor."""
        statements = list(tensor.statements)
        if tensor.reduction is Reduction.SUM:
            loopless = merge_alike(_at(s, subscripts) for s in statements if not s.reduced)
            statements = [*loopless, *(s for s in statements if s.reduced)]
        elif not statements:
            statements = [Statement((), (), (FALSE,), Const((False, 0, 0.0, 0j)[tensor.kind]))]
        terms = [self._term(tensor.reduction, statement, subscripts, scope) for statement in statements]
        return tree.with_kind(_combined(tensor.reduction, terms), tensor.kind)

    def _term(self, reduction: Reduction, statement: Statement, subscripts: Sequence[Expr], scope: Scope) -> tree.Node:
        spare = [index for index in statement.subscripts if isinstance(index, Index)]
        inner = self._open(statement.reduced, spare)
        statement = _at(statement, subscripts, inner)
        outer, conditions = split_conditions(inner, statement.conditions, scope.known)
        if not inner and (outer is TRUE or (reduction is Reduction.SUM and not self._may_order(outer, statement))):
            body = statement.body
            return self.node(body, scope) if outer is TRUE else self.choice(outer, body, None, scope)
        if not inner:  # a loop of one step or none, which spells the identity of every reduction
            inner = self._open([Index("k")])
            conditions = (in_range(inner[0], Const(1)),)
        if outer is TRUE or reduction is not Reduction.SUM or not statement.indices:
            return self._reduce(reduction, inner, conjuncts(outer, *conditions), statement.body, scope)
        value = self._reduce(reduction, inner, conditions, statement.body, scope.under(outer))
        return tree.cases(value, self.node(outer, scope.testing(outer)), ZERO)

    def _may_order(self, condition: Expr, statement: Statement) -> bool:
        """Whether the order of a recurrence may rest on data, as on `parent[i] < i`, which only a `|` can say."""
        tests = (c for c in conjuncts(condition) if isinstance(c, Apply) and c.op in ("ge0", "eq0") and c.has_reads)
        on_other_data = [test for test in tests if not any(map(self._is_recurrent, reads(test)))]
        return bool(on_other_data) and any(map(self._is_recurrent, statement.reads))

    def _is_recurrent(self, read: Read) -> bool:
        return self.recurrence is not None and self.recurrences.get(read.tensor) == self.recurrence

    def _reduce(
        self, reduction: Reduction, indices: Sequence[Index], conditions: Sequence[Expr], body: Expr, scope: Scope
    ) -> tree.Node:
        loops, guards = stated_loops(indices, conditions, scope.known)
        scopes = list(itertools.accumulate(loops, lambda outer, loop: outer.given(*loop.bounds), initial=scope))
        test = self.conjunction(guards, scopes[-1].testing(*guards)) if guards else None
        value = self.node(body, scopes[-1].under(*guards))
        steps = reversed(list(zip(loops, scopes, strict=False)))  # an inner bound is a use of the outer indices
        bindings = tuple(reversed([self._close(loop.index, loop.lower, loop.upper, at) for loop, at in steps]))
        if reduction is Reduction.SUM and isinstance(value, tree.Negative):
            return tree.Negative(tree.Reduce("sum", bindings, test, value.operand))
        if reduction is not Reduction.SUM and body.kind is Kind.REAL:
            value = tree.with_kind(value, Kind.REAL)  # integers have other identities, and their products overflow
        return tree.Reduce(reduction.value, bindings, test, value)

    def read(self, read: Read, scope: Scope) -> tree.Node:
        if read in self.parameters:
            return tree.Name(self.parameters[read], (), read.kind)
        tensor = self.program.tensors[read.tensor]
        is_safe = self.checks.is_safe(read, tensor.shape, scope.known)
        if tensor.derivative is not None:
            return self._derivative(tensor, read, scope, is_safe)
        if (
            is_safe
            and read.tensor in self.nested
            and self.nesting < _MAX_NESTING
            and all(is_shift(at) and not at.has_reads for at in read.args)
        ):
            self.nesting += 1
            node = self._element(tensor, read.args, scope)
            self.nesting -= 1
            return node
        if not is_safe:
            return self._pad(read, (), scope)
        self.checks.note_unpadded(read, tensor.shape, scope.known)
        return self._access(read, scope)

    def _access(self, read: Read, scope: Scope, is_padded: bool = False) -> tree.Node:
        self.needed.append(read.tensor)
        is_recurrent, shape = self._is_recurrent(read), self.program.tensors[read.tensor].shape
        if is_padded or not is_recurrent:  # `pad` covers a bare index only if that has a stated bound
            for axis, (subscript, extent) in enumerate(zip(read.args, shape, strict=True)):
                for index in () if subscript.has_reads else subscript.indices:
                    is_guarded = is_padded or index in scope.guarded
                    use = Use((read.tensor, axis), extent, subscript is index, is_guarded, is_recurrent)
                    self.uses[index].append(use)
        return super().read(read, scope.testing(read) if is_padded else scope)

    def _pad(self, read: Read, otherwise: Sequence[Expr], scope: Scope) -> tree.Node:
        args = (self._access(read, scope, is_padded=True), *self.nodes(otherwise, scope.testing(read, *otherwise)))
        return tree.Applied("pad", args, max(map(tree.kind_of, args)))

    def _derivative(self, tensor: Tensor, read: Read, scope: Scope, is_safe: bool) -> tree.Node:
        if not is_safe:
            return super().choice(tensor.contains(read.args), read, None, scope)
        of, by = (self.program.tensors[name] for name in tensor.derivative or ())
        elements = of.read(read.args[: of.rank]), by.read(read.args[of.rank :])
        return tree.Applied("diff", tuple(self._access(element, scope) for element in elements), read.kind)

    def choice(self, condition: Expr, value: Expr, otherwise: Expr | None, scope: Scope) -> tree.Node:
        """`2*X[i-1] if i > 0 else 0` reads better as `2*pad(X[i-1])`."""
        fill = [] if otherwise is None or otherwise in (Const(0), Const(0.0)) else [otherwise]
        factor, read = (1.0, value) if fill else split_coefficient(value)
        if isinstance(read, Read) and read.args and read.tensor not in self.nested and not reads(*fill):
            tensor = self.program.tensors[read.tensor]
            inside = tensor.contains(read.args)
            is_same = implies((*scope.known, inside), condition) and implies((*scope.known, condition), inside)
            if is_same and tensor.derivative is None:
                padded = self._pad(read, fill, scope)
                padded = padded if abs(factor) == 1 else tree.product(self.number(abs(factor)), ("*", padded))
                return tree.Negative(padded) if factor < 0 else padded
        return super().choice(condition, value, otherwise, scope)


def _at(statement: Statement, subscripts: Sequence[Expr], inner: Sequence[Index] = ()) -> Statement:
    """A gather's contribution to one element, with new names for the indices that it reduces over."""
    if not statement.subscripts and statement.indices == tuple(inner):
        return statement
    pairs = [*zip(statement.subscripts, subscripts, strict=False), *zip(statement.reduced, inner, strict=True)]
    changes = {old: new for old, new in pairs if old is not new}
    moved = statement.map(lambda expr: substitute(expr, changes)) if changes else statement
    return replace(moved, subscripts=(), indices=tuple(inner))


def _is_bounded(indices: Sequence[Index], conditions: Sequence[Expr], but: Expr) -> bool:
    try:
        bounded_order(indices, [condition for condition in conditions if condition is not but])
    except UnboundedError:
        return False
    return True


def _combined(reduction: Reduction, terms: Sequence[tree.Node]) -> tree.Node:
    if len(terms) <= 1:
        return terms[0] if terms else ZERO
    if reduction is Reduction.SUM:
        guarded: dict[tree.Node | None, list[tree.Node]] = {}  # terms under the same test share it
        for term in terms:
            match term:
                case tree.Cases(((value, test),), tree.ZERO):
                    guarded.setdefault(test, []).append(value)
                case _:
                    guarded.setdefault(None, []).append(term)
        return _flat_sum(
            tree.cases(_flat_sum(each), test, ZERO) if test else _flat_sum(each) for test, each in guarded.items()
        )
    if reduction is Reduction.PROD:
        return tree.product(terms[0], *(("*", term) for term in terms[1:]))
    return reduce(lambda *args: tree.Applied(reduction.value, args, max(map(tree.kind_of, args))), terms)


def _flat_sum(terms: Iterable[tree.Node]) -> tree.Node:
    return tree.total(part for term in terms for part in (term.terms if isinstance(term, tree.Sum) else (term,)))


def _single_use_reductions(program: Program) -> set[str]:
    """The generated reductions whose name would be written once."""
    mentions = Counter(read.tensor for _, s in program.statements() for read in _written_reads(s.exprs))
    kept = {*program.outputs, *compared_tensors(program), *program.differentiated}
    return {
        tensor.name
        for tensor in program.defined
        if tensor.generated and mentions[tensor.name] == 1 and tensor.name not in kept
        if len(tensor.statements) == 1 and tensor.statements[0].reduced
    }


def _written_reads(exprs: Iterable[Expr]) -> Iterator[Read]:
    """Each read, as often as the text repeats it."""
    pending = list(exprs)
    while pending:
        if isinstance(expr := pending.pop(), Read):
            yield expr
        pending += (arg for arg in expr.args if arg.has_reads)
