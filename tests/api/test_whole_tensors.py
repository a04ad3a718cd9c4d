"""Traced NumPy code against the same code on arrays."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tensorad as ta

WEIGHTS = np.array([0.5, -1.0, 2.0, 0.25])
PICKS = np.array([2, 0, -1, 2])

# Each takes a vector of 4, a 3×4 matrix and a 2×3×4 tensor.
CASES = """
v * 2 + 1 - v / 3
-A ** 2 + 2.0 ** v
A * v + T
A[:, :1] * A[:1] + T[:, :1]
abs(v) // 0.3 + v % 0.7
(v > 0) * v + ((A < 0.5) & ~(v > 1) | (A == 0))
A @ v, v @ A.T, v @ v, T @ A.T, A @ T.mT, T @ v
WEIGHTS @ A.T + (WEIGHTS * v).sum() + np.dot(2 * WEIGHTS, v)
v[0] * v[-1] + A[1, -2] + T[1][2][3]
v[1:] - v[:-1], v[::2], v[::-1], v[-3:-1], v[3:0:-2], v[2:100], v[3:1], v[-100:2]
A[:, None, 1::2], T[..., 0], T[None, ..., 1, :]
v[PICKS], A[[0, 2], [1, 3]], T[:, [0, 1], 2], T[[0, 1], :, [1, 2]], A[np.array([[0], [2]]), PICKS]
v[np.array([True, False, True, True])], A[:, WEIGHTS > 0]
np.exp(v)[1:] * np.exp(v)[:-1], np.sin(A)[PICKS % 3]
T.sum(), T.sum(1), T.sum((0, 2), keepdims=True), A.mean(-1), T.max(0), A.min(), A.prod(1)
A.argmax(1), v.argmin(), A.argmax(), (A > 0).sum(0), (A > 0).any(1), (A > -1).all()
np.sum(A, where=A > 0), np.max(A, 1, initial=0.5), np.add.reduce(A), np.logaddexp.reduce(v), np.ptp(v)
A.var(0), T.std(), np.var(A, 1, ddof=1, keepdims=True), np.average(A, 1, WEIGHTS + 2)
A.reshape(4, 3), A.ravel(), T.reshape(2, -1), T.reshape(-1, 4), v.reshape(2, 1, 2), T.reshape(4, 6, order="F")
T.reshape(2, 3, 2, 2), T.reshape(3, 2, 2, 2), T.reshape(6, 2, 2), A.reshape(2, 3, 2), T.reshape(3, 8)
A.reshape(A.shape[0], 2, -1), v.reshape(-1, 1), v[:1].reshape(()), v[:0].reshape(0, 3), A.reshape(np.array([2, 6]))
T.T, T.transpose(1, 0, 2), T.swapaxes(0, 2), np.moveaxis(T, 0, -1), np.expand_dims(A, 1).squeeze()
np.einsum("ij,j", A, v), np.einsum("bij,kj->bki", T, A), np.einsum("...j,j->...", T, v), np.einsum("ii", A[:, 1:])
np.einsum("ij,kj,k,->i", A, A, v[1:], 2.0), np.einsum("ii->i", A[:, :3]), np.einsum("ij,ij->ij", A, A[:1])
np.dot(T, A.T), np.tensordot(T, A), np.inner(A, A), np.outer(v, A), np.vdot(A, A), np.subtract.outer(v, v)
np.kron(A, A[:2, :2]), np.cross(A[:, :3], v[1:]), np.linalg.matrix_power(A[:, :3], 5), np.vecdot(A, v)
np.convolve(v, A[0, :3]), np.convolve(v[:2], v, "same"), np.convolve(v, v[:3], "valid")
np.correlate(v, A[0, :2], "same"), np.correlate(v[:2], A[0], "same"), np.correlate(v[:3], A[0], "full")
np.where(A > 0, A, v), np.clip(A, -0.5, v**2), A.clip(min=0), np.select([v > 1, v > 0], [v, 2 * v], 3.0)
np.stack([v, 2 * v, WEIGHTS], 1), np.concatenate([A, v[None], A]), np.hstack([v, 1.0]), np.vstack([A, v])
np.column_stack([v, A.T]), np.append(v, A), *np.split(v, 2), *np.split(A, [1, 3], 1)
np.array([v[0] * v[1], np.sin(v[2]), 1.0]), np.asarray(A) * 2
np.roll(v, 1), np.roll(A, (-1, 5), (0, 1)), np.roll(A, 2), np.flip(T, 1), np.fliplr(A), np.roll(v[:0], 1)
np.repeat(A, 2, 1), np.repeat(v, [1, 0, 2, 1]), np.tile(v, (2, 2)), np.broadcast_to(v, (2, 4)), np.tile(v[:0], 2)
np.cumsum(A, 1), v.cumprod(), A.cumsum(), np.maximum.accumulate(v), np.diff(A, 2), np.diff(v, prepend=0)
np.trace(A), np.trace(A, 2), np.diag(v), np.diag(v, -1), np.diag(A, 1), T.diagonal(0, 1, 2), np.tril(A), np.triu(T, 1)
np.pad(v, 2), np.pad(A, ((1, 0), (0, 2)), constant_values=3.0), np.pad(v, (1, 2), constant_values=(1, 2))
np.pad(v, 2, "edge"), np.pad(v, 3, "wrap"), np.pad(A, 2, "reflect"), np.pad(v, (3, 4), "symmetric")
np.linalg.norm(A), np.linalg.norm(A, axis=1), np.linalg.norm(v, 1), np.linalg.norm(v, 3), np.linalg.norm(A, np.inf)
np.take(A, PICKS, 1), np.take_along_axis(A, A.argmax(1)[:, None], 1), A.trace(), v[: int(len(v) / 2)]
np.linalg.cholesky(A @ A.T), np.lib.stride_tricks.sliding_window_view(A, (2, 2))
*np.meshgrid(v, A[0, :3]), np.trapezoid(A, v), np.polyval(v, A), np.bincount(PICKS % 4, v, 5)
sum(row * k for k, row in enumerate(A)) / len(A), np.zeros(A.shape) + A, v / v.shape[0] + np.sqrt(A.size)
np.zeros_like(A), np.ones_like(v) * v, np.full_like(v, 3), np.arange(v.shape[0]) * v, np.eye(len(v)) @ v
np.log10(v**2), np.exp2(v), np.sinc(v), np.fmax(A, v), np.copysign(A, v), np.fmod(A, 0.3), np.hypot(A, v)
np.round(3 * A), np.trunc(3 * A), (3 * A).astype(int) * 1.0, (A > 0).astype(float), np.isfinite(v), np.heaviside(v, 1)
scipy.special.expit(v), scipy.special.erf(v), scipy.special.gammaln(v**2), scipy.special.gamma(v)
scipy.special.ndtr(v), scipy.special.xlogy(A, v**2), scipy.special.log_expit(v), scipy.special.digamma(v**2)
scipy.special.logsumexp(A, axis=1), scipy.special.softmax(A, axis=0), scipy.special.log_softmax(v)
np.abs(v + 1j * A), np.angle(v + 2j), (np.exp(1j * v) * (v - 1j).conj()).imag, np.linalg.norm(v + 1j)
ta.sum(A, 0), ta.logsumexp(A), ta.max(v, 0.0), ta.softplus(A), ta.clamp(v, -0.3, 0.3), ta.where(v > 0, 1, v)
((v > 0) + (A > 0)) * v, (v > 0) * (A > 0) + (T > 0), (A > 0) @ (v > 0), np.diff(A > 0), np.dot(A > 0, A.T > 0)
(A > 0).max(0) + (v < 0), np.minimum(v > 0, A > 0), np.pad(v > 0, 1), np.diag(v > 0), ((v[0] > 0).sum() + True) * v
T[:, 0, ..., [0, 1]], T[:, [0, 1], ..., [0, 1]], np.take(v, WEIGHTS > 0), np.take(A, (0, 5)), np.take(v, v > 0)
np.average(T, (0, 1), A[:2, :3]), np.average(T[:, :2, :2], (2, 0), A[:2, :2]), np.take_along_axis(A, PICKS, None)
np.pad(v, np.array(1), constant_values=v[:2]), np.array(v, ndmin=2), np.heaviside([0, 1, 0, -1], v), np.copysign(1, v)
np.array([v[0]] * v.shape[0]), np.ones(A.shape[0] * (2,)), v[: round(A.shape[0] * 0.6)], round(3 * v[0]), round(v[0], 1)
np.diag(v, A.shape[0] - 4), np.linalg.norm(v, A.shape[0]), {"3": v, "4": A}[f"{v.shape[0]}"], np.fmod(A.argmax(1), -2)
""".strip().splitlines()


def function_of(parameters, formula):
    names = {"np": np, "scipy": scipy, "ta": ta, "WEIGHTS": WEIGHTS, "PICKS": PICKS}
    return eval(f"lambda {parameters}: ({formula},)", names)


def arguments(seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape) for shape in ((4,), (3, 4), (2, 3, 4))]


def assert_same(got, expected):
    for one, other in zip(got, expected, strict=True):
        assert np.shape(one) == np.shape(other)
        assert np.asarray(one).dtype.kind == np.asarray(other).dtype.kind
        assert_allclose(one, other, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("formula", CASES)
def test_values_agree_with_numpy(formula):
    function = function_of("v, A, T", formula)
    assert_same(ta.kernel(function)(*arguments()), function(*arguments()))


@pytest.mark.parametrize("formula", CASES[::4])
def test_gradients_agree_with_differences(formula):
    ta.check_grads(function_of("v, A, T", formula), arguments(), modes=["rev"])


@pytest.mark.parametrize(
    "formula",
    [
        "x + y",
        "x[1:3], y[-2:], x[::2], y[:-3:-1]",
        "np.concatenate([x, y])[1:-1], np.diff(x)",
        "x / len(x), y * y.shape[0], x[: len(x) // 2], y[y.shape[0] // 2 :]",
        "np.squeeze(x), np.outer(x, y).diagonal(), np.outer(x, y).ravel()",
        "x if x.shape[0] > 2 else y",
    ],
)
def test_one_kernel_is_right_at_every_size(formula):
    function = function_of("x, y", formula)
    kernel = ta.kernel(function)
    for n, m in [(5, 5), (1, 5), (1, 1), (6, 6), (5, 1), (2, 2), (0, 0), (0, 1), (5, 5)]:
        args = np.arange(n) + 1.5, np.arange(m) * 2.0
        assert_same(kernel(*args), function(*args))


def test_special_values_agree_with_numpy():
    function = function_of("w", "scipy.special.xlogy(0, w), scipy.special.xlog1py(0, w), np.var(w[2:], ddof=4)")
    w = np.array([np.nan, np.inf, 0.0, -1.0, 2.0])
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        assert_same(ta.kernel(function)(w), function(w))


def test_conditions_count_in_index_notation_and_as_python_bools():
    counts = ta.kernel(lambda x, flag: (ta.tensor(lambda i: (x[i] > 0) + (x[i] > 1)), flag + flag))
    assert_same(counts(np.array([0.0, 1, 2]), True), ([0, 1, 2], 2))


@pytest.mark.parametrize("formula", ["A.T.ravel('K')", "A.astype(object)", "scipy.special.logsumexp(v, b=v)"])
def test_what_has_no_traced_form_is_refused(formula):
    with pytest.raises(ta.CompileError):
        ta.kernel(function_of("v, A, T", formula))(*arguments())


def test_updates_give_changed_copies():
    @ta.kernel
    def update(x, at):
        return x.at[1:3].set(0.5), x.at[-1].add(x[0]), x.at[at].add(x[:3]), np.zeros_like(x).at[at[1:]].set(7)

    x = np.array([1.0, 2, 3, 4])
    assert_same(update(x, [3, 3, 0]), np.array([[1, 0.5, 0.5, 4], [1, 2, 3, 5], [4, 2, 3, 7], [7, 0, 0, 7]]))


def test_augmented_assignment_rebinds():
    @ta.kernel
    def accumulate(x):
        total = x
        total += 1
        total *= x
        return total, x

    assert_same(accumulate(np.array([2.0])), ([6.0], [2.0]))


def test_a_chain_of_elementwise_operations_is_one_statement():
    call = ta.kernel(lambda x, y: np.sum(np.tanh(2 * x + y) ** 2 / (1 + y))).stage(np.ones(3), np.ones(3))
    assert len(list(call.staged.program.statements())) == 1


def test_a_long_python_loop_gives_a_program_of_linear_size():
    def iterate(x):
        for _ in range(60):
            x = x - 0.01 * x * np.sin(x)
        return x

    kernel = ta.kernel(iterate)
    assert_allclose(kernel(0.7), iterate(0.7))
    assert len(kernel.source()) < 60 * 60


def test_where_keeps_the_other_branch_out_of_the_gradient():
    gradient = ta.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())
    assert_allclose(gradient(np.array([-1.0, 0, 4])), [0, 0, 0.25])


def test_precision_follows_the_arguments():
    kernel = ta.kernel(lambda x, c: (c * np.sin(x) + np.ones(x.shape, x.dtype)).mean())
    assert kernel(np.ones(3, np.float32), 2.0).dtype == np.float32
    assert kernel(np.ones(3), 2.0).dtype == np.float64


def test_integers_stay_exact():
    n, at = np.array([2**53 + 1, -3]), np.array([1, 0])
    assert ta.kernel(lambda n, at: n.at[at].set(n * np.sign(n)))(n, at).tolist() == [3, 2**53 + 1]
    products = ta.kernel(lambda M: ta.tensor(lambda i: M[i].prod().astype(int)))(np.array([[2, 3]]))
    assert_same([products], [[6]])
