"""The code for pieces that share a frame: its loops, then an assignment for each piece."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from tensorad.emit.numpy.access import Access, covers
from tensorad.emit.numpy.code import Axes, Level, Lines, Value, listed
from tensorad.emit.numpy.expressions import DTYPES, Scope
from tensorad.emit.numpy.frames import Frame, Range
from tensorad.emit.numpy.pieces import Piece, overlap
from tensorad.emit.numpy.products import Contribution, combiner, has_windows
from tensorad.ir.build import all_of, at_most, equal, less, linear_form, nonnegative
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, postorder, substitute
from tensorad.ir.loops import Loop, solve_for
from tensorad.ir.program import Reduction, Tensor

MAX_COMPARED = 8  # pieces of one tensor that are searched for an overlap


@dataclass
class Storage:
    """What the code so far has done to the tensors. One that `may_be_view` is written once and is no output."""

    may_be_view: Collection[str]
    allocated: set[str] = field(default_factory=set)
    written: dict[str, list[Piece]] = field(default_factory=dict)

    def allocation(self, scope: Scope, tensor: Tensor) -> str:
        """The line that fills a tensor with its reduction's identity."""
        self.allocated.add(tensor.name)
        identity, dtype = combiner(tensor).identity, DTYPES[tensor.kind]
        shape = scope.scalar(tensor.shape[0]) if tensor.rank == 1 else listed(map(scope.scalar, tensor.shape))
        array = f"np.zeros({shape}, {dtype})" if identity == "0" else f"np.full({shape}, {identity}, {dtype})"
        return f"{scope.names.tensor(tensor.name)} = {array if tensor.rank else f'{dtype}({identity})'}"


