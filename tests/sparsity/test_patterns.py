"""What is and is not in a pattern, and what a caller can rely on between calls."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from support.sparse_cases import HESSIANS, JACOBIANS, arguments, dense_matrix

import tensorad as ta

ONES = np.ones(4)


def kernel(text):
    return ta.compile(text, backend="numpy")


def entries(pattern):
    return sorted(zip(*(part.tolist() for part in pattern.nonzero()), strict=True))


@pytest.mark.parametrize(
    ("cases", "name"),
    [(JACOBIANS, name) for name in ("periodic", "two_stages", "ragged", "scatter_then_gather", "mask", "wave")]
    + [(HESSIANS, name) for name in ("surface", "ring", "springs", "softmax", "product", "recurrence")],
)
def test_patterns_of_smooth_kernels_are_exact(cases, name):
    text, *draws = cases[name]
    args, function = arguments(draws), ta.sparse_hessian if cases is HESSIANS else ta.sparse_jacobian
    dense = dense_matrix(kernel(text), args, cases is HESSIANS)
    np.testing.assert_array_equal(function(kernel(text)).pattern(*args).toarray(), dense != 0)


def test_a_convolution_has_one_color_for_each_tap():
    jacobian = ta.sparse_jacobian(kernel("Y[i,j] = sum_{p,q} X[i+p,j+q]*W[p,q]"))
    pattern = jacobian.pattern(np.ones((28, 28)), np.ones((5, 5)))
    assert (pattern.shape, pattern.nnz, ta.color(pattern).count) == ((576, 784), 14_400, 25)


@pytest.mark.parametrize("flat", ["sign(x[0])", "floor(x[0])", "ceil(x[0])", "stop_gradient(x[0])", "(x[0] > 0)"])
def test_flat_functions_pass_no_dependence(flat):
    assert entries(ta.sparse_jacobian(kernel(f"y = {flat}*x[1]")).pattern(ONES)) == [(0, 1)]


@pytest.mark.parametrize("linear", ["3*sum_i x[i]", "abs(x[2]) + relu(x[3])", "max_i x[i]", "x[2]*sign(x[3])"])
def test_linear_terms_add_nothing_to_a_hessian(linear):
    assert entries(ta.sparse_hessian(kernel(f"y = x[0]*x[1] + {linear}")).pattern(ONES)) == [(0, 1), (1, 0)]


@pytest.mark.parametrize(
    ("text", "taken", "possible"),
    [
        ("y = x[0] if x[3] > 0 else x[1]", [0], [0, 1]),
        ("y = relu(x[0]) + relu(x[1])", [1], [0, 1]),
        ("y = max(x[0], x[2])", [2], [0, 2]),
        ("y = max_i x[i]", [1], [0, 1, 2, 3]),
        ("y = x[floor(x[3])]", [2], [0, 1, 2, 3]),
    ],
)
def test_global_patterns_join_the_branches_that_local_ones_choose(text, taken, possible):
    x, jacobian = np.array([-1.0, 5.0, 1.0, 2.5]), ta.sparse_jacobian(kernel(text))
    assert jacobian.pattern(x, local=True).indices.tolist() == taken
    assert jacobian.pattern(x).indices.tolist() == jacobian(x).indices.tolist() == possible


def test_a_local_pattern_follows_the_values():
    x, jacobian = np.array([1.0, -1.0]), ta.sparse_jacobian(kernel("y[i] = relu(x[i])"), local=True)
    assert entries(jacobian(x)) == [(0, 0)]
    x *= -1
    assert entries(jacobian(x)) == [(1, 1)]


def test_a_constant_mask_is_structure():
    text = "input x[N]\nm[i < N, j < N] = 1.0 if j == i+1 else 0.0\ny[i] = sum_j m[i,j]*x[j]"
    assert entries(ta.sparse_jacobian(kernel(text)).pattern(ONES)) == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize("method", ["direct", "compressed"])
def test_index_arrays_are_never_stale(method):
    jacobian, p = ta.sparse_jacobian(kernel("y[k] = x[p[k]]^2"), method=method), np.array([0, 1])
    assert entries(jacobian(ONES, p)) == [(0, 0), (1, 1)]
    p[1] = 3
    assert entries(jacobian(ONES, p)) == entries(jacobian.pattern(ONES, p)) == [(0, 0), (1, 3)]
    p[0] = 4
    for call in (jacobian, jacobian.pattern):
        with pytest.raises(ta.BoundsError, match="p"):
            call(ONES, p)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_results_share_nothing(backend):
    jacobian, x = ta.sparse_jacobian(ta.compile("y[i] = x[i]*x[i+1]", backend)), np.arange(20_000.0)
    expected, pattern = jacobian(x).copy(), jacobian.pattern(x).copy()
    for _ in range(2):
        for spoilt in (jacobian(x), jacobian.pattern(x)):
            spoilt.data[::2] = 0
            spoilt.eliminate_zeros()
            spoilt.indices[:] = 0
            spoilt.resize(3, 3)
    held = jacobian(x)
    jacobian(-x)
    assert isinstance(held, scipy.sparse.csr_array)
    assert (held != expected).nnz == (jacobian.pattern(x) != pattern).nnz == 0


@pytest.mark.parametrize(
    "text",
    [
        "y[i] = x[i]*sum_j x[j]",
        "input x[N]\ny[i < N] = sum_{j <= i} sin(x[i] - x[j])",
        "h[t] = x[t] + pad(h[t-1])",
    ],
)
def test_a_pattern_too_large_for_memory_is_refused(text):
    with pytest.raises(ta.AllocationError, match="pattern is too large"):
        ta.sparse_jacobian(kernel(text))(np.ones(1_000_000))


def test_dense_intermediates_do_not_make_a_sparse_result_costly():
    x = np.ones(200_000)
    variance = kernel("m = mean_i x[i]\nv = sum_i (x[i] - m)^2")
    assert ta.sparse_jacobian(variance)(x).nnz == len(x)
    last = kernel("input x[N]\nh[t] = x[t] + pad(h[t-1])\ny = h[N-1]")
    assert ta.sparse_jacobian(last).pattern(x).nnz == len(x)
    assert ta.sparse_jacobian(kernel(JACOBIANS["arrow"][0]))(x).nnz == 3 * len(x) - 2


def test_the_cheaper_route_is_chosen():
    def method(name, *args):
        text, *draws = JACOBIANS[name]
        return ta.sparse_jacobian(kernel(text)).method(*(args or arguments(draws)))

    assert [method(name) for name in ("stencil", "gather", "scatter", "arrow")] == ["direct"] * 4
    assert method("wave") == "compressed"
    edges = np.random.default_rng(0).integers(0, 3000, (6000, 2))
    assert method("scatter_then_gather", np.ones(3000), edges) == "compressed"


def test_arguments_by_name_sizes_and_several_variables():
    jacobian = ta.sparse_jacobian(kernel("input a, x[N]\nsize T\ny[t < T] = a*x[t]"), argnums=("x", "a"))
    expected = [[3, 0, 0, 1], [0, 3, 0, 2]]
    for function in (jacobian, pickle.loads(pickle.dumps(jacobian))):
        np.testing.assert_array_equal(function(x=[1, 2, 5], a=3.0, T=2).toarray(), expected)


def test_plain_functions_with_closed_over_arrays():
    order = np.array([2, 0, 1])

    @ta.sparse_hessian
    def hessian(x):
        return ta.sum(x * x[order])

    np.testing.assert_array_equal(hessian(np.ones(3)).toarray(), 1 - np.eye(3))
    order[:] = [0, 1, 2]
    np.testing.assert_array_equal(hessian(np.ones(3)).toarray(), 2 * np.eye(3))


@pytest.mark.parametrize("backend", ["numpy", "c"])
@pytest.mark.parametrize("method", ["direct", "compressed"])
def test_empty_matrices(backend, method):
    flat = ta.sparse_jacobian(ta.compile("y[i] = floor(x[i])", backend), method=method)
    assert [(flat(x).shape, flat(x).nnz) for x in (ONES, [])] == [((4, 4), 0), ((0, 0), 0)]


def test_the_general_route_works_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    text, *draws = HESSIANS["recurrence"]
    args = arguments(draws)
    np.testing.assert_allclose(ta.sparse_hessian(kernel(text))(*args).toarray(), dense_matrix(kernel(text), args, True))


def test_misuse_is_named():
    with pytest.raises(ta.ArgumentError, match="one scalar output"):
        ta.sparse_hessian(kernel("y[i] = x[i]^2"))(ONES)
    with pytest.raises(ta.ArgumentError, match="z is complex"):
        ta.sparse_jacobian(kernel("input z[N]: complex\ny[i] = abs(z[i])"))(ONES)
    with pytest.raises(ta.ShapeError):
        ta.sparse_jacobian(kernel("y[i] = x[i]*w[i]"))(ONES, ONES[1:])
    with pytest.raises(ta.OptionError, match="compressed"):
        ta.sparse_jacobian(kernel("y = x"), method="colored")
    with pytest.raises(ta.OptionError, match="recurrence"):
        ta.sparse_jacobian(kernel("h[t] = x[t] + pad(h[t-1])"), method="direct")(ONES)
