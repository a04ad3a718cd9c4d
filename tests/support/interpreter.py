"""The oracle: evaluates a program one element at a time, on demand, in double precision.

It is meant to be obviously right, so it uses none of the compiler's loop nests, proofs or evaluation order.
"""

import operator
import sys
from collections import defaultdict

import numpy as np
from scipy import special

from tensorad.ir.expr import Affine, Apply, Call, Const, Index, Kind, Read, Size, postorder, reads
from tensorad.ir.program import Reduction

DTYPES = {Kind.BOOL: np.bool_, Kind.INT: np.int64, Kind.REAL: np.float64, Kind.COMPLEX: np.complex128}
_SCALARS = {**DTYPES, Kind.BOOL: bool, Kind.INT: int}
_LEAST, _GREATEST = -(2**63), 2**63 - 1

# Any other operation is NumPy's function of the same name.
_OPERATIONS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv, "neg": operator.neg,
    "pow": operator.pow, "imul": operator.mul, "imin": min, "imax": max,
    "floordiv": lambda a, b: a // b if b else 0, "mod": lambda a, b: a % b if b else 0,
    "float": float, "int": lambda x: int(x) if abs(x) < 2**63 else _LEAST,
    "ge0": lambda a: a >= 0, "eq0": lambda a: a == 0, "lt": operator.lt, "le": operator.le, "eq": operator.eq,
    "not": operator.not_, "min": np.minimum, "max": np.maximum, "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x), "softplus": lambda x: np.logaddexp(0, x), "stop_gradient": lambda x: x,
    "sigmoid": special.expit, "erf": special.erf, "erfc": special.erfc, "lgamma": special.gammaln,
    "digamma": special.digamma, "polygamma": special.polygamma,
}  # fmt: skip


