"""Programs: tensors, each defined by statements `T[f(α)] ⊕= e(α)` over a domain of α.

    F[i,j] = sum_k X[i,k]*Y[k,j]    is    F[i,j] += X[i,k]*Y[k,j]    for 0 <= i < M, 0 <= j < N, 0 <= k < K

Statements are flat: a nested reduction is a tensor of its own. The subscripts on the left are arbitrary, so the
adjoint of a read `X[i+k]` is `dX[i+k] += ...` over the primal's own domain, with its Kronecker delta unsolved;
`tensorad.ir.delta` solves it. A program is a set of equations; `tensorad.ir.order` finds an order for them.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from tensorad.errors import Span
from tensorad.ir.build import all_of, conjuncts, in_range
from tensorad.ir.expr import Apply, Expr, Index, Kind, Read, Size, postorder, reads, sizes, substitute
from tensorad.locks import cached_property

MAX_DISJUNCTIONS = 2


class Reduction(enum.Enum):
    """How the contributions to one element combine. An element with none holds the identity."""

    SUM = "sum"  # also a plain definition, which has one contribution per element
    PROD = "prod"
    MAX = "max"
    MIN = "min"
    # A run-time check, as an INT scalar that nothing reads. Its statements' conditions say that a subscript is out of
    # bounds, their bodies are that subscript, and the call fails if there is any contribution at all.
    FAULT = "fault"
    # These exist only until `optimize.expand`. They have one statement, and the last two reduce over one index.
    MEAN = "mean"
    LOGSUMEXP = "logsumexp"
    ARGMAX = "argmax"
    ARGMIN = "argmin"


@dataclass(frozen=True)
class Statement:
    """Contributes `body` to the element at `subscripts`, for all `indices` at which all `conditions` hold.

    The conditions include the loop bounds, which must bound every index; their order means nothing. A contribution to
    an element outside the tensor is dropped.
    """

    subscripts: tuple[Expr, ...]
    indices: tuple[Index, ...]
    conditions: tuple[Expr, ...]
    body: Expr

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.subscripts, *self.conditions, self.body)

    @cached_property
    def reads(self) -> list[Read]:
        return reads(*self.exprs)

    @property
    def reduced(self) -> tuple[Index, ...]:
        """The indices that no subscript on the left mentions."""
        return tuple(i for i in self.indices if not any(i in subscript.indices for subscript in self.subscripts))

    @property
    def is_gather(self) -> bool:
        """Whether the subscripts on the left are distinct bare indices."""
        return len({s for s in self.subscripts if isinstance(s, Index)}) == len(self.subscripts)

    def map(self, change: Callable[[Expr], Expr]) -> Statement:
        subscripts, conditions = tuple(map(change, self.subscripts)), conjuncts(*map(change, self.conditions))
        return Statement(subscripts, self.indices, conditions, change(self.body))

    def substitute(self, replacements: Mapping[Any, Expr], indices: Iterable[Index] | None = None) -> Statement:
        """With subexpressions replaced; `indices` are the new indices, if they change."""
        changed = self.map(lambda expr: substitute(expr, replacements))
        return changed if indices is None else replace(changed, indices=tuple(indices))

    def rename(self, names: Mapping[Index, Index]) -> Statement:
        return self.substitute(names, (names.get(index, index) for index in self.indices))

    def where(self, *conditions: Expr) -> Statement:
        return replace(self, conditions=conjuncts(*self.conditions, *conditions))


@dataclass(frozen=True)
class Tensor:
    """An input, or a tensor that statements define. Its extents are never negative.

    `generated` marks a name that no user chose or should look for: passes inline such tensors freely. With `derivative`
    set to `(Y, X)`, it has no statements and holds `∂Y[i...]/∂X[j...]` at `[i..., j...]`, until `optimize.expand`.
    `note` is, for a FAULT, the read that it checks, as the user wrote it. `order` is n in a part of an nth derivative.
    """

    name: str
    shape: tuple[Expr, ...]
    kind: Kind = Kind.REAL
    statements: tuple[Statement, ...] = ()
    reduction: Reduction = Reduction.SUM
    generated: bool = False
    derivative: tuple[str, str] | None = None
    note: str = ""
    order: int = 0

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def dependencies(self) -> tuple[str, ...]:
        """The names of the tensors that its definition reads."""
        names = (read.tensor for statement in self.statements for read in statement.reads)
        return tuple(dict.fromkeys((*names, *(self.derivative or ()))))

    def read(self, subscripts: Iterable[Expr]) -> Read:
        return Read(self.name, subscripts, self.kind)

    def contains(self, subscripts: Iterable[Expr]) -> Expr:
        """The condition that these subscripts are in bounds."""
        return inside(subscripts, self.shape)

    def with_statements(self, statements: Iterable[Statement]) -> Tensor:
        return replace(self, statements=tuple(statements))


@dataclass(frozen=True)
class SizeParameter:
    """A size of the kernel. One that no input's shape gives is a `keyword` of the call."""

    name: str
    keyword: bool = False
    default: int | None = None


