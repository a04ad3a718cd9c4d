"""A result follows every change of what its function closes over, and such changes compile nothing."""

import dataclasses
import functools
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.stages import stages_run

import tensorad as ta

X = np.array([1.0, 2.0, 3.0])
RATE = 2.0
TABLE = np.ones(3)


def follows(function, *changes):
    """Compares a kernel and its gradient with the plain function, before and after each change."""
    kernel, gradient = ta.kernel(function), ta.grad(lambda x: ta.sum(function(x)))
    previous = None
    for change in (lambda: None, *changes):
        change()
        expected = function(X)
        assert previous is None or not np.array_equal(expected, previous), "the change had no effect"
        for _ in range(2):
            assert_allclose(kernel(X), expected)
            assert_allclose(gradient(X) @ X, np.sum(expected))  # every function here is linear
        previous = expected


def scaled(x):
    return RATE * x * TABLE


def test_globals_read_by_a_helper(monkeypatch):
    def rebind(name, value):
        return lambda: monkeypatch.setitem(globals(), name, value)

    changes = rebind("RATE", 3.0), rebind("TABLE", X.copy()), lambda: TABLE.fill(5), rebind("scaled", lambda x: -x)
    follows(lambda x: scaled(x), *changes, rebind("scaled", scaled), rebind("TABLE", np.ones((2, 1))))


@pytest.mark.parametrize("length", [3, 1_000_000])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, w: x * w[:3],
        lambda x, w: x * (2 * w).mean(),
        lambda x, w: x * float(np.asarray(w)[1]),
        lambda x, w: x if w[0] > 2 else 2 * x * w[0],
        lambda x, w: np.sum(x[0] * w.T) + x * w.tolist()[0] if len(w) < 9 else np.sum(x[0] * w),
    ],
)
def test_arrays_changed_in_place(use, length):
    w = np.ones(length)
    follows(lambda x: use(x, w), lambda: w.fill(3), lambda: w.__setitem__(slice(2), 0.25))


def test_containers_and_attributes():
    @dataclasses.dataclass
    class Model:
        weights: np.ndarray
        gain = 1.0

        @property
        def doubled(self):
            return 2 * self.weights

        def __call__(self, x):
            return x * self.doubled * self.gain

    module = types.ModuleType("settings")
    module.offset = 1.0
    model, options = Model(np.ones(3)), {"steps": [1.0], "inner": types.SimpleNamespace(flip=False)}
    follows(
        lambda x: model(x) * sum(options["steps"]) * (-1 if options["inner"].flip else 1) * module.offset,
        lambda: model.weights.fill(2),
        lambda: setattr(model, "weights", X),
        lambda: setattr(Model, "gain", 3.0),
        lambda: setattr(model, "gain", 5.0),
        lambda: options["steps"].append(2.0),
        lambda: setattr(options["inner"], "flip", True),
        lambda: setattr(module, "offset", 7.0),
    )


def test_defaults_partials_and_bound_methods():
    w, lookup = np.ones(3), {"a": 1.0}
    get = lookup.get
    inner = functools.partial(lambda x, k, w=w: x * w * k * get("a"), k=2.0)
    follows(lambda x: inner(x), lambda: w.fill(2), lambda: lookup.update(a=4.0), lambda: inner.keywords.update(k=3.0))


def test_state_that_cannot_be_watched(tmp_path):
    class Slotted:
        __slots__ = ("value",)

    held, path, named = Slotted(), tmp_path / "gain", types.SimpleNamespace(gain=1.0)
    held.value, name = 1.0, "gain"
    path.write_text("1")
    follows(lambda x: x * held.value, lambda: setattr(held, "value", 2.0))
    follows(lambda x: x * float(path.read_text()), lambda: path.write_text("5"))
    follows(lambda x: x * getattr(named, name), lambda: setattr(named, name, 3.0))
    noisy = ta.kernel(lambda x: x * np.random.rand())
    assert noisy(1.0) != noisy(1.0)