class Block:
    """Writes the pieces into `scope.lines`. `defined` are the tensors that it creates, with no allocation before."""

    def __init__(self, scope: Scope, storage: Storage, frame: Frame, pieces: Sequence[Piece]) -> None:
        self.scope, self.storage, self.frame, self.pieces = scope, storage, frame, pieces
        self.lines: Lines = scope.lines
        self.in_loop = bool(frame.taps) or any(condition.indices for condition in scope.known)
        self.blocked: Axes = ()
        self.may_define = False
        self.defined: list[Tensor] = []

    def write(self) -> None:
        scope, frame = self.scope, self.frame
        is_flat = not frame.taps and not any(map(self._needs_name, frame.box))
        with ExitStack() as nest:
            self._enter_if(nest, () if is_flat else frame.entry)
            for tap in frame.taps:
                header = f"for {scope.names.variable(tap.index)} in {python_range(scope, tap)}"
                nest.enter_context(self.lines.under(header))
                scope.known += tap.bounds
            self._enter_if(nest, frame.tests)
            self.may_define = is_flat or not (frame.entry or frame.taps)
            self._write_guarded(frame.entry if is_flat else ())

    def _write_guarded(self, conditions: Sequence[Expr]) -> None:
        """The box, under these conditions and under a test of each axis that turns out to need some points."""
        scope = self.scope
        box = [self._named(along) if self._needs_name(along) else along for along in self._in_memory_order()]
        tests = [scope.value(condition).at(Level.AND) for condition in conditions]
        scope.known += conditions
        filled = {along.index: less(along.lower, along.upper) for along in box}
        doubtful = {axis: scope.scalar(test) for axis, test in filled.items() if not scope.is_certain(test)}
        start = len(self.lines)
        self._write_box(box)
        tests += [test for axis, test in doubtful.items() if axis in scope.nonempty and axis not in self.blocked]
        if tests:
            self.lines.indent(start, "if " + " and ".join(dict.fromkeys(tests)))
        if tests and self.defined:
            with self.lines.under("else"):
                outside = Scope(scope.names, scope.tensors, (), self.lines)
                for tensor in self.defined:
                    self.lines.add(self.storage.allocation(outside, tensor))

    def _accesses(self) -> list[tuple[Expr, ...]]:
        statements = [piece.statement for piece in self.pieces]
        return [each for s in statements for each in (s.subscripts, *(read.args for read in s.reads))]

    def _in_memory_order(self) -> list[Range]:
        """The box, with the axes last that are only ever the last of a tensor."""
        outer = {index for subscripts in self._accesses() for each in subscripts[:-1] for index in each.indices}
        return sorted(self.frame.box, key=lambda along: along.index not in outer)

    def _enter_if(self, nest: ExitStack, conditions: Sequence[Expr]) -> None:
        if conditions:
            nest.enter_context(self.lines.under(f"if {self.scope.scalar(all_of(*conditions))}"))
            self.scope.known += conditions

    def _needs_name(self, along: Range) -> bool:
        """Whether its ends take some computing. A list of points uses the index's name for an array."""
        terms = (term for end in (along.lower, along.upper) for term in linear_form(end)[0])
        return not self.frame.ragged and any(term.has_reads or (term.indices and term.args) for term in terms)

    def _named(self, along: Range) -> Range:
        """The same range, as a slice with the index's name."""
        scope, named = self.scope, _as_slice(along.index)
        ends = f"{scope.scalar(along.lower)}, {scope.scalar(along.upper)}"
        self.lines.add(f"{scope.names.variable(along.index)} = slice({ends})")
        scope.known += (equal(named.lower, along.lower), equal(named.upper, along.upper))
        return named

    def _write_box(self, box: Sequence[Range]) -> None:
        scope = self.scope
        for along in box:
            scope.add_axis(along)
        with ExitStack() as nest:
            for along in self.frame.ragged:
                self._enter_ragged(nest, along)
            checks = [piece for piece in self.pieces if piece.tensor.reduction is Reduction.FAULT]
            parts = {p: Contribution(scope, p, self.frame.masks) for p in self.pieces if p not in checks}
            roots = [root for part in parts.values() for root in part.roots]
            roots += [root for piece in checks for root in (all_of(*self.frame.masks), piece.statement.body)]
            self._enter_blocks(nest, roots, list(parts.values()))
            scope.index_arrays_are_named = not self.frame.ragged
            scope.will_need([*roots, *(subscript for piece in parts for subscript in piece.statement.subscripts)])
            for piece in self.pieces:
                if piece in parts:
                    self._assign(piece, parts[piece])
                else:
                    self._check(piece)

    def _enter_ragged(self, nest: ExitStack, along: Range) -> None:
        scope = self.scope
        axes = scope.axes_of(along.lower, along.upper)
        outer = [index for index in (*scope.box, *scope.points) if scope.points.get(index, index) in axes]
        arguments = ", ".join(scope.value(expr).aligned(axes).code for expr in (along.lower, along.upper, *outer))
        targets = listed(scope.names.variable(index) for index in (along.index, *outer))
        nest.enter_context(self.lines.under(f"for {targets[1:-1]} in _ragged({arguments})"))
        scope.flatten(along, outer)

    def _enter_blocks(self, nest: ExitStack, roots: Sequence[Expr], parts: Sequence[Contribution]) -> None:
        """Cuts the box into blocks if a temporary would be larger than any tensor in sight, or half of it unused."""
        scope = self.scope
        stored = [set(scope.axes_of(*args)) for args in self._accesses() if _is_plain(scope, args)]
        sizes = [set(scope.axes_of(root)) for root in roots] + [set(part.kept) for part in parts]
        large = [axes for axes in sizes if len(axes) > 1 and not any(axes <= each for each in stored)]
        triangles = [mask.args[0] for mask in self.frame.masks if _is_triangle(scope, mask)]
        computed: list[Expr] = [each for part in parts for each in part.operands if isinstance(each, Apply)]
        computed += (part.operands[0] for part in parts if part.masks and not part.is_contraction)
        spans = (set(scope.axes_of(each)) for each in computed)
        large += (axes for axes in spans if any(axes.issuperset(scope.axes_of(side)) for side in triangles))
        if not large or scope.points:
            return
        self.blocked = tuple(axis for axis in scope.axes if any(axis in axes for axes in large))
        contractions = [part for part in parts if part.is_contraction]
        for_blas = any(set(scope.axes) not in large or has_windows(scope, part.operands) for part in contractions)
        ranges = [scope.box[axis] for axis in self.blocked]
        slices = [
            _as_slice(Index(f"{each.index.name}#block") if scope.slice_name(each) else each.index) for each in ranges
        ]
        targets = ", ".join(scope.names.variable(each.index) for each in slices)
        header = f"for {targets} in _blocks({', '.join(map(scope.span, ranges))}{', for_blas=True' * for_blas})"
        nest.enter_context(self.lines.under(header))
        for each, block in zip(ranges, slices, strict=True):
            scope.known += at_most(each.lower, block.lower), less(block.lower, block.upper)
            scope.known.append(at_most(block.upper, each.upper))
            scope.add_axis(Range(each.index, block.lower, block.upper))
        for side in triangles:
            if set(scope.axes_of(side)) <= set(self.blocked):
                self._trim(nest, side)

    def _trim(self, nest: ExitStack, side: Expr) -> None:
        """Shortens a block's last axis to where `side >= 0` can hold, which halves the work on a triangle."""
        scope = self.scope
        *others, last = (scope.box[axis] for axis in scope.axes_of(side))
        corner = {each.index: each.upper - 1 if solve_for(each.index, side)[0] > 0 else each.lower for each in others}
        loop = Loop(last.index, (*last.bounds, nonnegative(substitute(side, corner))))
        self.lines.add(f"{scope.slice_name(last)} = slice({scope.scalar(loop.lower)}, {scope.scalar(loop.upper)})")
        nest.enter_context(self.lines.under(f"if {scope.scalar(less(last.lower, last.upper))}"))

    def _assign(self, piece: Piece, part: Contribution) -> None:
        scope, tensor, frame = self.scope, piece.tensor, self.frame
        value = part.value(self.in_loop or bool(self.blocked))
        earlier = self.storage.written.setdefault(tensor.name, [])
        if tensor.name not in self.storage.allocated and not earlier and self._is_whole(piece, value):
            self._define(piece, value)
        else:
            access = Access(scope, tensor, piece.statement.subscripts)
            once = not (frame.taps or frame.ragged or frame.masks) and set(self.blocked) <= set(part.kept)
            first = len(earlier) <= MAX_COMPARED and not any(overlap(each, piece, scope.known) for each in earlier)
            operator = "=" if once and first else part.combiner.operator
            self.lines.add(access.write(operator, part.combiner.ufunc, value))
        earlier.append(piece)

    def _is_whole(self, piece: Piece, value: Value) -> bool:
        """Whether the value is the whole tensor."""
        frame, statement, box = self.frame, piece.statement, self.scope.box
        if not self.may_define or frame.ragged or self.blocked or not statement.is_gather:
            return False
        if any(read.tensor == piece.tensor.name for read in statement.reads):
            return False
        axes = zip(statement.subscripts, piece.tensor.shape, strict=True)
        fills = all(index in value.axes and covers(self.scope, box[index], extent) for index, extent in axes)
        return fills and statement.body.kind is piece.tensor.kind

    def _define(self, piece: Piece, value: Value) -> None:
        tensor = piece.tensor
        value = value.transposed(tuple(index for index in piece.statement.subscripts if isinstance(index, Index)))
        if not tensor.rank:
            is_scalar = tensor.kind >= Kind.REAL and not value.code.startswith("np.where")
            code = value.code if is_scalar else f"{DTYPES[tensor.kind]}({value.code})"
        else:
            is_safe = value.fresh or tensor.name in self.storage.may_be_view
            code = value.code if is_safe else f"{value.at(Level.ATOM)}.copy()"
        self.lines.add(f"{self.scope.names.tensor(tensor.name)} = {code}")
        self.defined.append(tensor)
        self.storage.allocated.add(tensor.name)

    def _check(self, piece: Piece) -> None:
        scope, statement = self.scope, piece.statement
        scope.nonempty.update(scope.axes)
        bad = scope.value(all_of(*self.frame.masks))
        bad = self.lines.named(bad) if bad.fresh and self.frame.masks else bad
        sources = list(_sources(statement.body)) or [read for c in statement.conditions for read in _sources(c)]

        def there(expr: Expr) -> str:
            return scope.value(expr).aligned(scope.axes).code

        with ExitStack() as nest:
            if self.frame.masks:
                nest.enter_context(self.lines.under(f"if {bad.code}{'.any()' * bool(bad.axes)}"))
            elements = [listed([repr(read.tensor), *map(there, (read, *read.args))]) for read in dict.fromkeys(sources)]
            arguments = [repr(piece.tensor.note), bad.aligned(scope.axes).code, there(statement.body), *elements]
            self.lines.add(f"raise _out_of_bounds({', '.join(arguments)})")


