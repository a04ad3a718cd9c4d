"""Kernels for sparse derivatives, and the comparison with dense ones."""

import numpy as np

import tensorad as ta

EDGES = np.array([[0, 1], [1, 2], [2, 0], [3, 4], [4, 1], [1, 2]])

# The text, then for each argument a shape to draw or a value. The first argument is the variable.
JACOBIANS = {
    "stencil": ("y[i] = x[i]*x[i+1] - sin(x[i+2])", (40,)),
    "periodic": ("input u[N,M]\ny[i,j] = u[(i+1)%N,j]*u[i,(j-1)%M] + u[(i-1)%N,j] - 4*u[i,j]", (4, 11)),
    "wrap_onto_itself": ("input u[N]\ny[i] = u[(i+1)%N]*u[(i-1)%N] + u[i]", (2,)),
    "components": ("input u[N,2]\ny[i < N, s < 2] = u[i,0]*u[i,1] if s == 0 else pad(u[i-1,1])^2", (30, 2)),
    "two_stages": ("t[i] = x[i]*x[i+1]\ny[i] = exp(t[2*i]) + t[2*i+1]", (12,)),
    "convolution": ("Y[o,i] = tanh(sum_{c,k} X[c,2*i+k]*W[o,c,k])", (2, 9), (3, 2, 3)),
    "arrow": ("input x[N]\ny[i < N] = (sum_j x[j]^2) if i == 0 else x[0]*x[i]", (9,)),
    "band": ("input x[N]\ny[i < N] = sum_{j < N | i-1 <= j <= i+1} cos(x[i]*x[j])", (60,)),
    "triangle": ("input x[N]\ny[i < N] = logsumexp_{j <= i} x[j]", (6,)),
    "upsample": ("y[i] = x[i//2]^2", (5,)),
    "pooling": ("y[i] = max_{k < 3} x[2*i+k]", (9,)),
    "products": ("y[i] = prod_k x[i,k]", (3, 4)),
    "branch": ("y[i < 8] = sqrt(x[i]) if x[i] > 0 else x[i+1]", (9,)),
    "gather": ("y[e] = x[p[e,0]]*x[p[e,1]]^2", (6,), EDGES),
    "scatter": ("input x[N], p[E,2]: int\ny[n < N] = tanh(sum_{e | p[e,0] == n} x[p[e,1]]^2)", (6,), EDGES),
    "scatter_then_gather": (
        "input x[N], p[E,2]: int\nt[n < N] = sum_{e | p[e,0] == n} x[p[e,1]]^2\ny[e] = sin(t[p[e,1]])",
        (6,),
        EDGES,
    ),
    "ragged": (
        "input x[M], start[N+1]: int, col[Z]: int\ny[i < N] = exp(sum_{start[i] <= p < start[i+1]} x[col[p]]^2)",
        (5,),
        np.array([0, 2, 2, 5]),
        np.array([0, 3, 1, 1, 4]),
    ),
    "computed_subscripts": ("input x[N], p[E,2]: int\nq[e] = max_k p[e,k]\ny[e] = x[q[e]]^3", (6,), EDGES),
    "mask": ("input x[N], on[N]: bool\ny[i] = x[i]^2 if on[i] else x[0]", (4,), np.array([True, False, True, False])),
    "masked_sum": (
        "input x[N], on[K]: bool\ny[i] = sum_{k < K | on[k]} x[i]^(k+1)",
        (3,),
        np.array([True, False, True]),
    ),
    "switched_sum": (
        "input x[N], on[N]: bool\ny[i] = sum_{k < 3 | k > 0 or on[i]} x[i]^(k+1)",
        (2,),
        np.array([True, False]),
    ),
    "lookup": ("input t[N], x[P]\ny[p] = t[floor(x[p])]^2", (4,), np.array([0.5, 2.5, 2.1])),
    "winner": ("k[i] = argmax_j x[i,j]\ny[i] = x[i,k[i]]^2", (3, 4)),
    "bound_from_a_value": ("input x[N], a\ny[i] = sum_{k < floor(a)} x[i]^2*x[k % N]", (4,), 2.5),
    "recurrence": ("input x[T,B]\nh[t,b] = tanh(x[t,b] + pad(h[t-1,b]))", (4, 3)),
    "wave": (
        "input x[N]\nu[t < 3, i < N] = x[i] if t == 0 else u[t-1,i]*pad(u[t-1,i+1], 2)\ny[i] = u[2,i]",
        (9,),
    ),
    "own_derivative": ("def f(a) = floor(a)\ndef diff(f(a), a) = 1\ny[i] = f(x[i+1])*x[i]", (6,)),
    "inner_derivative": ("E = sum_i cos(x[i]*x[i+1])\nF[i] = diff(E, x[i])", (7,)),
    "two_outputs": ("a[i] = x[i]^2\ns = sum_i a[i]\noutput a, s", (5,)),
    "complex_inside": ("input x[N], z[N]: complex\ny[i] = abs(exp(1j*x[i]) + z[i])", (3,), np.array([1j, 2, 1 - 1j])),
}

