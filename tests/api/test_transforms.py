"""The transforms' layouts, and the ways in which they nest."""

from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.stages import stages_run

import tensorad as ta
from tensorad.ir.functions import FUNCTIONS, OPERATORS

RNG = np.random.default_rng(0)
DATA, LABELS = RNG.standard_normal((4, 3)), np.array([True, True, False, True])
W, B, V = RNG.standard_normal(3), 0.3, RNG.standard_normal(3)


def predict(w, b):
    return ta.sigmoid(DATA @ w + b)


def loss(w, b):
    p = predict(w, b)
    return -np.sum(np.log(np.where(LABELS, p, 1 - p)))


P = predict(W, B)
SLOPE = P * (1 - P)
JACOBIAN, GRADIENT, HESSIAN = SLOPE[:, None] * DATA, (P - LABELS) @ DATA, DATA.T * SLOPE @ DATA


def test_first_three_derivatives_of_tanh():
    first = ta.grad(np.tanh)
    found = [f(2.0) for f in (first, ta.grad(first), ta.grad(ta.grad(first)))]
    assert_allclose(found, [0.0706508, -0.1362187, 0.2526541], atol=1e-7)
    assert first(2) == found[0]


def test_high_orders_share_their_subgraphs():
    f, found = ta.kernel(lambda x: np.exp(np.sin(x))), []
    for _ in range(8):
        f = ta.grad(f)
        found.append(f(0.0))
    assert_allclose(found, [1, 1, 0, -3, -8, -3, 56, 217], atol=1e-9)
    assert len(f.source("tdsl", 0.0)) < 20_000


def test_argnums_by_position_and_name():
    assert_allclose(ta.grad(loss)(W, B), GRADIENT)
    assert_allclose(ta.grad(loss, "b")(b=B, w=W), np.sum(P - LABELS))
    assert ta.grad(lambda x, y: x * y**2, "y")(2.0, y=3) == 12
    value, (db, dw) = ta.value_and_grad(loss, argnums=(-1, "w"))(W, B)
    assert_allclose([value, db, *dw], [loss(W, B), np.sum(P - LABELS), *GRADIENT])


def test_gradients_have_the_structure_of_their_argument():
    Layer = namedtuple("Layer", "w b")
    parameters = {"layers": [Layer(W, B)], "power": (np.array([2]), None), "name": "first"}
    found = ta.grad(lambda p: loss(*p["layers"][0]) * p["power"][0][0])(parameters)
    assert type(found["layers"]) is list and found["power"] == (None, None) and found["name"] is None
    assert_allclose(found["layers"][0].w, 2 * GRADIENT)


def test_a_list_of_numbers_is_a_container_unless_used_as_an_array():
    assert ta.grad(lambda p: p[0] * p[1])([2.0, 3]) == [3.0, None]
    assert ta.grad(lambda p: p[0] * p[1])((2, 3)) == (3.0, 2.0)
    found = ta.grad(lambda x: ta.sum(2 * x + x))([[1.0, 2.0]])
    assert isinstance(found, np.ndarray) and found.tolist() == [[3, 3]]


def test_aux_passes_through():
    text = ta.compile("L = sum_i x[i]^2\ntop = argmax_i x[i]\ny[i] = 2*x[i]\noutput L, top, y")
    x = np.array([1.0, 3.0])
    (value, (top, y)), gradient = ta.value_and_grad(text, has_aux=True)(x)
    assert (value, top, list(y), list(gradient)) == (10, 1, [2, 6], [2, 6])

    def with_notes(x):
        return x @ x, {"mean": x.mean(), "tag": "a"}

    for transform in (ta.grad, ta.jacfwd, ta.jacrev):
        gradient, aux = transform(with_notes, has_aux=True)(x)
        assert (list(gradient), aux) == ([2, 6], {"mean": 2, "tag": "a"})
    assert ta.jvp(with_notes, (x,), (x,), has_aux=True) == (10, 20, aux)
    assert ta.vjp(with_notes, x, has_aux=True)[2] == aux


