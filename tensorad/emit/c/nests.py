"""The loop IR of one nest as the body of a C function."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from tensorad.emit.c.expressions import CONJUNCTION, PRODUCT, SCALAR_TYPES, SUM, Expressions, Text, call, infix
from tensorad.emit.c.names import Names
from tensorad.ir.build import TRUE, all_of, conjuncts
from tensorad.ir.expr import Const, Expr, Index, Kind, Read, Variable
from tensorad.ir.program import Reduction
from tensorad.schedule.lowering.code import Block, Code, Declare, For, If, Scratch, Split, Transpose, Update
from tensorad.schedule.shape import MAX_FIELDS
from tensorad.schedule.storage import Buffer


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def braces(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indented(body), "}"]


def combined(reduction: Reduction, kind: Kind, a: Text, b: Text, vectors: bool) -> Text:
    if reduction is Reduction.PROD:
        return infix(a, "*", b, PRODUCT)
    if reduction is Reduction.SUM and kind is not Kind.BOOL:
        return infix(a, "+", b, SUM)
    prefix = "v" if vectors else "" if kind is Kind.REAL else "i"
    return call(f"ta_{prefix}{'min' if reduction is Reduction.MIN else 'max'}", a, b)


class NestWriter:
    def __init__(self, names: Names, buffers: dict[str, Buffer], single: bool) -> None:
        self.names, self.buffers, self.single = names, ChainMap({}, buffers), single

    def expressions(self, *roots: Expr, vector: Index | None = None) -> Expressions:
        return Expressions(roots, self.names, self.buffers, self.single, vector)

    def text(self, expr: Expr, lines: list[str]) -> Text:
        """A scalar expression. Any variables that it needs are declared at the end of `lines`."""
        spelling = self.expressions(expr)
        text = spelling.value(expr)
        lines += spelling.lines
        return text

    def lines(self, code: Sequence[Code]) -> list[str]:
        return [line for part in code for line in self._part(part)]

    def _part(self, code: Code) -> list[str]:
        match code:
            case For():
                return self._for(code)
            case Split():
                return self._split(code)
            case If(condition, body) if condition is TRUE:
                return self.lines(body)
            case If(condition, body):
                lines: list[str] = []
                test = self.text(condition, lines)
                return [*lines, *braces(f"if ({test.code})", self.lines(body))]
            case Declare(register, value, wide):
                spelling = self.expressions()
                start = call("ta_splat", spelling.value(value)) if register.args else spelling.value(value)
                type_name = "ta_vec" if register.args else "double" if wide else SCALAR_TYPES[register.kind]
                return [f"{type_name} {spelling.element(register).code} = {start.code};"]
            case Scratch(buffer):
                name = buffer.tensor.name
                self.buffers[name] = buffer
                count = self.expressions().value(buffer.elements).code
                return [f"_Alignas(64) ta_real {self.names.of(name)}[{count}];"]
            case Block(vector, updates, innermost, prefetches):
                roots = [e for u in updates for e in (*u.target.args, u.mask, *(e for term in u.terms for e in term))]
                spelling = self.expressions(*roots, *prefetches, vector=vector)
                spelling.innermost = innermost
                for address in [spelling.address(access).code for access in prefetches]:
                    spelling.lines.append(f"__builtin_prefetch({address});")
                for fields in _records(updates, spelling):
                    if len(fields) > 1:
                        _write_records(fields, spelling)
                    else:
                        _write(fields[0], spelling)
                return spelling.lines
            case Transpose(target, source, row_axis, column_axis, rows, columns):
                spelling = self.expressions()
                into = (spelling.address(target), spelling.value(self.buffers[target.tensor].stride(column_axis)))
                out_of = (spelling.address(source), spelling.value(self.buffers[source.tensor].stride(row_axis)))
                text = call("ta_transpose", *into, *out_of, spelling.value(rows), spelling.value(columns))
                return [*spelling.lines, f"{text.code};"]

    def _limit(self, spelling: Expressions, value: Expr, hint: str) -> str:
        text = spelling.value(value)
        simple = isinstance(value, Const | Variable) or (not value.has_reads and len(text.code) < 12)
        return (text if simple or text.code.isidentifier() else spelling.named(text, "int64_t", hint)).within(SUM)

    def _advance(self, loop: For) -> str:
        index = self.names.of(loop.index)
        return f"{index}++" if loop.step is Const(1) else f"{index} += {self.expressions().value(loop.step).code}"

    def _for(self, loop: For) -> list[str]:
        index, spelling = self.names.of(loop.index), self.expressions(loop.lower, loop.upper)
        lower, upper = spelling.value(loop.lower).code, self._limit(spelling, loop.upper, f"{index}_end")
        head = f"for (int64_t {index} = {lower}; {index} < {upper}; {self._advance(loop)})"
        return [*spelling.lines, *braces(head, self.lines(loop.body))]

    def _split(self, split: Split) -> list[str]:
        edge, interior = split.edge, split.interior
        index = self.names.of(edge.index)
        spelling = self.expressions(edge.lower, edge.upper, interior.upper)
        lower, upper = spelling.value(edge.lower).code, self._limit(spelling, edge.upper, f"{index}_end")
        limit = self._limit(spelling, interior.upper, f"{index}_inner_end")
        fast = braces(f"for (; {index} < {limit}; {self._advance(interior)})", self.lines(interior.body))
        if interior.lower is edge.lower:
            slow = braces(f"for (; {index} < {upper}; {self._advance(edge)})", self.lines(edge.body))
            return [*spelling.lines, *braces("", [f"int64_t {index} = {lower};", *fast, *slow])]
        start = self._limit(spelling, interior.lower, f"{index}_inner")
        inside = braces(f"if ({index} >= {start})", [*fast, f"if ({index} >= {upper}) break;"])
        head = f"for (int64_t {index} = {lower}; {index} < {upper}; {self._advance(edge)})"
        return [*spelling.lines, *braces(head, [*inside, *self.lines(edge.body)])]


_ACROSS = {Reduction.SUM: "add", Reduction.PROD: "mul", Reduction.MAX: "max", Reduction.MIN: "min"}


def _has_vectors(update: Update, spelling: Expressions) -> bool:
    return any(spelling.varies(expr) for term in ((update.target,), *update.terms) for expr in term)


def _folded(update: Update, spelling: Expressions, result: Text | None) -> Text:
    """The update's terms, combined into `result` if there is one."""
    kind, vectors = update.target.kind, _has_vectors(update, spelling)
    spell = spelling.lanes if vectors else spelling.value
    for condition, value in update.terms:
        if result is not None and not result.code.isidentifier() and (condition is not TRUE or len(result.code) > 60):
            result = spelling.named(result, "ta_vec" if vectors else SCALAR_TYPES[max(kind, Kind.INT)])
        term = spell(value)
        new = term if result is None else combined(update.reduction, kind, result, term, vectors)
        old = spell(update.identity) if result is None else result
        if spelling.varies(condition):
            new = call("ta_select", spelling.value(condition), new, old)
        elif condition is not TRUE:
            new = Text(f"({spelling.value(condition).within(CONJUNCTION)} ? {new.code} : {old.code})")
        result = new
    return spell(update.identity) if result is None else result


