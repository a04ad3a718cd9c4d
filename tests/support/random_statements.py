"""Seeded random programs, built directly in the IR, that use its whole freedom.

Subscripts may leave their tensors, on either side of a statement, and every size may be 0 or 1.
"""

import random
from collections import namedtuple

import numpy as np

from tensorad.ir import build
from tensorad.ir.expr import Const, Index, Kind, Size
from tensorad.ir.program import Program, Reduction, SizeParameter, Statement, Tensor

N, M, K = SIZES = Size("N"), Size("M"), Size("K")
INPUTS = (
    Tensor("x", (N,)),
    Tensor("w", (K,)),
    Tensor("A", (N, M)),
    Tensor("B", (M, K)),
    Tensor("C", (N, M, K)),
    Tensor("c", ()),
    Tensor("id", (N,), Kind.INT),
    Tensor("flag", (M,), Kind.BOOL),
)
_EXTENTS = (N, N, M, M, K, Const(2), Const(3), N + 1, build.maximum(0, N - K + 1))
_Itself = namedtuple("_Itself", "read sign")  # how a recurrence reads itself, and in which direction it runs


def random_program(seed):
    maker = _Maker(random.Random(seed))
    for position in range(maker.rng.randint(1, 2)):
        maker.define(f"T{position}")
    names = [tensor.name for tensor in maker.tensors]
    sizes = tuple(SizeParameter(size.name) for size in SIZES)
    return Program(
        "random", sizes, tuple(names[: len(INPUTS)]), (names[-1],), dict(zip(names, maker.tensors, strict=True))
    )


def random_arguments(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip(SIZES, rng.choice([0, 1, 2, 3, 3, 4, 4, 5, 5], 3).tolist(), strict=True))
    draw = {
        Kind.REAL: lambda shape: rng.uniform(-1, 1, shape),
        Kind.INT: lambda shape: rng.integers(-1, 6, shape),
        Kind.BOOL: lambda shape: rng.random(shape) < 0.6,
    }
    return [np.asarray(draw[tensor.kind](tuple(sizes[size] for size in tensor.shape))) for tensor in INPUTS]


class _Maker:
    def __init__(self, rng):
        self.rng, self.tensors, self.ranges = rng, list(INPUTS), {}

    def one_of(self, *makers):
        return self.rng.choice(makers)()

    def index(self):
        return self.rng.choice(list(self.ranges))

    def small(self):
        return self.rng.randint(-2, 2)

    def subscript(self, extent):
        fitting = [index for index, end in self.ranges.items() if end is extent]
        if fitting and self.rng.random() < 0.65:
            return self.rng.choice(fitting)
        i, j = self.index(), self.index()
        return self.one_of(
            lambda: i,
            lambda: i + self.small(),
            lambda: i + j + self.small(),
            lambda: 2 * i + j,
            lambda: i - j + 1,
            lambda: extent - 1 - i,
            lambda: (i + self.small()) % extent,
            lambda: i // 2,
            lambda: build.minimum(i + 1, extent - 1),
            lambda: Const(self.rng.randint(0, 1)),
            lambda: INPUTS[6].read([i]),
        )

    def read(self):
        tensor = self.rng.choice(
            [tensor for tensor in self.tensors + self.tensors[len(INPUTS) :] * 4 if tensor.kind is Kind.REAL]
        )
        return tensor.read(map(self.subscript, tensor.shape))

    def condition(self):
        i, j = self.index(), self.index()
        return self.one_of(
            lambda: build.at_most(j, i + self.small()),
            lambda: build.less(i, 2),
            lambda: build.equal(i, j + self.small()),
            lambda: build.negate(build.equal(i, j)),
            lambda: build.equal(i % 2, 0),
            lambda: build.in_range(j - i + 1, self.rng.choice([Const(2), K])),
            lambda: build.any_of(build.equal(i, 0), build.less(N, j + 2)),
            lambda: build.less(0.0, self.read()),
            lambda: build.equal(INPUTS[6].read([i]), j),
            lambda: build.all_of(build.at_most(INPUTS[6].read([i]), j), build.less(j, INPUTS[6].read([i + 1]))),
            lambda: INPUTS[7].read([i]),
        )

    def value(self, depth):
        if depth == 0:
            return self.one_of(*[self.read] * 8, lambda: Const(1.5), lambda: build.to_float(self.index()))
        a, b = self.value(depth - 1), self.value(self.rng.randrange(depth))
        return self.one_of(
            *[lambda: a * b] * 4,
            lambda: a + b,
            lambda: a - b,
            lambda: a**2,
            lambda: a / (2 + b**2),
            lambda: build.call("tanh", a),
            lambda: build.select(self.condition(), a, b),
            lambda: a + build.when(self.condition(), b),
        )

    def statement(self, shape, recurrent):
        extents = [*shape, *self.rng.choices(_EXTENTS, k=self.rng.randint(not shape, 2))][:4]
        self.ranges = dict(zip(map(Index, "ijkl"), extents, strict=False))
        conditions = [build.in_range(index, end) for index, end in self.ranges.items()]
        conditions += [self.condition() for _ in range(self.rng.choice([0, 0, 1, 2]))]
        subscripts = list(self.ranges)[: len(shape)]
        body = self.value(self.rng.randint(0, 2))
        if recurrent:
            earlier = [subscripts[0] - recurrent.sign * self.rng.randint(1, 2), *map(self.subscript, shape[1:])]
            body = body + 0.5 * build.call("sin", recurrent.read(earlier))
            if len(shape) == 2 and self.rng.random() < 0.5:
                body = body + 0.5 * build.call("sin", recurrent.read([subscripts[0], subscripts[1] - 1]))
        elif self.rng.random() < 0.4:
            subscripts = list(map(self.subscript, shape))
        return Statement(tuple(subscripts), tuple(self.ranges), build.conjuncts(*conditions), body)

    def define(self, name):
        shape = tuple(self.rng.choices(_EXTENTS, k=self.rng.randint(0, 2)))
        recurrent = (
            _Itself(Tensor(name, shape).read, self.rng.choice([1, -1])) if shape and self.rng.random() < 0.25 else None
        )
        statements = tuple(self.statement(shape, recurrent) for _ in range(self.rng.choice([1, 1, 2])))
        reduction = self.rng.choice([Reduction.SUM] * 6 + [Reduction.PROD, Reduction.MAX, Reduction.MIN])
        self.tensors.append(Tensor(name, shape, Kind.REAL, statements, Reduction.SUM if recurrent else reduction))