def test_transforms_are_decorators_with_or_without_options():
    @ta.vmap(in_axes=(0, None))
    @ta.grad(argnums=1)
    def slope(x, c):
        return x * c**2

    assert_allclose(slope(V, 3.0), 6 * V)


@pytest.mark.parametrize("transform", [ta.jacfwd, ta.jacrev, ta.jacobian])
def test_jacobians_put_outputs_first(transform):
    assert_allclose(transform(predict)(W, B), JACOBIAN)
    blocks = transform(lambda p: {"p": predict(**p), "sum": p["w"].sum()})({"w": W, "b": B})
    assert_allclose(blocks["p"]["b"], SLOPE)
    assert (blocks["sum"]["w"].tolist(), blocks["sum"]["b"]) == ([1, 1, 1], 0)


def test_hessians():
    (ww, wb), (bw, bb) = ta.hessian(loss, (0, 1))(W, B)
    assert_allclose(ww, HESSIAN)
    assert_allclose([*wb, *bw, bb], [*SLOPE @ DATA, *SLOPE @ DATA, SLOPE.sum()])
    of_a_vector = ta.hessian(predict)(W, B)
    assert of_a_vector.shape == (4, 3, 3)
    assert_allclose(of_a_vector, ta.jacfwd(ta.jacrev(predict))(W, B))


def test_every_way_to_a_hessian_vector_product_agrees():
    def f(w):
        return loss(w, B)

    forward_over_reverse = ta.jvp(ta.grad(f), (W,), (V,))[1]
    reverse_over_forward = ta.grad(lambda w: ta.jvp(f, (w,), (V,))[1])(W)
    reverse_over_reverse = ta.grad(lambda w: np.vdot(ta.grad(f)(w), V))(W)
    for found in (forward_over_reverse, reverse_over_forward, reverse_over_reverse, ta.hvp(loss)(W, B, V)):
        assert_allclose(found, HESSIAN @ V)


def test_the_vector_of_hvp_has_the_structure_of_the_gradient():
    product = ta.hvp(lambda p: loss(**p))
    for vector in ({"w": V, "b": 0.0}, {"b": 0.0, "w": V}) * 2:
        assert_allclose(product({"w": W, "b": B}, vector)["w"], HESSIAN @ V)
    text = ta.hvp(ta.compile("s = a*b^2"), ("a", "b"))
    assert text(2.0, 3.0, (1.0, 10.0)) == text(v=[1.0, 10.0], b=3.0, a=2.0) == (60, 46)


def test_products_with_matrices_by_vmap():
    seeds, directions = RNG.standard_normal((5, 4)), RNG.standard_normal((5, 3))
    pullback = ta.vjp(lambda w: predict(w, B), W)[1]
    assert_allclose(ta.vmap(pullback)(seeds)[0], seeds @ JACOBIAN)
    assert_allclose(ta.vmap(lambda u: pullback(u)[0])(seeds), seeds @ JACOBIAN)
    assert_allclose(ta.vmap(lambda v: ta.jvp(predict, (W, B), (v, None))[1])(directions), directions @ JACOBIAN.T)


def test_a_jacobian_built_by_hand_inside_a_trace():
    def by_rows(w):
        y, pullback = ta.vjp(lambda w: predict(w, B), w)
        return ta.vmap(pullback)(np.eye(len(y)))[0]

    assert_allclose(ta.kernel(by_rows)(W), JACOBIAN)
    assert_allclose(ta.jacfwd(by_rows)(W), ta.hessian(predict)(W, B))


