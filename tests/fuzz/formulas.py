"""Random formulas over the whole language.

A subscript is built to fit its axis, or else is padded or guarded, so nearly every formula compiles. Values stay
finite and moderate, except in branches that are not taken. The first option of each choice is the simplest, which is
where Hypothesis shrinks to.
"""

from dataclasses import dataclass, field

from fuzz.expressions import ExpressionWriter, Tensor, indexed
from fuzz.vocabulary import REDUCTIONS
from hypothesis import strategies as st


@dataclass(frozen=True)
class Formula:
    """`integers` says of each int input how its values relate to an extent. `domains` has every loop nest's extents."""

    text: str
    integers: dict[str, tuple[str, str]] = field(default_factory=dict)
    domains: tuple[tuple[str, ...], ...] = ()


class Writer(ExpressionWriter):
    def formula(self):
        self.statement()
        while self.length > 0 and len(self.defined) < 6 and self.pick((False, True, True, True, True)):
            self.statement()
        unread = [t for t in self.defined if sum(t.name in line for line in self.lines) == 1]
        outputs = [t.name for t in self.defined if t is self.defined[-1] or t in unread or self.sometimes(6)]
        declared = [indexed(t.name, t.shape) + f": {t.kind}" * (t.kind != "real") for t in self.inputs]
        given = {extent for tensor in self.inputs for extent in tensor.shape}
        used = " ".join([*declared, *self.lines])
        head = [f"size {size}" for size in "NMKP" if size in used and size not in given]
        head += [f"input {', '.join(declared)}"] * bool(declared)
        text = "\n".join([*head, *self.lines, f"output {', '.join(outputs)}"])
        return Formula(text, self.integers, tuple(sorted(self.domains)))

    def statement(self):
        usual = (self.definition,) * 13 + (self.recurrence,) * 3 + (self.table, self.discrete, self.running)
        self.pick(usual + (self.stencil, self.product, self.normalised) * self.is_plain * 2)()

    def left_side(self, ranks):
        scope = ()
        for _ in range(self.pick(ranks)):
            scope = self.extended(scope, self.extent())
        return scope

    def fresh(self, scope, kind="real", ahead=0):
        return Tensor(f"T{len(self.defined) + ahead}", tuple(index.extent for index in scope), kind)

    def define(self, tensor, scope, body):
        self.lines.append(f"{indexed(tensor.name, [f'{i.name} < {i.extent}' for i in scope])} = {body}")
        self.defined.append(tensor)

    def definition(self):
        scope = self.left_side((1, 2, 0, 2, 1, 2, 0, 3))
        if self.is_complex and self.sometimes(2):
            self.define(self.fresh(scope, "complex"), scope, self.complex(scope, 2))
        elif self.sometimes(2) or not scope:
            self.define(self.fresh(scope), scope, self.reduction(scope, 2))
        else:
            self.define(self.fresh(scope), scope, self.real(scope, self.pick((1, 2, 2, 3))))

    def latest(self):
        """The last array, or a new one that is too costly to inline; and indices for its axes."""
        if not (self.defined and self.defined[-1].shape and self.defined[-1].kind == "real"):
            scope = self.left_side((1, 2, 2))
            self.define(self.fresh(scope), scope, f"tanh({self.leaf(scope)}*{self.leaf(scope)})")
        scope = ()
        for extent in self.defined[-1].shape:
            scope = self.extended(scope, extent)
        return self.defined[-1], scope

    def stencil(self):
        tensor, scope = self.latest()

        def neighbour(*moves):
            return f"pad({indexed(tensor.name, [index.name + self.pick(moves) for index in scope])})"

        if self.sometimes(3):
            body = f"sum_{{-1 <= z <= 1}} {neighbour('+z', '', '-z', '+2*z')}*cos(z+{self.leaf(scope)})"
        else:
            body = f"sin({neighbour('-1', '', '-3')}*{self.leaf(scope)} - {neighbour('+1', '', '+2')})"
        self.define(self.fresh(scope), scope, body)

    def product(self):
        scope = self.left_side((2, 2, 3))
        inner = self.extended(scope, self.pick("KNM"))
        k, factors = inner[-1], []
        for own in ((*scope[:-1], k), (scope[-1], k)):
            own = own[:: self.pick((1, -1))]
            shape = tuple(f"max(0,{index.extent})" if "-" in index.extent else index.extent for index in own)
            tensor = next((t for t in self.defined if (t.shape, t.kind) == (shape, "real")), None)
            factors.append(indexed((tensor or self.input(shape, "real")).name, [index.name for index in own]))
        self.length -= 2
        bound = self.pick(("", "", "", f" | {k.name} <= i", f" | {k.name} > j", f" | {k.name} != i"))
        self.define(self.fresh(scope), scope, f"sum_{{{k.name} < {k.extent}{bound}}} {'*'.join(factors)}")

    def normalised(self):
        """A pass over an array that has to wait for the end of another."""
        tensor, scope = self.latest()
        kept, element = self.pick(range(len(scope))), indexed(tensor.name, [index.name for index in scope])
        over = f"{{{', '.join(f'{index.name} < {index.extent}' for index in scope[kept:])}}}"
        form = self.pick(("log(1+sum_{0} {1}^2)", "sum_{0} sin({1}/(1+sum_{0} {1}^2))"))
        self.length -= 1
        self.define(self.fresh(scope[:kept]), scope[:kept], form.format(over, element))

    def running(self):
        """A reduction up to an index, whose terms depend on that index little or not at all."""
        scope = self.left_side((1, 1, 2))
        i = self.pick(scope)
        inner = self.extended(scope, i.extent)
        k, own = inner[-1].name, tuple(index for index in inner if index is not i)
        bounds = self.pick((f"{k} <= {i.name}", f"{i.name} <= {k} < {i.extent}", f"{k} < {i.name}"))
        term = self.real(own, self.pick((0, 1)))
        if self.sometimes(4):
            body = f"sum_{{{bounds}}} {self.leaf(own)}*exp(sin({term})-sin({self.leaf(scope)}))"
        else:
            body = self.pick(REDUCTIONS).format(f"{{{bounds}}}", f"({term})")
        self.define(self.fresh(scope), scope, body)

    def discrete(self):
        scope = self.left_side((1, 2, 0))
        inner = self.extended(scope, self.extent())
        over = f"{{{inner[-1].name} < {inner[-1].extent}}}"
        match self.pick(("bool", "argmax", "count", "argmin", "most")):
            case "bool":
                kind, body = "bool", self.condition(scope)
            case "count":
                kind, body = "int", f"sum_{over} ({self.condition(inner)})"
            case "most":
                kind, body = "int", f"max(-1,max_{over} ({self.looked_up(inner, 'near', 'N')}-{inner[-1].name}))"
            case search:
                kind, body = "int", f"{search}_{over} {self.read(inner, self.new_input(inner))}"
        self.define(self.fresh(scope, kind), scope, body)

    def recurrence(self):
        """Along one axis, up or down, alone or with a partner."""
        scope = self.left_side((2, 1, 2, 3))
        axis = self.pick((0, 0, *range(len(scope))))
        t, end = scope[axis].name, scope[axis].extent
        lag, sign = self.pick((1, 1, 1, 2, 3)), self.pick("--+")
        tensors = [self.fresh(scope, ahead=n) for n in range(self.pick((1, 1, 2)))]
        start = f"{t} < {lag}" if sign == "-" else f"{t} >= {end}-{lag}"
        for position, tensor in enumerate(tensors):
            style = self.pick(("start", "start", "pad", "history"))
            first = self.real(scope, 1) if style == "start" else None
            wrapper = "{}" if first else "pad({})"
            self.earlier = [(each, {axis: f"{t}{sign}{n}"}, wrapper) for each in tensors for n in {1, lag}]
            self.earlier += [(each, {axis: t}, "{}") for each in tensors[:position]]
            step = self.step(scope)
            if style == "history":
                inner = self.extended(scope, end)
                past = f"{inner[-1].name} < {t}" if sign == "-" else f"{t} < {inner[-1].name} < {end}"
                self.earlier = []
                term = f"{self.read(inner, self.pick(tensors), {axis: inner[-1].name})}*{self.real(inner, 0)}"
                step += f" + 0.3*sin(sum_{{{past}}} {term})"
            self.earlier = []
            self.lines.append(f"{indexed(tensor.name, [f'{i.name} < {i.extent}' for i in scope])} = ")
            self.lines[-1] += f"{first} if {start} else {step}" if first else step
        self.defined += tensors

    def table(self):
        """Along two axes, as in dynamic programming."""
        scope = self.left_side((2, 2, 3))
        tensor, (a, b) = self.fresh(scope), self.pick((("-", "-"), ("-", "+"), ("+", "-"), ("+", "+")))
        moves = ((f"i{a}1", "j"), ("i", f"j{b}1"), (f"i{a}1", f"j{b}1"), (f"i{a}1", "j+1"), ("i", f"j{b}2"))
        self.earlier = [(tensor, dict(enumerate(move)), self.pick(("pad({})", "pad({},0.7)"))) for move in moves]
        body = f"{self.step(scope)} + 0.2*{self.read(scope, *self.earlier[1])}"
        self.earlier = []
        if b == "-" and self.sometimes(3):
            inner = self.extended(scope, scope[1].extent)
            k = inner[-1].name
            body += f" - 0.3*sin(sum_{{{k} < j}} {self.read(inner, tensor, {0: 'i', 1: k})}*{self.real(inner, 0)})"
        self.define(tensor, scope, body)

    def step(self, scope):
        form = self.pick(("0.5*{} + 0.5*sin({})", "0.6*tanh({} + {})", "0.7*{}*cos({}) + 0.1", "0.5*max({},sin({}))"))
        return form.format(self.read(scope, *self.pick(self.earlier)), self.real(scope, self.pick((0, 1, 2))))


@st.composite
def formulas(draw, length):
    return Writer(draw, length).formula()