def evaluate(program, args, sizes=None):
    """The outputs, as a tuple of arrays. `sizes` gives by name those that are no input's bare extent."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1_000_000)
    try:
        with np.errstate(all="ignore"):
            return _Interpreter(program, args, sizes or {}).run()
    finally:
        sys.setrecursionlimit(limit)


class _Interpreter:
    def __init__(self, program, args, sizes):
        self.program = program
        self.inputs = {
            name: np.asarray(arg, DTYPES[program.tensors[name].kind])
            for name, arg in zip(program.inputs, args, strict=True)
        }
        self.sizes = {size.name: size.default for size in program.sizes if size.default is not None}
        for name, array in self.inputs.items():
            axes = zip(program.tensors[name].shape, array.shape, strict=True)
            self.sizes.update({extent.name: length for extent, length in axes if isinstance(extent, Size)})
        self.sizes.update(sizes)
        self.shapes = {name: tuple(self.value(n, {}) for n in t.shape) for name, t in program.tensors.items()}
        for name, array in self.inputs.items():
            if array.shape != self.shapes[name]:
                raise ValueError(f"{name} has shape {array.shape}, not {self.shapes[name]}")
        for requirement in program.requirements:
            if not self.value(requirement.condition, {}):
                raise ValueError(requirement.message)
        self.elements, self.contributors = {}, {}

    def run(self):
        for tensor in self.program.defined:
            if tensor.reduction is Reduction.FAULT and (faults := self.contributions(tensor, ())):
                raise IndexError(f"subscript {faults[0][0]} is out of bounds in {tensor.note}")
        return tuple(self.array(name) for name in self.program.outputs)

    def array(self, name):
        values = [self.element(name, position) for position in np.ndindex(self.shapes[name])]
        return np.array(values, DTYPES[self.program.tensors[name].kind]).reshape(self.shapes[name])

    def element(self, name, position):
        if not all(0 <= at < extent for at, extent in zip(position, self.shapes[name], strict=True)):
            return 0
        if name in self.inputs:
            return self.inputs[name][position]
        if (name, position) not in self.elements:
            self.elements[name, position] = None
            tensor = self.program.tensors[name]
            assert tensor.derivative is None, f"the derivative {name} has not been resolved"
            self.elements[name, position] = _reduce(tensor, self.contributions(tensor, position))
        assert self.elements[name, position] is not None, f"{name}{list(position)} depends on itself"
        return self.elements[name, position]

    def contributions(self, tensor, position):
        """The (value, point) of each contribution to one element."""
        if tensor.name not in self.contributors:
            self.contributors[tensor.name] = self.by_position(tensor)
        found = []
        for statement, late, point in self.contributors[tensor.name][position]:
            known = dict(point)
            if all([self.value(condition, known) for condition in late]):  # noqa: C419 (a generator uses C stack)
                found.append((self.value(statement.body, known), point))
        return found

    def by_position(self, tensor):
        """The points of each statement, by the element that they contribute to.

        A condition that depends on the tensor itself is `late`: it is left until that element is wanted.
        """
        found = defaultdict(list)
        for statement in tensor.statements:
            late = [
                c for c in statement.conditions if tensor.name in self.program.ancestors(r.tensor for r in reads(c))
            ]
            early = [c for c in statement.conditions if c not in late]
            for point in self.points(statement.indices, early, {}):
                known = dict(point)
                found[tuple([self.value(s, known) for s in statement.subscripts])].append((statement, late, point))
        return found

    def points(self, indices, conditions, point):
        """Every way to extend the point to `indices` such that all the conditions hold."""
        known = dict(point)
        if not all(self.value(c, known) for c in conditions if c.indices <= point.keys()):
            return
        if not indices:
            yield point
            return
        conditions = [c for c in conditions if not c.indices <= point.keys()]
        ends = {index: self.ends(index, conditions, point) for index in indices}
        index = min(indices, key=lambda index: ends[index].count(None))
        low, high = ends[index]
        reach = self.reach(conditions) if None in ends[index] else 0
        for value in range(-reach if low is None else low, (reach if high is None else high) + 1):
            yield from self.points([i for i in indices if i is not index], conditions, {**point, index: value})

    def ends(self, index, conditions, point):
        """The least and the greatest value that conditions `c*index + known >= 0` allow; None where there are none."""
        lows, highs = [], []
        for condition in conditions:
            if isinstance(condition, Apply) and condition.op in ("ge0", "eq0"):
                (side,) = condition.args
                terms = side.args if isinstance(side, Affine) else (side,)
                if index in terms and all(term is index or term.indices <= point.keys() for term in terms):
                    rest = self.value(side, {**point, index: 0})
                    slope = self.value(side, {**point, index: 1}) - rest
                    if slope > 0 or condition.op == "eq0":
                        lows.append(-(rest // slope))
                    if slope < 0 or condition.op == "eq0":
                        highs.append(-rest // slope)
        return max(lows, default=None), min(highs, default=None)

    def reach(self, conditions):
        """A generous magnitude for an index that no simple condition bounds."""
        numbers = [*self.sizes.values(), *(extent for shape in self.shapes.values() for extent in shape)]
        numbers += [abs(node.constant) for node in postorder(*conditions) if isinstance(node, Affine)]
        return 4 * max(numbers, default=0) + 8

    def value(self, node, known):
        """`known` has the values of the indices, and remembers those of other nodes."""
        if node not in known:
            known[node] = _SCALARS[node.kind](self.compute(node, known))
        return known[node]

    def compute(self, node, known):
        match node:
            case Const(value):
                return value
            case Size(name):
                return self.sizes[name]
            case Index(name):
                raise AssertionError(f"the index {name} is not among its statement's")
            case Apply("select" | "when", (condition, chosen, *otherwise)):
                if self.value(condition, known):
                    return self.value(chosen, known)
                return self.value(otherwise[0], known) if otherwise else 0
            case Apply("and" | "or" as op, parts):
                for part in parts:
                    if self.value(part, known) == (op == "or"):
                        return op == "or"
                return op == "and"
        args = [self.value(arg, known) for arg in node.args]
        match node:
            case Affine():
                return node.constant + sum(map(operator.mul, node.coefficients, args))
            case Read(name):
                return self.element(name, tuple(args))
            case Call(function):
                return self.value(function.bind(function.body, node.args), known)
        return (_OPERATIONS.get(node.op) or getattr(np, node.op))(*args)


def _reduce(tensor, contributions):
    is_search = tensor.reduction in (Reduction.ARGMAX, Reduction.ARGMIN)
    values = np.array([value for value, _ in contributions], None if is_search else DTYPES[tensor.kind])
    whole = tensor.kind is Kind.INT
    match tensor.reduction:
        case Reduction.SUM:
            return values.sum()
        case Reduction.PROD:
            return values.prod()
        case Reduction.MAX:
            return values.max(initial=_LEAST if whole else -np.inf)
        case Reduction.MIN:
            return values.min(initial=_GREATEST if whole else np.inf)
        case Reduction.MEAN:
            return values.sum() / np.float64(len(values))
        case Reduction.LOGSUMEXP:
            return np.logaddexp.reduce(values, initial=-np.inf)
    if not contributions:
        return 0
    (index,) = tensor.statements[0].reduced
    candidates = sorted((point[index], value) for value, point in contributions)
    winner = np.argmax if tensor.reduction is Reduction.ARGMAX else np.argmin
    return candidates[winner([value for _, value in candidates])][0]