def test_nested_derivatives_keep_their_perturbations_apart():
    assert ta.grad(lambda x: x * ta.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ta.grad(lambda x: x * ta.grad(lambda y: x * y)(x))(3.0) == 6
    assert ta.grad(lambda x: ta.jvp(lambda y: x * y**2, (x,), (x,))[1])(2.0) == 24
    assert ta.grad(lambda x: ta.grad(lambda y: ta.grad(lambda z: x * y * z**2)(y))(x))(3.0) == 24


def test_an_inner_function_may_use_outer_sizes():
    @ta.kernel
    def outer(x):
        n = x.shape[0]
        return ta.grad(lambda c: ta.sum(lambda i: c * i, shape=n) + ta.sum(c * x) / len(x))(1.0)

    assert [outer(np.ones(n)) for n in (3, 5)] == [4, 11]


def test_vmap_axes():
    dot = ta.compile("s = sum_k a[k]*b[k]")
    assert_allclose(ta.vmap(ta.vmap(dot, (None, 0)), (0, None), 1)(DATA, DATA[:2]), DATA[:2] @ DATA.T)
    scaled = ta.vmap(lambda p: (p["x"] * p["c"], p["c"]), in_axes=({"x": -1, "c": None},), out_axes=(1, None))
    assert_allclose(scaled({"x": DATA, "c": 2.0})[0], 2 * DATA)
    assert_allclose(ta.vmap(dot, None, axis_size=2)(W, V), [W @ V] * 2)
    assert_allclose(ta.vmap(ta.grad(np.sin))([0.0, 1.0]), np.cos([0, 1]))
    with pytest.raises(ta.ShapeError, match="extent 2"):
        ta.vmap(dot)(DATA, DATA[:2])


def test_sizes_pass_through_transforms():
    text = ta.compile("size T\ns = sum_{t < T} x^2")
    for f in (text, lambda x, T: ta.sum(lambda t: x**2, shape=T), lambda x, *, T: text(x, T=T)):
        assert ta.grad(f)(3.0, T=4) == ta.vjp(f, 3.0, T=4)[1](1.0)[0] == ta.jvp(f, (3.0,), (1.0,), T=4)[1] == 24
        assert ta.hvp(f)(3.0, 1.0, T=5) == ta.hessian(f)(3.0, T=5) == ta.vmap(f)(np.ones(1), T=10)[0] == 10


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_pullback_outlives_changes_of_its_primals_and_result(backend):
    kernel = ta.compile("y[k] = exp(x[id[k]]*c)", backend)
    x, at = np.array([0.0, 1.0], np.float32), np.array([1, 1])
    y, pullback = ta.vjp(kernel, x, at, 2.0)
    x[:], at[:], y[:] = 7, 0, 0
    dx, nothing, dc = pullback(np.ones(2))
    assert nothing is None and dx.dtype == np.float32
    assert_allclose([*dx, dc], np.exp(2) * np.array([0, 4, 2]), rtol=1e-6)


def test_linearising_once():
    out, pushforward = ta.linearize(predict, W, B)
    assert_allclose(out, P)
    assert_allclose(pushforward(V, 1.0), JACOBIAN @ V + SLOPE)
    assert_allclose(ta.vjp(predict, W, B, argnums="w")[1](P), P @ JACOBIAN)
    assert_allclose(ta.gauss_newton(predict, W, B)[1](V), JACOBIAN.T @ JACOBIAN @ V)
    z = W + 1j * V
    assert_allclose(ta.gauss_newton(np.square, z)[1](z), abs(2 * z) ** 2 * z)


@pytest.mark.parametrize("f", [ta.compile("s = sum_i sin(x[i])", "numpy"), lambda x: np.sin(x).sum()])
def test_transforms_in_a_loop_derive_nothing_anew(f):
    def everything(x):
        return ta.grad(f)(x), ta.vjp(f, x)[1](1.0), ta.jvp(f, (x,), (x,)), ta.vmap(ta.hessian(f))(x[None])

    everything(np.ones(40))
    with stages_run() as stages:
        everything(np.ones(40)), everything(np.ones(41))
    assert stages == []


def test_complex_conventions():
    assert_allclose(ta.grad(np.sin, holomorphic=True)(3 + 4j), -27.034946 - 3.851153j, atol=1e-6)
    assert_allclose(ta.grad(lambda z: z.real**2 + z.imag**2)(3 + 4j), 6 - 8j)
    assert_allclose(ta.jvp(np.conj, (1 + 2j,), (3 + 1j,))[1], 3 - 1j)
    assert_allclose(ta.vjp(lambda z: 2j * z + z.conj(), 1 + 2j)[1](3 + 1j)[0], 2j * (3 + 1j) + (3 - 1j))
    with pytest.raises(ta.ArgumentError, match="holomorphic"):
        ta.grad(np.sin)(3 + 4j)


def test_gradient_through_a_complex_cholesky_factor():
    def distance(A):
        L = ta.declare(A.shape, complex)

        def element(i, j):
            rest = A[i, j] - ta.sum(lambda k: L[i, k] * ta.conj(L[j, k]), shape=j)
            return ta.where(j > i, 0, ta.where(i == j, ta.sqrt(rest.real), rest / L[j, j]))

        return np.sum(abs(L.define(element) - np.sin(L)) ** 2)

    def reference(A):
        L = np.linalg.cholesky(A)
        return np.sum(abs(L - np.sin(L)) ** 2)

    A = np.array([[5, 2 + 3j, 5j], [2 - 3j, 7, 1 + 7j], [-5j, 1 - 7j, 12]])
    value, gradient = ta.value_and_grad(distance)(A)
    step = RNG.standard_normal((3, 3)) + 1j * RNG.standard_normal((3, 3))
    assert_allclose(value, reference(A))
    assert_allclose(
        np.sum(gradient * step).real, (reference(A + 1e-7 * step) - reference(A - 1e-7 * step)) / 2e-7, 1e-5
    )


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - OPERATORS - {"stop_gradient"}))
def test_every_scalar_function_to_second_order(name):
    function = getattr(ta, name)
    if name == "polygamma":
        function, point = (lambda x: ta.polygamma(2, x)), (0.7,)
    else:
        point = (1.7,) if name == "acosh" else (0.7, 0.4)[: FUNCTIONS[name].arity]
    ta.check_grads(function, point, order=2)


