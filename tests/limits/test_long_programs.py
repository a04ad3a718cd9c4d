"""Long sums and chains give right derivatives, from linear work and short C functions."""

import re

import numpy as np
import pytest
from support.long_formulas import FAMILIES, iterate
from support.stages import calls_made

import tensorad as ta
from tensorad import autodiff, pipeline
from tensorad.emit.c import frame, kernel
from tensorad.optimize import cut
from tensorad.schedule import forms, scheduler, tiles

LONGEST_FUNCTION = 200_000  # characters


def assert_right(family, n):
    arguments, directions = family.arguments(n), family.arguments(n, seed=1)
    function = ta.compile(family.text(n), backend="c")
    value, gradients = ta.value_and_grad(function, tuple(range(len(arguments))))(*arguments)
    slope = sum(np.sum(gradient * direction) for gradient, direction in zip(gradients, directions, strict=True))
    assert value == pytest.approx(family.value(n, *arguments), rel=1e-11)
    assert slope == pytest.approx(family.slope(n, arguments, directions), rel=1e-10)


def gradient_in_c(text):
    return pipeline.hosted_c(autodiff.grad(pipeline.parse(text), None), "float64", {}, {})


@pytest.fixture
def low_thresholds(monkeypatch):
    """Makes a dozen terms or statements count as a long program."""
    for module, limits in {
        cut: {"MAX_OPERATIONS": 8, "PIECE": 4},
        forms: {"MAX_MERGED": 4, "BATCH": 3},
        tiles: {"MAX_GROUPED": 5, "RUN_LENGTH": 4},
        scheduler: {"COMPACT_LENGTH": 0},
        frame: {"MAX_LINES": 3},
        kernel: {"MAX_LINES": 3},
    }.items():
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_passes_for_long_programs_keep_values(name, low_thresholds):
    assert_right(FAMILIES[name], 11)


def test_statements_of_one_form_share_a_function(low_thresholds):
    short, long = (gradient_in_c(FAMILIES["chain of reductions"].text(n)) for n in (6, 24))
    assert 0 < long.count("void kernel_set_") < 1.5 * short.count("void kernel_set_")


@pytest.mark.integration
@pytest.mark.parametrize("name", ["inside a function", "shifts", "elementwise chain"])
def test_work_grows_linearly(name):
    text = FAMILIES[name].text
    gradient_in_c(text(3))  # the imports
    short = calls_made(
        gradient_in_c, text(250).replace("x", "z").replace("t", "u")
    )  # renamed, so that little is found cached
    assert calls_made(gradient_in_c, text(750)) < 3.6 * short


@pytest.mark.integration
@pytest.mark.parametrize("name", ["linear", "inside a function", "scalar chain", "elementwise chain"])
def test_fifteen_hundred(name):
    sources = []
    with pipeline.observed(lambda stage, result, _: sources.extend([result] * (stage == "emit C"))):
        assert_right(FAMILIES[name], 1500)
    assert all(len(function) < LONGEST_FUNCTION for source in sources for function in re.split(r"\n}\n", source))


def test_repeated_pooling_has_bounded_loops():
    steps = "".join(f"t{k + 1}[i] = t{k}[2*i]*t{k}[2*i+1]\n" for k in range(4))
    x = np.random.default_rng(0).uniform(0.5, 1.5, 203)
    gradient = ta.grad(ta.compile(f"input t0[N]\n{steps}L = sum_i t4[i] + t2[0]"))(x)
    expected = np.pad(np.repeat(x[:192].reshape(-1, 16).prod(axis=1), 16), (0, 11))
    expected[:4] += x[:4].prod()
    np.testing.assert_allclose(gradient, expected / x)


def test_a_table_of_forty_cases_by_index():
    cases = "".join(f"{k + 2}*x[i] if i == {2 * k} else " for k in range(40))
    weights = np.ones(90)
    weights[:80:2] = np.arange(2, 42)
    np.testing.assert_array_equal(ta.grad(ta.compile(f"L = sum_i ({cases} x[i])"))(np.ones(90)), weights)


@pytest.mark.parametrize("step", ["(3*{} + 1)%97", "(3*({}) + 1)//2"])
def test_a_subscript_that_is_a_hash(step):
    subscript = iterate(20, step.format, "i")
    gradient = ta.grad(ta.compile(f"input x[N]\nL = sum_{{i < 50}} x[({subscript})%N]"))(np.ones(40))
    np.testing.assert_array_equal(gradient, np.bincount(eval(subscript, {"i": np.arange(50)}) % 40, minlength=40))


def test_thirty_lookups_in_a_row():
    p = np.random.default_rng(0).permutation(40)
    kernel = ta.compile(f"y[i] = x[{iterate(30, 'p[{}]'.format, 'i')}]")
    np.testing.assert_array_equal(kernel(np.arange(40.0), p), iterate(30, p.take, np.arange(40)))


def test_a_ring_of_twenty_matrices_is_contracted_pair_by_pair():
    indices = ",".join(f"i{k}" for k in range(20))
    factors = "*".join(f"A[i{k},i{(k + 1) % 20}]" for k in range(20))
    a = np.random.default_rng(0).uniform(0, 0.1, (20, 20))
    assert ta.compile(f"L = sum_{{{indices}}} {factors}")(a) == pytest.approx(np.trace(np.linalg.matrix_power(a, 20)))


def test_rolls_around_a_wrapped_padding():
    def moved(y):
        return np.roll(np.pad(np.roll(y, -1), [(0, 1), (1, 0), (1, 1)], "wrap"), 2)

    y = np.random.default_rng(0).random((3, 3, 3))
    counts = np.bincount(moved(np.arange(27).reshape(y.shape)).ravel()).reshape(y.shape)
    np.testing.assert_allclose(ta.grad(lambda y: np.sin(moved(y)).sum())(y), counts * np.cos(y))
