import numpy as np
import pytest

import tensorad as ta

pytestmark = pytest.mark.integration
jax = pytest.importorskip("jax")
jnp = jax.numpy

CONV = "input X[N], W[K]\nY[i] = tanh(sum_k X[i+k]*W[k])"
LOSS = "input w[D], X[N,D], label[N]: int\nL = mean_n (logsumexp_d (X[n,d]*w[d]) - X[n,label[n]]^2)"
LABEL = np.array([0, 2, 1, 2], np.int32)


def conv(x, w):
    return jnp.tanh(jnp.correlate(x, w))


def loss(w, x, label):
    return (jax.nn.logsumexp(x * w, 1) - x[jnp.arange(len(x)), label] ** 2).mean()


def random(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape))


def assert_close(ours, theirs, tolerance=1e-11):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


@pytest.fixture(autouse=True)
def double_precision():
    previous = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", previous)


def summed(f):
    return lambda *args: jnp.sin(f(*args)).sum()


TRANSFORMS = {
    "call": lambda f: f,
    "grad": lambda f: jax.value_and_grad(summed(f), (0, 1)),
    "jvp": lambda f: lambda a, b: jax.jvp(f, (a, b), (jnp.cos(a), b * b)),
    "hessian": lambda f: jax.hessian(summed(f)),
    "reverse_twice": lambda f: jax.grad(summed(jax.grad(summed(f))), 1),
    "vmap": lambda f: lambda a, b: jax.vmap(jax.vmap(f, (1, None)), (None, 0))(a[:, None] * jnp.ones(2), b[None]),
    "grad_of_vmap": lambda f: jax.grad(summed(lambda a, b: jax.vmap(f, (0, None))(jnp.stack([a, -a]), b)), 1),
    "scan": lambda f: jax.grad(
        lambda a, b: jax.lax.scan(jax.checkpoint(lambda c, _: (c + summed(f)(a * c, b), None)), 1.0, length=3)[0]
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("backend", "wrap"), [("c", jax.jit), ("numpy", lambda f: f)], ids=["c-jit", "numpy-eager"])
def test_transforms_agree_with_jax(transform, backend, wrap):
    apply, f, g = TRANSFORMS[transform], ta.to_jax(ta.compile(CONV, backend)), ta.to_jax(ta.compile(LOSS, backend))
    x, w, rows = random(7), random(3), random(4, 3)
    assert_close(wrap(apply(f))(x, w), jax.jit(apply(conv))(x, w))
    ours, theirs = apply(lambda w, x: g(w, x, LABEL)), apply(lambda w, x: loss(w, x, LABEL))
    assert_close(wrap(ours)(w, rows), jax.jit(theirs)(w, rows))


def test_a_gradient_is_one_call_of_the_compiled_code():
    f = jax.jit(jax.value_and_grad(ta.to_jax(ta.compile(LOSS)), 1))
    text = f.lower(random(3), random(4, 3), LABEL).compile().as_text()
    assert text.count('custom_call_target="tensorad"') == 1
    assert "callback" not in text
    assert "multiply" not in text  # by the seed of 1


def test_32_bit_mode():
    jax.config.update("jax_enable_x64", False)
    arguments = random(3), random(4, 3), LABEL
    ours, theirs = (jax.jit(jax.value_and_grad(f))(*arguments) for f in (ta.to_jax(ta.compile(LOSS)), loss))
    assert_close(ours, theirs, 1e-5)
    for backend in ("c", "numpy"):
        best = ta.to_jax(ta.compile("best[n] = argmax_d X[n,d]", backend))
        assert_close(jax.jit(best)(arguments[1]), arguments[1].argmax(1))


def test_weak_scalars_adapt_and_sizes_are_static():
    f = ta.to_jax(ta.compile("input a, x[N]\nsize T\nh[t < T] = x[t % N] + (a*h[t-1] if t > 0 else 0)", "numpy"))
    x = jnp.ones(2, jnp.float32)
    assert_close(jax.jit(f, static_argnames="T")(0.5, x, T=3), np.float32([1, 1.5, 1.75]))
    assert jax.grad(lambda a: f(a, x, T=3)[2])(0.5) == 2
    with pytest.raises(ta.ArgumentError, match="size T must be an integer"):
        jax.jit(f)(0.5, x, T=3)


def test_several_outputs_and_unused_ones():
    text = "A[i] = sqrt(x[i])\nbest = argmax_i x[i]\nB[i] = x[i]^2\noutput A, best, B"
    f = ta.to_jax(ta.compile(text, "numpy"))
    assert_close(jax.grad(lambda x: f(x)[2].sum() * f(x)[1])(jnp.array([0.0, 4.0])), np.array([0.0, 8.0]))


def test_complex_derivatives_follow_jax():
    f = ta.to_jax(ta.compile("input z[N]: complex, r[N]\nY[i] = exp(z[i])*conj(z[N-1-i])*r[i]", "numpy"))
    g = ta.to_jax(ta.compile("input z[N]: complex, r[N]\nL = sum_i r[i]*real(z[i]^3)", "numpy"))
    z, r = random(3) + 1j * random(4)[1:], random(5)[2:]
    for ours, theirs in [(f, lambda z, r: jnp.exp(z) * z[::-1].conj() * r), (g, lambda z, r: (r * (z**3).real).sum())]:
        assert_close(*(TRANSFORMS["jvp"](each)(z, r) for each in (ours, theirs)))
        assert_close(*(jax.vjp(each, z, r)[1](theirs(z, r)) for each in (ours, theirs)))


def test_a_linear_kernel_transposes():
    f, w = ta.to_jax(ta.compile("Y[i] = sum_k X[i+k]*W[k]", "numpy")), random(3)
    ours, theirs = (jax.linear_transpose(lambda x, g=g: g(x, w), random(7))(random(5)) for g in (f, jnp.correlate))
    assert_close(ours, theirs)


def test_traced_functions_take_containers_and_closures():
    offset = np.arange(3.0)
    f = ta.to_jax(lambda parameters, x: ta.sum(lambda i: (parameters["w"][i] * x[i] + offset[i]) ** 2))
    w, x = random(3), random(4)[1:]
    assert_close(jax.jit(jax.grad(f))({"w": w}, x), {"w": 2 * (w * x + offset) * x})


def test_empty_arrays():
    assert_close(jax.jit(jax.grad(ta.to_jax(ta.compile("L = sum_i x[i]^2"))))(jnp.zeros(0)), np.zeros(0))


def test_errors_name_the_cause():
    f, w, x = ta.to_jax(ta.compile(LOSS)), random(3), random(4, 3)
    with pytest.raises(ta.ShapeError, match="axis 1 of X"):
        jax.jit(f)(w, x[:, :2], LABEL)
    with pytest.raises(ta.BoundsError, match="label"):
        f(w, x, LABEL + 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"out of bounds.*label"):
        jax.jit(f)(w, x, LABEL + 1).block_until_ready()