@dataclass(frozen=True)
class Requirement:
    """A condition on the sizes that every call must meet, and what it means in the user's terms when it fails."""

    condition: Expr
    message: str
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """`tensors` has the inputs too. Outputs are distinct, and none is an input."""

    name: str
    sizes: tuple[SizeParameter, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, Tensor]
    requirements: tuple[Requirement, ...] = ()

    @property
    def defined(self) -> list[Tensor]:
        inputs = set(self.inputs)
        return [tensor for tensor in self.tensors.values() if tensor.name not in inputs]

    @property
    def roots(self) -> tuple[str, ...]:
        """What must be computed: the outputs and the run-time checks."""
        return (*self.outputs, *(t.name for t in self.tensors.values() if t.reduction is Reduction.FAULT))

    @property
    def differentiated(self) -> set[str]:
        """The tensors that some `derivative` is of or by, which passes must leave as they are."""
        return {name for tensor in self.tensors.values() for name in tensor.derivative or ()}

    @cached_property
    def facts(self) -> tuple[Expr, ...]:
        """What proofs may assume about the sizes: most of the requirements, but not always all."""
        conditions = conjuncts(*(requirement.condition for requirement in self.requirements))
        # Each disjunction multiplies the cases of every proof.
        alternatives = [c for c in conditions if isinstance(c, Apply) and c.op in ("or", "not")]
        return tuple(condition for condition in conditions if condition not in alternatives[MAX_DISJUNCTIONS:])

    def statements(self) -> Iterator[tuple[Tensor, Statement]]:
        return ((tensor, statement) for tensor in self.tensors.values() for statement in tensor.statements)

    def exprs(self) -> Iterator[Expr]:
        yield from (requirement.condition for requirement in self.requirements)
        for tensor in self.tensors.values():
            yield from tensor.shape
            for statement in tensor.statements:
                yield from statement.exprs

    def with_tensors(self, tensors: Iterable[Tensor]) -> Program:
        """With these tensors added, or in place of those of the same name."""
        return replace(self, tensors={**self.tensors, **{tensor.name: tensor for tensor in tensors}})

    def map_statements(self, change: Callable[[Tensor, Statement], Iterable[Statement]]) -> Program:
        return self.with_tensors(
            tensor.with_statements(new for old in tensor.statements for new in change(tensor, old))
            for tensor in self.defined
        )

    def map_exprs(self, change: Callable[[Expr], Expr]) -> Program:
        """Changes every expression: in statements, shapes and requirements."""
        tensors = (
            replace(t, shape=tuple(map(change, t.shape)), statements=tuple(s.map(change) for s in t.statements))
            for t in self.tensors.values()
        )
        requirements = tuple(replace(r, condition=change(r.condition)) for r in self.requirements)
        return replace(self.with_tensors(tensors), requirements=requirements)

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """These tensors and all that they depend on."""
        return reachable(names, lambda name: self.tensors[name].dependencies)

    def descendants(self, names: Iterable[str]) -> set[str]:
        """These tensors and all that depend on them."""
        readers: dict[str, list[str]] = {name: [] for name in self.tensors}
        for tensor in self.tensors.values():
            for name in tensor.dependencies:
                readers[name].append(tensor.name)
        return reachable(names, readers.__getitem__)

    def pruned(self) -> Program:
        """Without the tensors that no root needs."""
        live = self.ancestors((*self.roots, *self.inputs))
        return replace(self, tensors={name: tensor for name, tensor in self.tensors.items() if name in live})

    def without_checks(self) -> Program:
        """Only what the outputs need."""
        tensors = {name: tensor for name, tensor in self.tensors.items() if tensor.reduction is not Reduction.FAULT}
        return replace(self, tensors=tensors).pruned()

    def only_checks(self) -> Program:
        return replace(self, outputs=()).pruned()

    def with_keyword_sizes(self) -> Program:
        """For a part of a program, whose inputs need not show the sizes."""
        return replace(self, sizes=tuple(SizeParameter(size.name, keyword=True) for size in self.sizes))

    def __reduce__(self) -> tuple[Any, ...]:
        # With every node listed after its arguments, pickling a deep expression does not recurse.
        return _unpickle, (list(postorder(*self.exprs())), *(getattr(self, each.name) for each in fields(self)))

    def __str__(self) -> str:
        lines = [f"{self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}"]
        for tensor in self.tensors.values():
            lines.append(f"{tensor.name}: {tensor.kind.name.lower()}{list(tensor.shape)} {tensor.reduction.value}")
            lines += (
                f"    {list(s.subscripts)} <- {s.body}   for {list(s.indices)} | {', '.join(map(repr, s.conditions))}"
                for s in tensor.statements
            )
        return "\n".join(lines)