def test_check_grads_names_the_worst_element_of_a_wrong_rule():
    wrong = ta.compile("def f(x) = x^2\ndef diff(f(x), x) = 2*x + (x > 2)\ny[i] = f(x[i])")
    ta.check_grads(wrong, ([0.5, 1.0],), order=2)
    for mode in ("fwd", "rev"):
        with pytest.raises(ta.DerivativeError, match=r"at \[1\]"):
            ta.check_grads(wrong, ([0.5, 3.0, 1.0],), modes=[mode])
    with pytest.raises(AssertionError):
        ta.check_grads(wrong, (np.linspace(0, 2.001, 300),), modes=["rev"])


def test_check_grads_sees_a_rule_that_is_wrong_only_at_second_order():
    frozen = ta.function(lambda x: x**2)
    frozen.derivative()(lambda x: 2 * ta.stop_gradient(x))
    ta.check_grads(frozen, (1.0,))
    with pytest.raises(ta.DerivativeError, match="jvp of jvp"):
        ta.check_grads(frozen, (1.0,), order=2)


def test_a_repeated_vjp_sees_what_has_changed():
    scale = [2.0]
    kernel = ta.kernel(lambda p: scale[0] * p["b"] * p["a"] ** 2, backend="numpy")
    for factor, point in [(2.0, {"a": 3.0, "b": 1.0})] * 2 + [(5.0, {"a": 3.0, "b": 1.0}), (5.0, {"b": 1.0, "a": 3.0})]:
        scale[0] = factor
        out, pullback = ta.vjp(kernel, point)
        assert (out, *pullback(1.0)) == (9 * factor, {"a": 6 * factor, "b": 9 * factor})


def test_vmap_takes_none_for_each_number_of_a_tuple():
    line = ta.vmap(lambda p, x: p[0] * x + p[1], in_axes=((None, None), 0))
    assert line((2.0, 1.0), np.arange(3.0)).tolist() == [1, 3, 5]


def test_an_argument_is_found_by_the_name_that_was_typed():
    assert ta.grad(ta.compile("y = ϵ*x", backend="numpy"), "ϵ")(2.0, 3.0) == 3
