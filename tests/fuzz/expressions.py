"""Random expressions over given indices, with the inputs that they read made up on the way."""

import itertools
from dataclasses import dataclass

from fuzz.vocabulary import (
    ANYWHERE,
    DEFINITIONS,
    EXTENTS,
    FUNCTIONS,
    INDEX_TESTS,
    LETTERS,
    ONE_INDEX,
    OPERATORS,
    REDUCTIONS,
    SHORTER,
    TRAPS,
    TWO_INDICES,
)
from hypothesis import strategies as st


@dataclass(frozen=True)
class Index:
    name: str
    extent: str | None  # None if it may be negative


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[str, ...]
    kind: str = "real"


def is_plain(extent):
    return extent is not None and extent.isalnum()


class ExpressionWriter:
    """It winds up once it has written about as many reads as `length`."""

    def __init__(self, draw, length):
        self.draw, self.length = draw, length
        self.inputs, self.defined, self.lines = [], [], []
        self.integers, self.domains = {}, set()
        self.earlier = []  # in a recurrence's step: what may be read, as a tensor, its fixed subscripts, and a wrapper
        self.has_function = False
        self.is_complex = self.sometimes(12)
        self.is_plain = not self.sometimes(2)  # sums of products, which is what the scheduler works hardest on

    def pick(self, options):
        return options[self.draw(st.integers(0, len(options) - 1))]

    def sometimes(self, one_in):
        return self.pick(range(one_in)) == one_in - 1

    def extent(self):
        known = [extent for tensor in self.defined[-2:] for extent in tensor.shape]
        extent = self.pick(known if known and not self.sometimes(3) else EXTENTS)
        if is_plain(extent) and self.sometimes(8):
            return self.pick((*SHORTER, "{n}+1", "2*{n}")).format(n=extent)
        return extent

    def extended(self, scope, extent):
        scope = (*scope, Index(LETTERS[len(scope)], extent))
        self.domains.add(tuple(index.extent or "3" for index in scope))
        return scope

    # Values

    def real(self, scope, depth):
        if depth <= 0 or self.length <= 0:
            return self.leaf(scope)
        kinds = ("leaf", "operator", "operator", "operator", "function", "function", "reduction", "reduction")
        match self.pick(kinds if self.is_plain else (*kinds, "choice", "choice", "factor", "trap", "rare")):
            case "operator":
                form = self.pick(OPERATORS[:7] if self.is_plain else OPERATORS)
                return form.format(self.real(scope, depth - 1), self.real(scope, depth - 1))
            case "function":
                form = self.pick(FUNCTIONS[:5] if self.is_plain else FUNCTIONS)
                return f"({form.format(self.real(scope, depth - 1))})"
            case "reduction" if len(scope) < 4:
                return self.reduction(scope, depth)
            case "choice":
                return f"({self.real(scope, depth - 1)} if {self.condition(scope)} else {self.real(scope, depth - 2)})"
            case "factor":
                return f"({self.condition(scope)})*{self.real(scope, depth - 1)}"
            case "trap":
                return self.pick(TRAPS).format(self.leaf(scope), self.real(scope, depth - 1))
            case "rare":
                return self.pick((self.call, self.derivative))(scope)
        return self.leaf(scope)

    def leaf(self, scope):
        if self.earlier and self.sometimes(2):
            return self.read(scope, *self.pick(self.earlier))
        if self.is_complex and self.sometimes(3):
            return self.pick(("real({})", "imag({})", "abs(3+sin(1)*{})")).format(self.complex(scope, 1))
        if not self.is_plain and self.sometimes(8):
            number = self.pick(("1.5", "sin({i})", "cos({i}-2*{j})", "(1/(1+{n}))" if scope else "2", "0"))
            return self.about(scope, number)
        return self.read(scope, self.tensor(scope, "real"))

    def complex(self, scope, depth):
        match self.pick(("read", "operator", "function", "sum") if depth and len(scope) < 4 else ("read",)):
            case "operator":
                form = self.pick(("{}*{}", "({}+{})", "({}/(9j+abs(2+{})^2))", "({}-1j*{})"))
                return form.format(self.complex(scope, depth - 1), self.complex(scope, depth - 1))
            case "function":
                form = self.pick(("conj({})", "exp(1j*real({}))", "({})^2", "sin(0.01*{})"))
                return form.format(self.complex(scope, depth - 1))
            case "sum":
                head, inner = self.head(scope)
                return f"(sum_{head} {self.complex(inner, depth - 1)}*{self.leaf(inner)})"
        return self.read(scope, self.tensor(scope, "complex"))

    def call(self, scope):
        if not self.has_function:
            self.has_function = True
            self.lines.insert(0, self.pick(DEFINITIONS))
        return f"f({self.leaf(scope)},{self.leaf(scope)})"

    def derivative(self, scope):
        reals = [tensor for tensor in (*self.inputs, *self.defined) if tensor.kind == "real"]
        if self.is_complex or not reals or reals[-1] not in self.defined:
            return self.leaf(scope)
        of, by = self.read(scope, reals[-1]), self.read(scope, self.pick(reals))
        return f"diff({of},{by})" if "(" not in of + by else of

    def reduction(self, scope, depth):
        head, inner = self.head(scope)
        body = self.real(inner, depth - 1)
        if self.sometimes(2):
            body = f"{body}*{self.leaf(inner)}"
        return self.pick(REDUCTIONS).format(head, f"({body})")

    def head(self, scope):
        """What follows `sum_`, and the indices that its body sees."""
        parts = []
        for _ in range(self.pick((1, 1, 1, 2))):
            k, extent = LETTERS[len(scope)], self.extent()
            other = self.pick(scope) if scope else None
            kinds = ("box",) * 8 + (("triangle", "filter", "triangle", "rows") if other and other.extent else ())
            match self.pick(kinds):
                case "triangle":
                    forms = ("{k} <= {i}", "{k} < {i}", "{i} < {k} < {n}", "{i} <= {k} < {n}", "{k} <= {i}//2")
                    forms += ("max(0,{i}-2) <= {k} <= {i}", "{k} < {n}-{i}", "{i} <= {k} < min({i}+3,{n})")
                    part, extent = self.pick(forms).format(k=k, i=other.name, n=other.extent), other.extent
                case "filter":
                    part, extent = f"-1 <= {k} <= {self.pick((1, 2))}", None
                case "rows" if is_plain(other.extent) and is_plain(extent):
                    starts = self.input((f"{other.extent}+1",), "int", ("sorted", extent)).name
                    part = f"{starts}[{other.name}] <= {k} < {starts}[{other.name}+1]"
                case _:
                    part = f"{k} < {extent}"
            parts.append(part)
            scope = self.extended(scope, extent)
        condition = ""
        if self.sometimes(10 if self.is_plain else 4):
            if len(scope) > 1 and scope[0].extent and self.sometimes(2):
                label = self.looked_up(scope[-1:], self.pick(("within", "wild")), scope[0].extent)
                condition = f" | {label} == {scope[0].name}"
            else:
                condition = f" | {self.condition(scope)}"
        return f"{{{', '.join(parts)}{condition}}}", scope

    def condition(self, scope):
        match self.pick(("index", "value", "index", "index", "value", "bool", "int", "both")):
            case "index" if scope:
                return self.about(scope, self.pick(INDEX_TESTS))
            case "bool":
                return self.read(scope, self.tensor(scope, "bool"))
            case "int":
                test = self.about(scope, self.pick(("> 0", "== {i}", "!= 1", "<= {i}", "% 2 == 0")))
                return f"{self.looked_up(scope, self.pick(('near', 'wild')), 'N')} {test}"
            case "both":
                form = self.pick(("({}) and ({})", "({}) or ({})", "not ({}) and ({})"))
                return form.format(self.condition(scope), self.condition(scope))
        return f"{self.real(scope, self.pick((0, 0, 1)))} {self.pick(('> 0.13', '< 0.37', '>= -0.21'))}"

    def about(self, scope, form):
        i, j = (self.pick(scope[::-1]), self.pick(scope)) if scope else (Index("1", "N"),) * 2
        return form.format(i=i.name, j=j.name, n=i.extent or "N")

    # Reads

    def input(self, shape, kind, values=None):
        self.inputs.append(Tensor(f"{'x' if kind == 'real' else kind[0]}{len(self.inputs)}", shape, kind))
        self.domains.add(shape)
        if values:
            self.integers[self.inputs[-1].name] = values
        return self.inputs[-1]

    def new_input(self, scope, kind="real", values=None):
        extents = [index.extent for index in scope if index.extent] or ["N"]
        shape = []
        for axis in range(self.pick((1, 2, 2, 1, 2, 3, 0) if scope else (0,))):
            if axis < len(extents):
                n, m = extents.pop(self.pick(range(len(extents))[::-1])), self.pick([*extents, "2"])
                extents.insert(0, n)
                if is_plain(n) and is_plain(m) and self.sometimes(5):
                    n = self.pick((*TWO_INDICES, *ONE_INDEX)).format(n=n, m=m)
                shape.append(n if "-" not in n or n.startswith("max") else n.split("-")[0])
        return self.input(tuple(shape[:: self.pick((-1, 1))]), kind, values)

    def tensor(self, scope, kind):
        """Often a recent one, and by preference one whose axes the indices fit."""
        known = [tensor for tensor in (*self.inputs, *self.defined) if tensor.kind == kind][::-1]
        fitting = [t for t in known if all(self.subscripts(scope, extent) for extent in t.shape)]
        recent = [tensor for tensor in fitting if tensor in self.defined]
        options = self.pick((recent, recent, fitting, (), recent, fitting, (), known))
        if not options and len(self.inputs) > 3:
            options = fitting or known
        return self.pick(options) if options else self.new_input(scope, kind)

    def looked_up(self, scope, role, extent):
        values = (role, extent)
        known = [t for t in self.inputs if self.integers.get(t.name) == values]
        known += [t for t in self.defined if t.kind == "int" and role != "within"]
        tensor = self.pick(known) if known and not self.sometimes(3) else self.new_input(scope, "int", values)
        return self.read(scope, tensor)

    def subscripts(self, scope, extent):
        """Those that stay within an axis, each with the indices that it uses."""
        found = []
        for i in (index for index in scope if index.extent):
            forms = [f for axis, own in ONE_INDEX.items() if axis.format(n=i.extent) == extent for f in own]
            forms += [f for end, own in SHORTER.items() if end.format(n=extent) == i.extent for f in own]
            found += [(form.format(i=i.name, n=i.extent), i) for form in forms]
        for i, j in itertools.permutations(scope, 2):
            for axis, forms in TWO_INDICES.items():
                if i.extent and j.extent and axis.format(n=i.extent, m=j.extent) == extent:
                    usable = forms if axis != "{n}" else forms[len(found) % len(forms) :][:1]
                    found += [(form.format(i=i.name, j=j.name, n=i.extent, m=j.extent), i) for form in usable]
        return found

    def read(self, scope, tensor, fixed=(), wrapper="{}"):
        self.length -= 1
        subscripts, used, guards = [], set(), []
        for axis, extent in enumerate(tensor.shape):
            options = self.subscripts(scope, extent)
            unused = [option for option in options if option[1] not in used]
            options = options if not unused or self.sometimes(12) else unused
            if axis in fixed:
                subscript = fixed[axis]
                used.update(index for index in scope if index.name == subscript[0])
            elif tensor.kind != "int" and scope and self.sometimes(40 if self.is_plain else 10):
                role = self.pick(("within", "wild", "within", "near", "floor"))
                if role == "floor":
                    subscript = f"floor(2*{self.read(scope, self.new_input(scope[:1]))})"
                else:
                    subscript = self.looked_up(scope, role, extent) + self.pick(("", "", "", "+1")) * (role != "within")
                guards += [f"0 <= {subscript} < {extent}"] * (role != "within" and not self.sometimes(12))
            elif options and not self.sometimes(10):
                subscript, index = self.pick(options[:1] * len(options) + options if len(scope) == 1 else options)
                used.add(index)
            else:
                subscript = self.about(scope, self.pick((*ANYWHERE, f"{extent}-1")))
                guards.append(f"0 <= {subscript} < {extent}")
            subscripts.append(subscript)
        element = indexed(tensor.name, subscripts)
        if not guards or wrapper != "{}":
            return wrapper.format(element)
        if tensor.kind == "bool":
            return f"pad({element})"
        other = "1" if tensor.kind == "int" else "0.4"
        return self.pick(
            (f"pad({element})", f"pad({element},{other})", f"({element} if {' and '.join(guards)} else 0)")
        )


def indexed(name, subscripts):
    return f"{name}[{','.join(subscripts)}]" if subscripts else name