def _sources(expr: Expr) -> Iterator[Read]:
    """The elements from which a value is computed."""
    return (node for node in postorder(expr, enter=lambda node: not isinstance(node, Read)) if isinstance(node, Read))


def _is_plain(scope: Scope, subscripts: Sequence[Expr]) -> bool:
    """Whether an access touches no more elements than its tensor has, give or take a constant factor."""
    return all(len(axes := scope.axes_of(s)) <= 1 and not (axes and s.has_reads) for s in subscripts)


def _is_triangle(scope: Scope, mask: Expr) -> bool:
    """Whether it is a linear inequality between axes."""
    if not (isinstance(mask, Apply) and mask.op == "ge0") or mask.has_reads:
        return False
    axes = scope.axes_of(mask)
    return len(axes) > 1 and all(solve_for(axis, mask.args[0])[0] for axis in axes)


def _as_slice(index: Index) -> Range:
    return Range(index, Index(f"{index.name}.start"), Index(f"{index.name}.stop"))


def python_range(scope: Scope, along: Range, descending: bool = False) -> str:
    if descending:
        return f"range({scope.scalar(along.upper - 1)}, {scope.scalar(along.lower - 1)}, -1)"
    ends = (along.upper,) if along.lower is Const(0) else (along.lower, along.upper)
    return f"range({', '.join(map(scope.scalar, ends))})"
