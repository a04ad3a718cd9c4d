"""How NumPy covers a statement's domain: which indices are Python loops, array axes or flattened lists of points."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tensorad.emit.numpy.pieces import factors
from tensorad.ir.build import all_of, at_most, conjuncts, less, linear_form, select
from tensorad.ir.domain import implies, is_affine
from tensorad.ir.expr import Apply, Const, Expr, Index, Read, sizes
from tensorad.ir.loops import Loop, UnboundedError, bounded_order, inequalities, loop_nest, solve_for
from tensorad.ir.program import Statement

SHORT = 8  # an index with at most this many values is better looped over than made an axis
NARROW = 64  # a band of at most this width is followed, rather than masked out of its bounding box


@dataclass(frozen=True)
class Range:
    """`lower <= index < upper`."""

    index: Index
    lower: Expr
    upper: Expr

    @property
    def bounds(self) -> tuple[Expr, ...]:
        return conjuncts(at_most(self.lower, self.index), less(self.index, self.upper))

    @property
    def length(self) -> Expr:
        return self.upper - self.lower


@dataclass(frozen=True)
class Frame:
    """A domain, from the outside in.

    Where `entry` holds, for each value of the `taps` at which `tests` hold, the indices of `box` are the axes of
    arrays. The `ragged` ones, whose ranges vary along those axes, become lists of points. `masks` select among them.
    """

    entry: tuple[Expr, ...]
    taps: tuple[Range, ...]
    tests: tuple[Expr, ...]
    box: tuple[Range, ...]
    ragged: tuple[Range, ...]
    masks: tuple[Expr, ...]


def plan(statement: Statement, known: Sequence[Expr]) -> tuple[Statement, Frame]:
    """The statement, perhaps in other coordinates, and its frame."""
    statement = _along_bands(statement)
    with contextlib.suppress(UnboundedError):
        return statement, _frame(statement, _taps(statement), known)
    return statement, _frame(statement, [], known)


def _bounds_of(index: Index, conditions: Iterable[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The inequalities that bound an index from below, and from above."""
    parts = [part for condition in conditions for part in inequalities(condition) if isinstance(part, Apply)]
    slopes = [(part, solve_for(index, part.args[0])[0]) for part in parts]
    return [part for part, slope in slopes if slope > 0], [part for part, slope in slopes if slope < 0]


def _own_range(index: Index, others: Collection[Index], conditions: Iterable[Expr]) -> Range | None:
    """The range that an index has from the conditions that mention none of the others."""
    rest = set(others) - {index}
    own = [c for c in conditions if index in c.indices and rest.isdisjoint(c.indices)]
    try:
        return _range(loop_nest([index], own)[0][0])
    except UnboundedError:
        return None


def _range(loop: Loop) -> Range:
    return Range(loop.index, loop.lower, loop.upper)


def _along_bands(statement: Statement) -> Statement:
    """sum_{i-w <= j <= i} is a sum over the offset j-i+w, which is shorter than the range of j."""
    own = statement.indices
    linking = [c for c in statement.conditions if len(c.indices.intersection(own)) > 1]
    for index in reversed(own) if linking else ():
        below, above = _bounds_of(index, linking)
        for low, high in ((low.args[0], high.args[0]) for low in below for high in above):
            slope, rest = solve_for(index, low)
            width, linked = low + high, low.indices.intersection(own)
            if slope != 1 or not width.indices.isdisjoint(own) or width.has_reads:
                continue
            lengths = [each.length for i in linked if (each := _own_range(i, own, statement.conditions))]
            if isinstance(width, Const):
                longer = (not isinstance(length, Const) or length.value > width.value + 1 for length in lengths)
                is_narrow = width.value < NARROW and all(longer)
            else:
                is_narrow = len(set(lengths)) == 1 and set(sizes(width)).isdisjoint(sizes(*lengths))
            if is_narrow:
                with contextlib.suppress(UnboundedError):  # an offset that is not affine can hide another's bound
                    shifted = statement.substitute({index: index - rest})
                    bounded_order(own, shifted.conditions)
                    return shifted
    return statement