HESSIANS = {
    "rosenbrock": ("f = sum_i (100*(x[i+1] - x[i]^2)^2 + (1 - x[i])^2)", (30,)),
    "surface": ("A = sum_{i,j} sqrt(1 + (U[i+1,j] - U[i,j])^2 + (U[i,j+1] - U[i,j])^2)", (4, 12)),
    "ring": ("input x[N]\nd[i] = x[(i+1)%N] - x[i]\nf = sum_i cos(d[i]*d[(i+1)%N])", (9,)),
    "arrow": ("f = sum_i sin(x[0]*x[i+1])", (8,)),
    "springs": ("L[e] = sqrt(1 + sum_d (X[p[e,0],d] - X[p[e,1],d])^2)\nE = sum_e (L[e] - 2)^2", (6, 2), EDGES),
    "regression": ("input w[D], X[N,D]\nL = sum_n softplus(sum_d X[n,d]*w[d])", (3,), (5, 3)),
    "softmax": ("L = sum_n logsumexp_c Z[n,c]", (3, 4)),
    "product": ("p = prod_i x[i]", (4,)),
    "dense": ("r = sqrt(sum_i x[i]^2)", (11,)),
    "nearest": ("L = sum_n min_k (x[n] - c[k])^2", (5,), (3,)),
    "recurrence": ("input x[T,B]\nh[t,b] = tanh(x[t,b] + pad(h[t-1,b]))\nL = sum_b h[T-1,b]", (3, 4)),
    "unsymmetric_rule": ("def f(a, b) = a*b\ndef diff(f(a, b), a) = a\nL = sum_i f(x[i], x[i+1])", (5,)),
}


def arguments(draws, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(draw) if isinstance(draw, tuple) else draw for draw in draws]


def dense_matrix(kernel, args, hessian):
    blocks = (ta.hessian if hessian else ta.jacfwd)(kernel)(*args)
    blocks = blocks if isinstance(blocks, tuple) else (blocks,)
    return np.concatenate([block.reshape(-1, np.size(args[0])) for block in blocks])


def assert_equal_matrices(matrix, dense):
    matrix.check_format(full_check=True)
    assert all((np.diff(row) > 0).all() for row in np.split(matrix.indices, matrix.indptr[1:-1]))
    np.testing.assert_allclose(matrix.toarray(), dense, rtol=1e-9, atol=1e-11)


def check_against_dense(text, args, hessian):
    """Both routes, with global and with local patterns."""
    kernel = ta.compile(text, backend="numpy")
    dense, transform = dense_matrix(kernel, args, hessian), ta.sparse_hessian if hessian else ta.sparse_jacobian
    for options in ({}, {"method": "compressed"}, {"local": True}):
        function = transform(kernel, **options)
        matrix, pattern = function(*args), function.pattern(*args)
        assert_equal_matrices(matrix, dense)
        assert pattern.dtype == bool
        np.testing.assert_array_equal(matrix.indptr, pattern.indptr)
        np.testing.assert_array_equal(matrix.indices, pattern.indices)
