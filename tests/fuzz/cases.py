"""A case: a formula, what is derived from it, how it is scheduled, and arguments for it at any sizes."""

import math
from dataclasses import dataclass, field

import numpy as np
from fuzz.formulas import Formula, formulas
from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from tensorad.ir import sizes as solving
from tensorad.ir.expr import Kind
from tensorad.schedule.machine import Machine

TRANSFORMS = ((), ("vjp",), (), ("vjp",), (), ("jvp",), ("vjp",), (), ("vmap",), (), ("vjp",), (), ("jacobian",))
TRANSFORMS += ((), ("vjp",), (), ("vjp", "jvp"), (), ("vjp", "vjp"), ("vjp", "vmap"))
LENGTHS = (2, 1, 3, 2, 4, 3, 5, 6, 8, 14)
TINY = (2, 3, 4, 1, 3, 2, 5, 0, 4, 3)
EDGES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 23, 25, 31, 32, 33, 47, 49, 63, 64, 65, 97, 129, 257, 520)
WILD = (-1, -2, 1000, 2**31, -(2**31) - 1, 2**32, 2**32 + 1, 2**61, -(2**61), 2**62)


@dataclass(frozen=True)
class Case:
    """`classes` has, for N, M, K and P, a value to compile in or, if negative, minus the value to tune for."""

    formula: Formula
    transforms: tuple[str, ...] = ()
    classes: tuple[int, ...] = (-2048,) * 4
    machine: Machine = field(default_factory=Machine)
    reprint: bool = False
    data: int = 0

    def __str__(self):
        options = {name: value for name, value in vars(self).items() if name != "formula"}
        return f"{self.formula.text}\n{self.formula.integers} {options}"

    def size_classes(self, program):
        """As the C emitter takes them: the fixed sizes, and the typical values of the others."""
        classes = {s.name: dict(zip("NMKP", self.classes, strict=True)).get(s.name, -96) for s in program.sizes}
        return {n: v for n, v in classes.items() if v >= 0}, {n: -v for n, v in classes.items() if v < 0}

    def sizes(self, program, rng, choices, budget, fixed=()):
        """Sizes that the program accepts, at which no loop nest has more points than the budget; or None."""
        values = {size.name: int(rng.choice(choices)) for size in program.sizes} | dict(fixed)
        free = [name for name in values if name not in fixed]
        for _ in range(40):
            known = dict.fromkeys("NMKP", 1) | values
            points = max((math.prod(max(eval(e, known), 1) for e in nest) for nest in self.formula.domains), default=1)
            points *= math.prod(value for name, value in values.items() if name not in "NMKP")
            shapes = solving.result_shapes(program, values)
            fits = max(points, *map(math.prod, shapes)) <= budget
            if fits and all(solving.evaluate([r.condition for r in program.requirements], values)):
                return values
            if free:
                name = rng.choice(free)
                values[name] = int(rng.choice(choices if fits else [v for v in choices if 0 < v < values[name]] or [1]))
        return None

    def arguments(self, program, sizes, rng):
        """Floating values are exact in single precision."""
        return [self._argument(program.tensors[name], sizes, rng) for name in program.inputs]

    def poisoned(self, arguments, rng):
        """A copy with one NaN, which must reach what reads it and nothing else."""
        arguments = [argument.copy() for argument in arguments]
        if hosts := [argument for argument in arguments if argument.dtype.kind == "f" and argument.size]:
            host = hosts[rng.integers(len(hosts))]
            host.flat[rng.integers(host.size)] = np.nan
        return arguments

    def _argument(self, tensor, sizes, rng):
        shape = tuple(solving.evaluate(tensor.shape, sizes))
        if tensor.kind is Kind.BOOL:
            return np.asarray(rng.random(shape) < 0.6)
        if tensor.kind is not Kind.INT:
            real, imaginary = rng.uniform(-1, 1, (2, *shape)).astype(np.float32).astype(float)
            return np.asarray(real if tensor.kind is Kind.REAL else real + 1j * imaginary)
        role, extent = self.formula.integers[tensor.name]
        end = max(eval(extent, dict.fromkeys("NMKP", 1) | sizes), 0)
        if role == "sorted":
            return np.sort(rng.integers(0, end + 1, shape))
        values = rng.integers(-1, end + 1, shape) if role == "near" else rng.integers(0, max(end, 1), shape)
        return np.asarray(np.where((rng.random(shape) < 0.3) & (role == "wild"), rng.choice(WILD, shape), values))


machines = st.builds(
    Machine,
    vector_bytes=st.sampled_from((64, 32, 16)),
    registers=st.sampled_from((32, 16)),
    tile_bytes=st.sampled_from((128 << 10, 256, 2048, 16 << 10)),
    cache_bytes=st.sampled_from((512 << 10, 512, 8192)),
    chunk_cycles=st.sampled_from((20_000, 5, 200)),
    max_chunks=st.sampled_from((48, 4)),
    short_of_memory=st.booleans(),
    compact=st.sampled_from((False,) * 5 + (True,)),
)
classes = st.sampled_from((-2048, -96, -2048, -96, -2048, 3, -2048, 8, -300, 2, -2048, 17, -96, 1, -2048, 32, 5, 0, 13))


@st.composite
def cases(draw):
    options = {
        "transforms": draw(st.sampled_from(TRANSFORMS)),
        "classes": draw(st.tuples(*[classes] * 4)),
        "machine": draw(machines),
        "reprint": draw(st.integers(0, 5)) == 5,
        "data": draw(st.integers(0, 255)),
    }
    length = draw(st.sampled_from(LENGTHS)) // (1 + len(options["transforms"]))
    return Case(draw(formulas(length + 1)), **options)


def explore(number, visit, shrink=False):
    """Visits the simplest case, then the one that the number stands for, then simpler ones if `visit` raises."""

    @seed(number)
    @settings(
        max_examples=2,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(cases())
    def run(case):
        visit(case)

    run()


def numbered(number):
    seen = []
    explore(number, seen.append)
    return seen[-1]
