"""Checks of derivative programs against finite differences of the interpreter."""

import numpy as np
from support.interpreter import evaluate

from tensorad import autodiff
from tensorad.ir.order import evaluation_order

STEP = 1e-6


def run(program, args, sizes=None):
    """The outputs of a program, which must also have an order that a back end can follow."""
    program = autodiff.lower(program)
    evaluation_order(program)
    return evaluate(program, args, sizes)


def is_floating(value):
    return np.asarray(value).dtype.kind in "fc"


def random_like(rng, values):
    """A draw for each floating value."""
    draws = [(rng.standard_normal((2, *np.shape(value))), value) for value in values if is_floating(value)]
    return [real + 1j * imaginary if np.iscomplexobj(value) else real for (real, imaginary), value in draws]


def assert_all_close(got, expected, tolerance=1e-10):
    for each, wanted in zip(got, expected, strict=True):
        assert np.shape(each) == np.shape(wanted)
        np.testing.assert_allclose(each, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


def difference(program, args, direction, sizes=None):
    def moved(step):
        steps = iter(direction)
        point = [arg + step * next(steps) if is_floating(arg) else arg for arg in args]
        return [value for value in run(program, point, sizes) if is_floating(value)]

    return [(after - before) / (2 * STEP) for after, before in zip(moved(STEP), moved(-STEP), strict=True)]


def pairing(left, right):
    return sum(np.sum(a * b).real for a, b in zip(left, right, strict=True))


def check_both_modes(program, args, sizes=None, order=1, seed=0):
    """Forward mode matches a finite difference and reverse mode is its transpose; likewise for both in turn."""
    rng = np.random.default_rng(seed)
    forward, backward = autodiff.jvp(program, value=False), autodiff.vjp(program)
    direction = random_like(rng, args)
    tangents = run(forward, [*args, *direction], sizes)
    assert_all_close(tangents, difference(program, args, direction, sizes), 2e-6)
    seeds = random_like(rng, tangents)
    cotangents = run(backward, [*args, *seeds], sizes)
    assert_all_close([pairing(cotangents, direction)], [pairing(seeds, tangents)], 1e-9)
    if order > 1:
        check_both_modes(forward, [*args, *direction], sizes, order - 1, seed + 1)
        check_both_modes(backward, [*args, *seeds], sizes, order - 1, seed + 1)