def _records(updates: Sequence[Update], spelling: Expressions) -> Iterator[Sequence[Update]]:
    """The updates one by one, but together those whose strided vectors fill each other's gaps, in memory's order."""
    targets = Counter(update.target for update in updates)
    pending = dict(enumerate(updates))
    unmasked = {u.target: n for n, u in pending.items() if u.mask is TRUE and targets[u.target] == 1}
    for number in range(len(updates)):
        if number in pending:
            fields = [unmasked.get(field, -1) for field in _fields(updates[number].target, spelling)]
            is_whole = number in fields and all(field in pending for field in fields)
            yield [pending.pop(field) for field in (fields if is_whole else [number])]


def _fields(first: Read, spelling: Expressions) -> list[Read]:
    """This access and those in its gaps, if it has a short stride."""
    buffer = spelling.buffers.get(first.tensor)
    stride = spelling.stride(first) if buffer and spelling.varies(first) else None
    if (
        not (buffer and isinstance(stride, Const) and 2 <= stride.value <= MAX_FIELDS)
        or buffer.axes[-1] in buffer.windows
    ):
        return []
    steps = [axis == buffer.axes[-1] for axis in range(len(first.args))]
    return [
        buffer.tensor.read(arg + n * step for arg, step in zip(first.args, steps, strict=True))
        for n in range(stride.value)
    ]


def _write_records(fields: Sequence[Update], spelling: Expressions) -> None:
    """With whole vectors. Masked stores would be more, and a load that overlaps one of them stalls."""
    count, values = Const(len(fields)), []
    for update in fields:
        old = None if update.assign else spelling.move("load", update.target, count)
        values.append(spelling.named(_folded(update, spelling, old), "ta_vec").code)
    vectors = Text(f"(ta_vec[{MAX_FIELDS}]){{{', '.join(values)}}}")
    store = call("ta_store_records", spelling.address(fields[0].target), spelling.value(count), vectors)
    spelling.lines.append(f"{store.code};")


def _write(update: Update, spelling: Expressions) -> None:
    target, kind = update.target, update.target.kind
    in_memory, vectors = target.tensor in spelling.buffers, _has_vectors(update, spelling)
    fold = partial(_folded, update, spelling)
    if in_memory and spelling.varies(target):
        stride = spelling.stride(target)
        assert stride is not None
        rows = all_of(*(part for part in conjuncts(update.mask) if not spelling.varies(part)))
        lanes = all_of(*(part for part in conjuncts(update.mask) if spelling.varies(part)))
        mask = None if lanes is TRUE else spelling.lanes(lanes)
        old = None if update.assign else spelling.move("load", target, stride, mask=mask)
        value = fold(old) if rows is TRUE or old is None else combined(update.reduction, kind, old, fold(None), True)
        guard = "" if rows is TRUE else f"if ({spelling.value(rows).code}) "
        spelling.lines.append(f"{guard}{spelling.move('store', target, stride, value, mask=mask).code};")
        return
    place = spelling.element(target)
    if vectors and not spelling.varies(target):
        value = call(f"ta_reduce_{_ACROSS[update.reduction]}", fold(None))
        value = value if update.assign else combined(update.reduction, kind, place, value, False)
    elif update.mask is not TRUE and not update.assign:  # the old value may be read only where the mask holds
        value = combined(update.reduction, kind, place, fold(None), False)
    else:
        value = fold(None if update.assign else place)
    guard = "" if update.mask is TRUE else f"if ({spelling.value(update.mask).code}) "
    rest = value.code.removeprefix(f"{place.code} + ")
    is_increment = rest != value.code and len(update.terms) == 1
    if value.code != place.code:
        spelling.lines.append(
            f"{guard}{place.code} {'+=' if is_increment else '='} {rest if is_increment else value.code};"
        )
