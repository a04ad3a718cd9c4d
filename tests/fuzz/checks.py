"""The comparisons that one case goes through."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from fuzz.cases import EDGES, TINY
from fuzz.routes import ROUTES
from support.differences import is_floating, pairing, random_like
from support.interpreter import evaluate

import tensorad as ta
from tensorad import autodiff, pipeline
from tensorad.emit.tdsl import emit_tdsl
from tensorad.errors import BoundsError, CompileError, ShapeError
from tensorad.execution.binding import numpy_dtype
from tensorad.ir.expr import Kind
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import stride_sizes
from tensorad.ir.sizes import solve
from tensorad.optimize.complex import split_complex
from tensorad.schedule.scheduler import schedule

TOLERANCES = {"float64": 1e-10, "float32": 1e-4}
INTERPRETED_POINTS, COMPILED_POINTS = 100, 40_000
CALLS = 8  # of each compiled kernel, at different sizes


class DisagreementError(AssertionError):
    pass


def outcome(function, *arguments):
    """Its results, or the IndexError of a failed check."""
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (
        IndexError,
        ShapeError,
        CompileError,
    ) as error:  # the last two if no data could make it fit
        if not isinstance(error, BoundsError) and not re.search("is out of bounds( in | at |$)", str(error), re.M):
            raise
        return IndexError(str(error))


def _evaluate_text(text, arguments, sizes):
    program = autodiff.lower(pipeline.parse(text))
    keywords = {size.name: sizes[size.name] for size in program.sizes if size.keyword}
    return evaluate(program, arguments, solve(program, [argument.shape for argument in arguments], keywords))


def differences(got, expected, tolerance):
    """For each output, where the two differ by more than a fraction of the largest value."""
    with np.errstate(all="ignore"):
        scales = [1 + np.abs(each[np.isfinite(each)]).max(initial=0) if is_floating(each) else 0 for each in expected]
        return [
            ~np.isclose(a, b, 0, tolerance * scale, equal_nan=True) if scale else np.asarray(a != b)
            for a, b, scale in zip(got, expected, scales, strict=True)
        ]


def within_reach(got, expected, moved):
    """Where `got` is off by no more than a few times as much as `moved` is."""
    if not is_floating(expected):
        return np.asarray(moved != expected)
    with np.errstate(all="ignore"):
        overflows = np.isfinite(moved) != np.isfinite(expected)
        return overflows | (np.abs(got - expected) <= 8 * np.abs(moved - expected))


def _is_differentiable(program):
    return all(any(program.tensors[n].kind >= Kind.REAL for n in names) for names in (program.inputs, program.outputs))


class Trial:
    """`counts` tallies the comparisons that were made."""

    def __init__(self, case, program):
        self.case, self.counts = case, Counter()
        self.rng = np.random.default_rng(case.data)
        self.stages = [program]
        for transform in case.transforms:
            if _is_differentiable(self.stages[-1]):
                self.stages.append(self._transformed(self.stages[-1], transform))
        self.program = autodiff.lower(self.stages[-1])

    def _transformed(self, program, transform):
        match transform:
            case "vmap":
                axes = [None if n % 3 == 1 else 0 for n in range(len(program.inputs))]
                return autodiff.vmap(program, axes, [0] * len(program.outputs))
            case "jacobian" if all(tensor.kind is not Kind.COMPLEX for tensor in program.tensors.values()):
                wrt, of = (
                    [n for n in names if program.tensors[n].kind is Kind.REAL]
                    for names in (program.inputs, program.outputs)
                )
                return autodiff.jacobian(program, wrt[:1], of[-1:], ("forward", "reverse")[self.case.data % 2])
            case "jvp":
                return autodiff.jvp(program)
        return autodiff.vjp(program, None, value=bool(self.case.data % 2))

    @cached_property
    def _numpy(self):
        return pipeline.numpy_function(self.program)

    def numpy(self, arguments, sizes, dtype="float64", function=None):
        kinds = (self.program.tensors[name].kind for name in self.program.inputs)
        converted = [np.asarray(a, numpy_dtype(kind, dtype)) for a, kind in zip(arguments, kinds, strict=True)]
        return [np.asarray(result) for result in (function or self._numpy)(converted, sizes, dtype)]

    def _noise(self, dtype, shape=()):
        return 1 + TOLERANCES[dtype] / 50 * self.rng.standard_normal(shape)

    def _with_other_steps(self, dtype):
        """The program with each step of a recurrence rounded otherwise, which a chaotic one amplifies."""
        stepped = [name for name in recurrent_tensors(self.program) if self.program.tensors[name].kind >= Kind.REAL]
        shaken = self.program.map_statements(
            lambda t, s: [replace(s, body=s.body * float(self._noise(dtype))) if t.name in stepped else s]
        )
        return partial(self.numpy, function=pipeline.numpy_function(shaken) if stepped else None)

    def compare_c(self, got, arguments, sizes, dtype):
        self.compare("C against NumPy", got, self.numpy, arguments, sizes, dtype, shaken=self._with_other_steps)

    def compare(self, label, got, reference, arguments, sizes, dtype="float64", expected=None, shaken=None):
        """An element is let off if the reference itself moves as much when the arguments are rounded otherwise."""
        self.counts[label] += 1
        expected = outcome(reference, arguments, sizes) if expected is None else expected
        where = f"{label}, {dtype}, {sizes}"
        if isinstance(got, IndexError) or isinstance(expected, IndexError):
            if isinstance(got, IndexError) != isinstance(expected, IndexError):
                raise DisagreementError(f"{where}: {got!r:.300} instead of {expected!r:.300}")
            return
        if list(map(np.shape, got)) != list(map(np.shape, expected)):
            raise DisagreementError(f"{where}: shapes {list(map(np.shape, got))}")
        wrong = differences(got, expected, TOLERANCES[dtype])
        for _ in range(8):
            if not any(map(np.any, wrong)):
                return
            moved = [a * self._noise(dtype, a.shape) if is_floating(a) else a for a in arguments]
            others = (shaken(dtype) if shaken else reference)(moved, sizes)
            wrong = [mask & ~within_reach(*each) for mask, *each in zip(wrong, got, expected, others, strict=True)]
        for n, (mask, a, b) in enumerate(zip(wrong, got, expected, strict=True)):
            if mask.any():
                found = f"{np.asarray(a)[mask][:4]} instead of {b[mask][:4]} at {np.argwhere(mask)[:4].tolist()}"
                raise DisagreementError(f"{where}: output {n} has {found}")

    def check_in_python(self):
        if (sizes := self.case.sizes(self.program, self.rng, TINY, INTERPRETED_POINTS)) is None:
            return
        arguments = self.case.arguments(self.program, sizes, self.rng)
        interpret = partial(evaluate, self.program)
        expected = outcome(interpret, arguments, sizes)
        for dtype in TOLERANCES:
            got = outcome(self.numpy, arguments, sizes, dtype)
            self.compare("NumPy against the interpreter", got, interpret, arguments, sizes, dtype, expected)
        poisoned = self.case.poisoned(arguments, self.rng)
        self.compare("NumPy on a NaN", outcome(self.numpy, poisoned, sizes), interpret, poisoned, sizes)
        if self.case.reprint:
            pipeline.source(self.stages[-1], ("latex", "dot")[self.case.data % 2])  # only must not crash
            got = outcome(_evaluate_text, emit_tdsl(self.stages[-1]), arguments, sizes)
            self.compare("printed against original", got, interpret, arguments, sizes, expected=expected)
        if isinstance(expected, IndexError):
            return
        if not self.case.transforms and self.case.data % 3 == 0 and _is_differentiable(self.program):
            self._check_route(arguments, sizes)
        if len(self.stages) > 1:
            source = autodiff.lower(self.stages[-2])
            check = self._check_batch if self.case.transforms[-1] == "vmap" else self._check_derivative
            check(source, arguments, sizes, expected)

    def _check_route(self, arguments, sizes):
        route = ROUTES[self.case.data // 3 % len(ROUTES)]
        kernel = ta.compile(self.case.formula.text, backend="c" if self.case.data % 33 == 0 else "numpy")
        with np.errstate(all="ignore"):
            found = route(kernel, self.program, arguments, sizes, self.rng)
        if found:
            self.counts[label := f"{route.__name__} against the interpreter"] += 1
            if any(map(np.any, differences(*found, 1e-9))):
                raise DisagreementError(f"{label}, {sizes}: {found[0]} instead of {found[1]}")

    def _check_batch(self, source, arguments, sizes, batched):
        for n in range(sizes[self.program.sizes[-1].name]):
            own = [
                a[n] if a.ndim > source.tensors[x].rank else a for a, x in zip(arguments, source.inputs, strict=True)
            ]
            got = [each[n] for each in batched]
            self.compare("vmap against a loop", got, partial(evaluate, source), own, sizes)

    def _check_derivative(self, source, arguments, sizes, results):
        """One mode is in `results`. The other must be its transpose, and a finite difference must match."""
        point, extra = arguments[: len(source.inputs)], arguments[len(source.inputs) :]
        is_forward = self.case.transforms[-1] == "jvp"
        direction = extra if is_forward else random_like(self.rng, point)
        if is_forward:
            tangents = results[len(source.outputs) :]
        else:
            tangents = evaluate(autodiff.lower(autodiff.jvp(source, value=False)), [*point, *direction], sizes)
        if not extra:
            got = np.tensordot(results[0], first := next(d for d in direction), first.ndim)
            only = [direction[0], *map(np.zeros_like, direction[1:])]
            wanted = evaluate(autodiff.lower(autodiff.jvp(source, value=False)), [*point, *only], sizes)[-1]
            label = "Jacobian against forward"
        else:
            seeds = random_like(self.rng, tangents) if is_forward else extra
            cotangents = (
                evaluate(autodiff.lower(autodiff.vjp(source)), [*point, *seeds], sizes) if is_forward else results
            )
            got, wanted = pairing(cotangents[-len(direction) :], direction), pairing(seeds, tangents)
            label = "reverse against forward"
        self.counts[label] += 1
        if not np.allclose(got, wanted, 1e-8, 1e-8):
            raise DisagreementError(f"{label}, {sizes}: {got} instead of {wanted}")

        def moved(step):
            steps = iter(direction)
            there = [a + step * next(steps) if is_floating(a) else a for a in point]
            return [value for value in evaluate(source, there, sizes) if is_floating(value)]

        self.counts["forward against finite differences"] += 1
        for step in (1e-6, 1e-8, 1e-4):  # a kink may lie within the first
            slopes = [(after - before) / (2 * step) for after, before in zip(moved(step), moved(-step), strict=True)]
            if not any(map(np.any, differences(tangents, slopes, 1e-5))):
                return
        raise DisagreementError(f"forward against finite differences, {sizes}: {tangents} instead of {slopes}")

    def scheduled(self, dtype):
        """The schedule, and calls of it as (sizes, arguments)."""
        fixed, typical = self.case.size_classes(self.program)
        fixed |= {name: 3 for name in stride_sizes(self.program) if name not in fixed}
        drawn = (
            self.case.sizes(self.program, self.rng, EDGES if n > 1 else TINY, COMPILED_POINTS, fixed)
            for n in range(CALLS)
        )
        distinct = {tuple(sizes.values()): sizes for sizes in drawn if sizes is not None}
        calls = [
            (distinct[key], self.case.arguments(self.program, distinct[key], self.rng)) for key in sorted(distinct)
        ]
        if not calls:
            return None, []
        calls.append((calls[-1][0], self.case.poisoned(calls[-1][1], self.rng)))
        return schedule(split_complex(self.program), np.dtype(dtype).itemsize, fixed, typical, self.case.machine), calls