def _unpickle(_nodes: list[Expr], *values: Any) -> Program:
    return Program(*values)


def reachable(start: Iterable[str], successors: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(successors(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def inside(subscripts: Iterable[Expr], shape: Iterable[Expr]) -> Expr:
    return all_of(*(in_range(subscript, extent) for subscript, extent in zip(subscripts, shape, strict=True)))


def axes(count: int, first: int = 0) -> tuple[Index, ...]:
    """The indices that stand for a tensor's axes in an expression about any of its elements."""
    return tuple(Index(f"#{position}") for position in range(first, first + count))


def at_element(expr: Expr, subscripts: Sequence[Expr]) -> Expr:
    """An expression in `axes`, for one element."""
    return substitute(expr, dict(zip(axes(len(subscripts)), subscripts, strict=True))) if expr.indices else expr


def elementwise(indices: Sequence[Index], shape: Sequence[Expr], body: Expr) -> Statement:
    """The statement that defines each element of a tensor of this shape as `body`."""
    return Statement(tuple(indices), tuple(indices), conjuncts(inside(indices, shape)), body)


def _names_like(wanted: str) -> Iterator[str]:
    yield wanted
    for number in itertools.count(2):
        yield f"{wanted}{'_' * wanted[-1].isdigit()}{number}"


def fresh_name(wanted: str, taken: Container[str]) -> str:
    return next(name for name in _names_like(wanted) if name not in taken)


class Namespace:
    """The names that are spoken for. `fresh` gives what `fresh_name` would, but tries no number twice."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._candidates: dict[str, Iterator[str]] = {}

    def take(self, *names: str) -> None:
        self._taken.update(names)

    def fresh(self, wanted: str) -> str:
        candidates = self._candidates.setdefault(wanted, _names_like(wanted))
        self._taken.add(name := next(name for name in candidates if name not in self._taken))
        return name


def fresh_indices(count: int, taken: Iterable[Index] = ()) -> tuple[Index, ...]:
    """Indices with the letters that a person would pick."""
    names = {index.name for index in taken}
    letters = itertools.chain("ijklmnpqrs", (f"i{n}" for n in itertools.count(1)))
    return tuple(itertools.islice((Index(letter) for letter in letters if letter not in names), count))


def stride_sizes(program: Program) -> set[str]:
    """The sizes that multiply or divide an index in an integer position, which C needs as constants."""
    positions = [e for _, s in program.statements() for e in (*s.subscripts, *s.conditions, *s.reads)]
    found: list[Size] = []
    for node in postorder(*positions, enter=lambda node: not (isinstance(node, Apply) and node.op == "float")):
        if isinstance(node, Apply) and node.op in ("imul", "floordiv") and node.indices and not node.has_reads:
            found += sizes(*(arg for arg in node.args if not arg.indices))
    return {size.name for size in found}
