"""Expressions of the loop IR as C, on scalars and on the prelude's vectors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tensorad.emit.c.names import Names
from tensorad.ir.build import TRUE, affine, ceildiv, floordiv, linear_form, maximum, minimum, select
from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Kind, Read, Variable, postorder, sizes
from tensorad.ir.loops import solve_for
from tensorad.optimize.estimate import whole_exponent
from tensorad.schedule.machine import LANES
from tensorad.schedule.storage import Buffer

ATOM, UNARY, PRODUCT, SUM, COMPARISON, CONJUNCTION, CHOICE = range(7)  # from the tightest binding
FAR = 2**62  # beyond any index, and yet safe to add one to
MAX_INLINE = 70  # characters
SCALAR_TYPES = {Kind.BOOL: "int", Kind.INT: "int64_t", Kind.REAL: "ta_real"}

_INFIX = {"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT), "imul": ("*", PRODUCT)}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}


@dataclass(frozen=True)
class Text:
    code: str
    level: int = ATOM

    def within(self, level: int) -> str:
        """In brackets, if it binds less tightly than `level` allows."""
        return self.code if self.level <= level else f"({self.code})"


def infix(a: Text, symbol: str, b: Text, level: int) -> Text:
    space = "" if level == PRODUCT else " "
    return Text(f"{a.within(level)}{space}{symbol}{space}{b.within(level - 1)}", level)


def call(function: str, *args: Text) -> Text:
    return Text(f"{function}({', '.join(arg.code for arg in args)})")


class Expressions:
    """Spells expressions for one straight piece of code. Shared values go into variables, declared in `lines`."""

    def __init__(
        self,
        roots: Iterable[Expr],
        names: Names,
        buffers: Mapping[str, Buffer],
        single: bool,
        vector: Index | None = None,
    ) -> None:
        self.names, self.buffers, self.single, self.vector = names, buffers, single, vector
        self.innermost: Index | None = None  # what depends on it is loaded anew in each iteration
        self.lines: list[str] = []
        self._texts: dict[tuple[Expr, bool], Text] = {}
        roots = list(roots)
        self._uses = Counter(roots)
        self._uses.update(arg for node in postorder(*roots) for arg in node.args)

    def varies(self, node: Expr) -> bool:
        return self.vector in node.indices

    def value(self, node: Expr) -> Text:
        """A vector or a mask if it varies along the vector index, else a scalar."""
        if node.depth > 40:  # from the leaves up, so as not to recurse deeply
            for inner in postorder(node, enter=lambda each: (each, False) not in self._texts):
                if inner.depth % 20 == 0 and inner.kind is Kind.REAL and not isinstance(inner, Read):
                    self._text(inner, False)
        return self._text(node, False)

    def lanes(self, node: Expr) -> Text:
        """As a vector or a mask, even if it does not vary."""
        if self.varies(node):
            return self.value(node)
        return call("ta_mask_splat" if node.kind is Kind.BOOL else "ta_splat", self.value(node))

    def named(self, text: Text, type_name: str, hint: str = "v") -> Text:
        name = self.names.fresh(hint)
        self.lines.append(f"const {type_name} {name} = {text.code};")
        return Text(name)

    def _text(self, node: Expr, in_lane: bool) -> Text:
        """`in_lane` asks for the scalar in the lane called `lane`."""
        in_lane = in_lane and self.varies(node)
        if (node, in_lane) not in self._texts:
            if in_lane and (node.kind is Kind.REAL or (isinstance(node, Apply) and node.op in _COMPARISONS)):
                whole = self._text(node, False)
                whole = whole if whole.code.isidentifier() else self._variable(node, whole)
                text = (
                    Text(f"{whole.code}[lane]") if node.kind is Kind.REAL else Text(f"ta_lane_on({whole.code}, lane)")
                )
            elif in_lane and isinstance(node, Apply) and node.op == "int":  # once, for all the lookups that use it
                reals, name = self._text(node.args[0], False), self.names.fresh("whole")
                self.lines += [f"int64_t {name}[TA_LANES];", f"ta_to_ints({name}, {reals.code});"]
                text = Text(f"{name}[lane]")
            else:
                text = self._vector(node) if self.varies(node) and not in_lane else self._scalar(node, in_lane)
                costly = node.kind is not Kind.INT or node.has_reads or len(text.code) > MAX_INLINE // 2
                shared = self._uses[node] > 1 and costly and not isinstance(node, Const)
                if not (in_lane or text.code.isidentifier()) and (shared or len(text.code) > MAX_INLINE):
                    text = self._variable(node, text)
            self._texts[node, in_lane] = text
        return self._texts[node, in_lane]

    def _variable(self, node: Expr, text: Text) -> Text:
        vectors = {Kind.BOOL: "ta_mask", Kind.REAL: "ta_vec"}
        type_name = vectors[node.kind] if self.varies(node) else SCALAR_TYPES[node.kind]
        is_load = isinstance(node.args[1] if isinstance(node, Apply) and node.op == "select" else node, Read)
        is_reused = self.innermost in node.indices and self._uses[node] > 1
        if is_load and is_reused and node.kind is Kind.REAL and self.varies(node):
            text = call("ta_keep", text)
        hint = f"{node.tensor.strip('#')}_" if isinstance(node, Read) else "m" if node.kind is Kind.BOOL else "v"
        self._texts[node, False] = self.named(text, type_name, hint.split("#")[0])
        return self._texts[node, False]

    # Scalars

    def _scalar(self, node: Expr, in_lane: bool) -> Text:
        def text(arg: Expr) -> Text:
            return self._text(arg, in_lane)

        match node:
            case Const(value):
                return self._constant(value)
            case Variable():
                plain = "TA_LANES" if node is LANES else self.names.of(node)
                return Text(f"{plain} + lane", SUM) if in_lane else Text(plain)
            case Affine():
                return self._affine(node, in_lane)
            case Read():
                return self.element(node, in_lane)
            case Apply("select", (condition, Read() as read, Const(0) as zero)):
                return _choice(text(condition), self.element(read, in_lane), text(zero))
            case Apply("select" | "when", (condition, a, *b)):
                return _choice(text(condition), text(a), text(b[0] if b else Const(0.0 if a.kind is Kind.REAL else 0)))
            case Apply("ge0" | "eq0" as op, (value,)):
                return self._test(op, value, in_lane)
            case Apply("not", (inner,)):
                return Text(f"!{text(inner).within(ATOM)}", UNARY)
            case Apply("and" | "or" as op, args):
                return Text(
                    (" && " if op == "and" else " || ").join(text(a).within(COMPARISON) for a in args), CONJUNCTION
                )
            case Apply("lt" | "le" | "eq" as op, (a, b)):
                return Text(f"{text(a).within(SUM)} {_COMPARISONS[op]} {text(b).within(SUM)}", COMPARISON)
            case Apply("float", (inner,)):
                return Text(f"(ta_real){text(inner).within(UNARY)}", UNARY)
            case Apply("neg", (inner,)):
                return Text(f"-{text(inner).within(ATOM)}", UNARY)
            case Apply("computed", (inner,)):
                return text(inner)
            case Apply("imul", (a, b)) if node.has_reads:
                return call("ta_imul", text(a), text(b))
            case Apply(op, (a, b)) if op in _INFIX:
                return infix(text(a), _INFIX[op][0], text(b), _INFIX[op][1])
        assert isinstance(node, Apply), node
        return call("ta_to_int" if node.op == "int" else f"ta_{node.op}", *map(text, node.args))

    def _constant(self, value: float) -> Text:
        if isinstance(value, int):
            return Text(str(max(min(int(value), 2**63 - 1), 1 - 2**63)), UNARY if value < 0 else ATOM)
        with np.errstate(over="ignore", under="ignore"):
            rounded = np.float32(value) if self.single else np.float64(value)
        if not math.isfinite(rounded):
            return Text(
                {"inf": "(ta_real)INFINITY", "-inf": "-(ta_real)INFINITY"}.get(str(rounded), "(ta_real)NAN"), UNARY
            )
        return Text(f"{rounded}{'f' * self.single}", UNARY if np.signbit(rounded) else ATOM)

    def _affine(self, node: Expr, in_lane: bool) -> Text:
        terms, constant = linear_form(node)
        parts = []
        for term, c in terms.items():
            text = self._text(term, in_lane)
            if abs(c) > 1:
                factor = self._constant(abs(c))
                text = call("ta_imul", factor, text) if term.has_reads else infix(factor, "*", text, PRODUCT)
            parts.append((c > 0, text))
        parts += [(constant > 0, self._constant(abs(constant)))] * (constant != 0)
        parts.sort(key=lambda part: not part[0])
        if node.has_reads and not any(isinstance(term, Index) for term in terms):  # any value may overflow
            wrapping = " ".join(f"{'+' if plus else '-'} (uint64_t){part.within(UNARY)}" for plus, part in parts)
            return Text(f"(int64_t)({wrapping.removeprefix('+ ')})", UNARY)
        result = parts[0][1] if parts[0][0] else Text(f"-{parts[0][1].within(ATOM)}", UNARY)
        for positive, part in parts[1:]:
            result = infix(result, "+" if positive else "-", part, SUM)
        return result

    def _test(self, op: str, value: Expr, in_lane: bool) -> Text:
        """`i < N` rather than `N - i - 1 >= 0`. A term from data stands alone, where no value of it can overflow."""
        terms = linear_form(value)[0]
        subject = max(terms, key=lambda term: (term.has_reads, bool(term.indices), not _is_scheduler_made(term)))
        factor, rest = terms[subject], value - terms[subject] * subject
        if op == "eq0":
            left, symbol, right = (
                (subject, "==", -factor * rest) if abs(factor) == 1 else (factor * subject, "==", -rest)
            )
        elif factor > 0:
            left, symbol, right = subject, ">=", ceildiv(-rest, factor)
        else:
            left, symbol, right = subject, "<", floordiv(rest, -factor) + 1
        sides = (self._text(side, in_lane).within(SUM) for side in (left, right))
        return Text(f" {symbol} ".join(sides), COMPARISON)

    # Memory

    def element(self, access: Read, in_lane: bool = False) -> Text:
        """The element itself, or a register."""
        name = self.names.of(access.tensor)
        if access.tensor not in self.buffers:
            return Text(name)
        buffer, offset = self.buffers[access.tensor], None
        for axis in buffer.axes:
            extent = buffer.extents[axis]
            subscript = access.args[axis] - buffer.spans[axis][0] if axis in buffer.spans else access.args[axis]
            if axis in buffer.windows and extent is Const(1):
                continue
            part = self._text(subscript, in_lane) if in_lane else self._first_lane(subscript)
            if axis in buffer.windows and isinstance(extent, Const):  # a power of two
                part = Text(f"({part.within(ATOM)} & {extent.value - 1})")
            elif axis in buffer.windows:
                part = call("ta_mod", part, self._text(extent, False))
            if offset is not None:
                scaled = infix(offset, "*", self._text(extent, False), PRODUCT)
                part = scaled if part.code == "0" else Text(f"{scaled.code} + {part.within(SUM)}", SUM)
            offset = None if part.code == "0" else part
        return Text(f"{name}[{offset.code if offset else 0}]")

    def _first_lane(self, value: Expr) -> Text:
        """Of an integer that is linear in the vector index."""
        if self.vector is None or not self.varies(value):
            return self._text(value, False)
        self._texts[self.vector, False] = Text(self.names.of(self.vector))
        return self._affine(value, False)

    def address(self, access: Read) -> Text:
        return Text(f"&{self.element(access).code}", UNARY)

    def stride(self, access: Read) -> Expr | None:
        """How far apart in memory the lanes of an access are; None if they are not evenly spaced."""
        assert self.vector is not None
        steps = {axis: solve_for(self.vector, arg)[0] for axis, arg in enumerate(access.args) if self.varies(arg)}
        buffer = self.buffers[access.tensor]
        if not all(steps.values()) or not buffer.windows.isdisjoint(steps):
            return None
        return affine((buffer.stride(axis), step) for axis, step in steps.items())

    def move(self, verb: str, access: Read, stride: Expr, *rest: Text, mask: Text | None = None) -> Text:
        """A call of the prelude's `load` or `store`, in the variant that the stride and the mask need."""
        spacing = [] if stride is Const(1) else [self.value(stride)]
        function = f"ta_{verb}{'_strided' * bool(spacing)}{'_masked' * bool(mask)}"
        return call(function, self.address(access), *spacing, *rest, *([mask] if mask else []))

    # Vectors

    def _vector(self, node: Expr) -> Text:
        assert self.vector is not None
        match node:
            case Read(name) if name not in self.buffers:
                return self.element(node)
            case Read(kind=Kind.REAL) if (stride := self.stride(node)) is not None:
                return self.move("load", node, stride)
            case Apply("ge0", (test,)) if (flags := self._adjacent_flags(test + 1)) is not None:
                return flags
            case Apply("select", (condition, Read() as read, Const(0))) if read.tensor in self.buffers:
                if not self.varies(read):
                    mask = self.value(condition)
                    scalar = _choice(call("ta_any", mask), self.element(read), self._constant(0.0))
                    return call("ta_select", mask, call("ta_splat", scalar), self.lanes(Const(0.0)))
                if (stride := self.stride(read)) is None:
                    return self._lane_by_lane(node)
                mask = self.lanes(condition)
                load = self.move("load", read, stride, mask=mask)
                # Even the address of a wild subscript can overflow, and an empty load far from its array is slow.
                if any(arg.has_reads or (self.varies(arg) and set(sizes(arg)) - {LANES}) for arg in read.args):
                    return _choice(call("ta_any", mask), load, self.lanes(Const(0.0)))
                return load
            case Apply("select" | "when", (condition, a, *b)):
                sides = (self.lanes(a), self.lanes(b[0] if b else Const(0.0)))
                if self.varies(condition):
                    return call("ta_select", self.value(condition), *sides)
                return _choice(self.value(condition), *sides)
            case Apply("ge0" | "eq0" as op, (value,)) if (linear := self._linear_in_lanes(value)) is not None:
                mask = self._nonnegative_lanes(linear)
                return mask if op == "ge0" else call("ta_and", mask, self._nonnegative_lanes(-linear))
            case Apply("not" | "and" | "or" as op, args):
                masks = [self.lanes(arg) for arg in args]
                while len(masks) > 1:
                    masks[:2] = [call(f"ta_{op}", *masks[:2])]
                return call("ta_not", masks[0]) if op == "not" else masks[0]
            case Apply("lt" | "le" | "eq" as op, args):
                return call(f"ta_{op}", *map(self.lanes, args))
            case Apply("float", (inner,)) if step := solve_for(self.vector, inner)[0]:
                ramp = (
                    Text("ta_iota()")
                    if step == 1
                    else infix(self._constant(float(step)), "*", Text("ta_iota()"), PRODUCT)
                )
                return infix(Text(f"(ta_real){self._first_lane(inner).within(UNARY)}", UNARY), "+", ramp, SUM)
            case Apply("pow", (base, _)) if (times := whole_exponent(node)) is not None and not self.varies(times):
                return call("ta_whole_power", self.lanes(base), self.value(times))
            case Apply("add" | "sub" | "mul" | "div" | "neg"):
                return self._scalar(node, False)
            case Apply(op, args) if op not in ("ge0", "eq0", "float"):
                return call(f"ta_v{op}", *map(self.lanes, args))
        return self._lane_by_lane(node)

    def _linear_in_lanes(self, value: Expr) -> Expr | None:
        """An integer with the same sign that is linear in the vector index, and that no data can overflow."""
        assert self.vector is not None
        data = [(term, c) for term, c in linear_form(value)[0].items() if term.has_reads]
        if not solve_for(self.vector, value)[0] or len(data) > 1 or any(abs(c) > 1 for _, c in data):
            return None
        return value + affine(pair for t, c in data for pair in ((t, -c), (minimum(maximum(t, -FAR), FAR), c)))

    def _nonnegative_lanes(self, value: Expr) -> Text:
        assert self.vector is not None
        step, rest = solve_for(self.vector, value)
        if step > 0:
            return call("ta_lanes_from", self._first_lane(ceildiv(-rest, step) - self.vector))
        return call("ta_lanes_below", self._first_lane(floordiv(rest, -step) + 1 - self.vector))

    def _adjacent_flags(self, node: Expr) -> Text | None:
        """The mask, if the node reads booleans that lie side by side."""
        guard, read = node.args[:2] if isinstance(node, Apply) and node.op == "select" else (TRUE, node)
        if not isinstance(read, Read) or node is not select(guard, read, 0) or any(a.has_reads for a in read.args):
            return None
        if self.buffers[read.tensor].tensor.kind is not Kind.BOOL or self.stride(read) is not Const(1):
            return None
        masks = [] if guard is TRUE else [self.lanes(guard)]
        return call(f"ta_load_flags{'_masked' * len(masks)}", self.address(read), *masks)

    def _lane_by_lane(self, node: Expr) -> Text:
        """The way out for what has no vector form, such as a gather."""
        scalar, name = self._scalar(node, True), self.names.fresh("v")
        if node.kind is Kind.REAL:
            self.lines += [f"ta_real {name}[TA_LANES];", f"TA_FOR_LANES {name}[lane] = {scalar.code};"]
            return call("ta_pack", Text(name))
        self.lines += [f"uint32_t {name} = 0;", f"TA_FOR_LANES {name} |= (uint32_t)(({scalar.code}) != 0) << lane;"]
        return call("ta_mask_from_bits", Text(name))


def _choice(condition: Text, a: Text, b: Text) -> Text:
    return Text(f"{condition.within(CONJUNCTION)} ? {a.within(CONJUNCTION)} : {b.code}", CHOICE)


def _is_scheduler_made(term: Expr) -> bool:
    return isinstance(term, Variable) and term.name.startswith("#")