def test_other_kernels_and_their_closures():
    w = np.ones(3)
    inner = ta.kernel(lambda x: np.sum(w * x**2))
    outer = ta.kernel(lambda x: ta.grad(inner)(x) + inner(X))
    assert_allclose(outer(X), 2 * X + 14)
    w *= 2
    assert_allclose(outer(X), 4 * X + 28)


def test_a_function_that_changes_its_own_state():
    state, w = {"step": 0}, np.ones(3)

    @ta.kernel
    def scale(x):
        state["step"] += 1
        return x * w * state["step"]

    assert [scale(X)[0] for _ in range(3)] == [1, 2, 3]


def test_a_buffer_that_the_function_refills():
    @ta.kernel
    def weighted(x):
        buffer, total = np.zeros(3), 0
        for k in range(3):
            buffer[k] = 1
            total = total + buffer @ x
        return total

    assert weighted(X) == 1 + 3 + 6


def test_objects_as_arguments():
    class Layer:
        def __init__(self):
            self.w = np.ones(3)

        @ta.kernel
        def apply(self, x, activation=np.negative):
            return activation(self.w @ x)

    layer = Layer()
    assert layer.apply(X) == -6
    layer.w = X
    assert layer.apply(X) == -14
    assert layer.apply(X, activation=np.square) == 196


def test_an_unchanged_function_is_traced_once_per_rank():
    traces, w = [], np.ones(1)

    @ta.kernel
    def f(x):
        traces.append(x.ndim)
        return np.sum(np.sin(x[1:]) * w) / x.shape[0]

    for shape in [(5,), (5,), (700,), (4, 2), (9,), (3, 8)]:
        w += 1
        assert_allclose(f(np.ones(shape)), np.sin(np.ones(shape)[1:]).sum() * w[0] / shape[0])
    assert traces == [1, 2]


def test_changing_numbers_sizes_and_arrays_give_no_new_program():
    def step(k):
        rate, data = 0.1 * k, np.full(40 + k, float(k))
        found = ta.grad(lambda x: rate * np.sum(x * (2 * data)) / len(x) + k * x[0])(np.ones(40 + k))
        assert_allclose(found[1], rate * 2 * k / (40 + k))

    step(1), step(2)
    with stages_run() as stages:
        for k in range(3, 8):
            step(k)
    assert stages == []


def test_changing_subscripts_and_slices_give_no_new_program():
    x = np.arange(200.0)

    def step(k):
        kernel = ta.kernel(lambda x: x[-k] + x[k : k + 50].sum() + x[: len(x) - k].sum())
        assert kernel(x) == kernel.function(x)
        return kernel

    step(40), step(41)
    with stages_run() as stages:
        last = [step(k) for k in range(42, 46)][-1]
    assert stages == []
    assert ta.compile(last.source())(x) == last(x)


def test_printed_source_has_the_current_numbers():
    for c in (2.5, 3.5):
        kernel = ta.kernel(lambda x: c * x)  # noqa: B023
        assert ta.compile(kernel.source("tdsl", 1.0))(2.0) == 2 * c


@pytest.mark.parametrize("watched", [True, False])
def test_a_closed_over_buffer_that_the_function_fills_again(watched):
    buffer, other = np.zeros(3), None if watched else np.random.default_rng(0)

    def function(x):
        total = x * buffer if other is None else buffer * x
        for step in (1.0, 2.0):
            buffer[:] = step
            total = total + x * buffer
        return total

    kernel = ta.kernel(function)
    for start in (0.0, 0.0, 2.0, 2.0, 5.0):
        buffer[:] = start
        assert_allclose(kernel(X), (start + 3) * X)


def test_a_function_inside_a_ufunc():
    rates = [2.0]
    rate = np.frompyfunc(rates.__getitem__, 1, 1)
    follows(lambda x: x * rate(0), lambda: rates.insert(0, 3.0))