def _taps(statement: Statement) -> list[Index]:
    """The indices to loop over so that a subscript such as `i+k` is a slice; none where a view of windows will do."""
    own = statement.indices

    def coupled(subscripts: Iterable[Expr]) -> list[frozenset[Index]]:
        linear = (frozenset(linear_form(s)[0]).intersection(own) for s in subscripts if not s.has_reads)
        return [frozenset(i for i in own if i in group) for group in linear if len(group) > 1]

    def length(index: Index) -> Expr | None:
        return each.length if (each := _own_range(index, own, statement.conditions)) else None

    def preference(index: Index) -> tuple[int, int]:
        # Of two symbolic ranges, the filter's is taken to be the simpler, and else the inner one.
        match length(index):
            case Const(value):
                return (0, value) if value <= NARROW else (2, value)
            case None:
                return 3, 0
            case extent:
                return 1, len(own) * len(sizes(extent)) - own.index(index)

    written = coupled(statement.subscripts)
    read = coupled(subscript for each in statement.reads for subscript in each.args)
    linking = [c.indices for c in statement.conditions if not c.has_reads]
    # Where some index is not in the windows, BLAS uses each of them many times, which repays copying them.
    reused = any(
        coupled(each.args) and not each.indices.issuperset(own)
        for each in factors(statement.body)[1]
        if isinstance(each, Read)
    )
    taps: list[Index] = []
    for group in dict.fromkeys(written + read):
        while len(free := group.difference(taps)) > 1:
            tap = min((index for index in own if index in free), key=preference)
            is_short = preference(tap) <= (0, SHORT) and bool(statement.reduced) and not reused
            if not (is_short or group in written or any(len(free & link) > 1 for link in linking)):
                break
            taps.append(tap)
    return taps


def _frame(statement: Statement, taps: Sequence[Index], known: Sequence[Expr]) -> Frame:
    conditions = statement.conditions
    vectors = [index for index in statement.indices if index not in taps]
    entry = tuple(c for c in conditions if c.indices.isdisjoint(statement.indices))
    varying = [c for c in conditions if c not in entry]
    entry = tuple(c for c in entry if not implies(known, c))
    loops = tuple(_hull(tap, [*taps[n:], *vectors], varying) for n, tap in enumerate(taps))
    context = [*known, *entry, *(bound for loop in loops for bound in loop.bounds)]
    tests = tuple(c for c in varying if c.indices.isdisjoint(vectors) and not implies(context, c))
    varying = [c for c in varying if not c.indices.isdisjoint(vectors)]

    box: list[Range] = []
    uneven = [index for index in vectors if _is_uneven(index, vectors, varying)]
    even = [c for c in varying if c.indices.isdisjoint(uneven)]
    for index in vectors:
        with contextlib.suppress(UnboundedError):
            box += [] if index in uneven else [_hull(index, [i for i in vectors if i not in uneven], even)]
    try:
        ragged = _ragged([index for index in vectors if all(index is not each.index for each in box)], varying)
    except UnboundedError:  # a bound shows only once an index of the box is eliminated
        box, ragged = [], tuple(map(_range, loop_nest(bounded_order(vectors, varying), varying)[0]))
    context += [*tests, *(bound for each in (*box, *ragged) for bound in each.bounds)]
    masks = tuple(c for c in varying if not implies(context, c))
    loops, ragged = (tuple(_skipping(each, (*tests, *masks)) for each in ranges) for ranges in (loops, ragged))
    return Frame(entry, loops, tests, tuple(box), ragged, masks)


def _skipping(along: Range, conditions: Sequence[Expr]) -> Range:
    """Empty where no point of it can count: there, the data that bound it may be of any size."""
    decided = [c for c in conditions if c.indices <= along.lower.indices | along.upper.indices]
    if not decided or not (along.lower.has_reads or along.upper.has_reads):
        return along
    return replace(along, upper=select(all_of(*decided), along.upper, along.lower))


def _hull(index: Index, unknown: Sequence[Index], conditions: Sequence[Expr]) -> Range:
    """A range that holds whatever the other unknown indices are."""
    if own := _own_range(index, unknown, conditions):
        return own
    usable = [condition for condition in conditions if is_affine(condition, unknown) or inequalities(condition)]
    others = [i for i in unknown if i is not index and any(i in c.indices for c in usable)]
    return _range(loop_nest([index, *others], usable)[0][0])


def _is_uneven(index: Index, vectors: Sequence[Index], conditions: Sequence[Expr]) -> bool:
    """Whether both ends of its range vary irregularly with other indices, as those of a sparse matrix's row do."""
    others = [other for other in vectors if other is not index]
    irregular = [c for c in conditions if index in c.indices and not is_affine(c, others)]
    return all(_bounds_of(index, [c for c in irregular if isinstance(c, Apply) and c.op == "ge0"]))


def _ragged(indices: Sequence[Index], conditions: Sequence[Expr]) -> tuple[Range, ...]:
    """Their ranges, in an order in which each depends only on those before it."""
    found, waiting = [], list(indices)
    while waiting:
        ready = next(filter(None, (_own_range(index, waiting, conditions) for index in waiting)), None)
        found.append(ready or _hull(waiting[0], waiting, conditions))
        waiting.remove(found[-1].index)
    return tuple(found)
