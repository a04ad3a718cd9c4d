"""The functions that `wide.py` transforms, each with its size as a parameter and a formulation for the peers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from peers import squared
from workloads import by_component, by_product

import tensorad as ta


@dataclass(frozen=True)
class Problem:
    name: str
    ours: str | Callable  # a kernel's text, or a function to trace
    theirs: Callable  # (xp, *arguments) -> the same result, as a peer's user would write it
    make_args: Callable  # (NumPy generator, size) -> arguments


def normal(shapes, scale=1.0):
    return lambda rng, n: [scale * rng.standard_normal(shape) for shape in shapes(n)]


def complex_normal(shapes):
    return lambda rng, n: [rng.standard_normal(shape) + 1j * rng.standard_normal(shape) for shape in shapes(n)]


def plain(function, make_args):
    """A whole-tensor function, which every contender runs as it is."""
    return Problem(function.__name__, lambda *args: function(np, *args), function, make_args)


def rosenbrock(xp, x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def mlp(xp, layers, x, y):
    def dense(h, layer):
        return h @ layer["w"] + layer["b"]

    for layer in layers[:-1]:
        x = xp.tanh(dense(x, layer))
    return squared(dense(x, layers[-1]) - y)


def mlp_args(rng, n):
    widths = [n // 3 + 2, n // 2 + 3, n // 4 + 1, 3]
    layers = [{"b": rng.standard_normal(b), "w": rng.standard_normal((a, b)) / a**0.5} for a, b in pairwise(widths)]
    return [layers, rng.standard_normal((n, widths[0])), rng.standard_normal((n, 3))]


def batch_norm(xp, x, w):
    centred = x - x.mean(0)
    return squared(xp.tanh(centred / xp.sqrt((centred**2).mean(0) + 1e-5) @ w))


def kinetics(xp, rates, t):
    return (rates[::2] * xp.exp(-t[:, None] * rates[1::2] ** 2)).sum(1)


def soft_assignment(x, centres):
    distance = ta.tensor(lambda n, k: ta.sum(lambda d: (x[n, d] - centres[k, d]) ** 2))
    return ta.sum(lambda n: ta.logsumexp(lambda k: -distance[n, k]))


def smoothing(x, decay):
    h = ta.declare(x.shape)
    h = h.define(lambda t, c: x[t, c] + ta.tanh(decay[c]) * ta.pad(h[t - 1, c]))
    return ta.sum(lambda t, c: h[t, c] ** 2)


def smoothing_by_scan(xp, x, decay):
    factor = xp.tanh(decay)
    return squared(xp.scan(lambda h, row: (row + factor * h,) * 2, 0 * x[0], x)[1])


def pair_energy(xp, r):
    i = xp.arange(len(r))
    return xp.where(i[:, None] > i, 1 / xp.sqrt(by_component(r, r) + 0.1), 0).sum()


def pde_residual(xp, x, w, b, v):
    def u(x):
        return xp.tanh(x[:, None] * w + b) @ v

    def derivative(f):
        return lambda x: xp.jvp(f, (x,), (0 * x + 1,))[1]

    return squared(derivative(derivative(u))(x) + u(x) - xp.sin(x))


def pendulums(xp, k, start):
    def step(q, _):
        return (q + 0.05 * xp.sin(k * xp.roll(q, 1) - q),) * 2

    return xp.scan(step, start, xp.arange(50))[0]


PAIR_ENERGY = "input R[N,D]\nE = sum_{i, j < i} rsqrt(sum_d (R[i,d]-R[j,d])^2 + 0.1)"

# fmt: off
PROBLEMS = {problem.name: problem for problem in [
    Problem(
        "layer", "input X[B,I], W[I,O], b[O]\nY[n,o] = tanh(sum_i X[n,i]*W[i,o] + b[o])",
        lambda xp, x, w, b: xp.tanh(x @ w + b),
        normal(lambda n: [(n, n // 2), (n // 2, n // 3), (n // 3,)], 0.3),
    ),
    Problem(
        "softmax", "input X[N,C]\nz[n] = logsumexp_c X[n,c]\nP[n,c] = exp(X[n,c] - z[n])",
        lambda xp, x: xp.softmax(x),
        normal(lambda n: [(n, n // 2)]),
    ),
    Problem(
        "running_sum", "input x[N]\ny[i] = sum_{j <= i} x[j]^2",
        lambda xp, x: xp.cumsum(x * x, 0),
        normal(lambda n: [(n,)]),
    ),
    Problem(
        "cholesky",
        "input A[N,N]\nL[i < N, j < N] = 0 if j > i\n    else sqrt(A[j,j] - sum_{k < j} L[j,k]^2) if i == j\n"
        "    else ((A[i,j] + A[j,i])/2 - sum_{k < j} L[i,k]*L[j,k]) / L[j,j]",
        lambda xp, a: xp.cholesky((a + a.T) / 2),
        lambda rng, n: [np.cov(rng.standard_normal((n, 2 * n)))],
    ),
    Problem(
        "blur", "input X[H,W], K[P,Q]\nY[i,j] = sum_{p,q} X[i+p,j+q]*K[p,q]",
        lambda xp, x, k: sum(x[p : len(x) - 2 + p, q : len(x) + 1 + q] * k[p, q] for p in range(3) for q in range(3)),
        normal(lambda n: [(n, n + 3), (3, 3)]),
    ),
    Problem(
        "attention",
        "input Q[N,D], K[M,D], V[M,E]\nS[i,j] = sum_d Q[i,d]*K[j,d]\nz[i] = logsumexp_j S[i,j]\n"
        "Y[i,e] = sum_j exp(S[i,j] - z[i])*V[j,e]",
        lambda xp, q, k, v: xp.softmax(q @ k.T) @ v,
        normal(lambda n: [(n, 24), (n + 5, 24), (n + 5, 40)], 0.5),
    ),
    Problem(
        "logistic", "input w[D], X[N,D], y[N]\nL = sum_n softplus(-y[n] * sum_d X[n,d]*w[d])",
        lambda xp, w, x, y: xp.softplus(-y * (x @ w)).sum(),
        normal(lambda n: [(n,), (9 * n, n), (9 * n,)], 0.4),
    ),
    Problem("pairs", PAIR_ENERGY, pair_energy, normal(lambda n: [(n, 3)])),
    Problem(
        "tanh_map", "input x[N], A[M,N], B[K,M]\nh[m] = tanh(sum_n A[m,n]*x[n])\ny[k] = sum_m B[k,m]*h[m]",
        lambda xp, x, a, b: b @ xp.tanh(a @ x),
        normal(lambda n: [(n,), (2 * n, n), (n // 2, 2 * n)], 0.2),
    ),
    Problem(
        "pendulums",
        "input k[N], start[N]\n"
        "q[t < 51, i < N] = start[i] if t == 0 else q[t-1,i] + 0.05*sin(k[i]*q[t-1,(i-1) % N] - q[t-1,i])\n"
        "last[i] = q[50,i]",
        pendulums, normal(lambda n: [(n,), (n,)]),
    ),
    Problem(
        "quadratic", "input x[D], A[D,D]\nq = sum_{i,j} x[i]*A[i,j]*x[j]",
        lambda xp, x, a: x @ a @ x,
        normal(lambda n: [(n, 7), (n, 7, 7)]),
    ),
    Problem(
        "example",
        "input W[H,D], x[D], y\nL = (sum_h tanh(sum_d W[h,d]*x[d]) - y)^2",
        lambda xp, w, x, y: (xp.tanh(w @ x).sum() - y) ** 2,
        normal(lambda n: [(n // 6 + 2, n // 4 + 1), (n, n // 4 + 1), (n,)], 0.3),
    ),
    Problem(
        "product", "input A[M,K]: complex\ninput B[K,N]: complex\nC[i,j] = sum_k A[i,k]*B[k,j]",
        lambda xp, a, b: a @ b,
        complex_normal(lambda n: [(n, n + 3), (n + 3, n - 2)]),
    ),
    Problem(
        "phases", "input z[N]: complex\ninput A[M,N]: complex\nL = sum_m (abs(sum_n A[m,n]*z[n])^2 - 1)^2",
        lambda xp, z, a: squared(abs(a @ z) ** 2 - 1),
        complex_normal(lambda n: [(n,), (3 * n, n)]),
    ),
    Problem(
        "spiral", "input z[N]: complex\nL = sum_n abs(exp(z[n]) / (3 + z[n]^2))",
        lambda xp, z: abs(xp.exp(z) / (3 + z**2)).sum(),
        complex_normal(lambda n: [(n,)]),
    ),
    Problem(
        "forces", PAIR_ENERGY + "\nF[i,d] = -diff(E, R[i,d])",
        lambda xp, r: -xp.grad(lambda r: pair_energy(xp, r))(r),
        normal(lambda n: [(n, 3)]),
    ),
    Problem(
        "residual",
        "input x[N], w[H], b[H], v[H]\nu[n] = sum_h v[h]*tanh(w[h]*x[n] + b[h])\nux[n] = diff(u[n], x[n])\n"
        "L = sum_n (diff(ux[n], x[n]) + u[n] - sin(x[n]))^2",
        pde_residual, normal(lambda n: [(n,), (50,), (50,), (50,)]),
    ),
    Problem(
        "clusters", soft_assignment, lambda xp, x, c: xp.logsumexp(-by_product(x, c), 1).sum(),
        normal(lambda n: [(n, 6), (19, 6)]),
    ),
    Problem("smoothing", smoothing, smoothing_by_scan, normal(lambda n: [(n, n // 5), (n // 5,)])),
    Problem(
        "argmax", "input X[N,C]\nbest[n] = argmax_c X[n,c]",
        lambda xp, x: x.argmax(1),
        normal(lambda n: [(n, n // 2)]),
    ),
    Problem(
        "nearest", "input X[N,D], C[K,D]\nbest[n] = argmin_k sum_d (X[n,d] - C[k,d])^2",
        lambda xp, x, c: by_product(x, c).argmin(1),
        normal(lambda n: [(n, 5), (45, 5)]),
    ),
    Problem(
        "prod", "input X[N,C]\nL = sum_n prod_c (1 + X[n,c])",
        lambda xp, x: (1 + x).prod(1).sum(),
        normal(lambda n: [(n, n // 2)], 0.05),
    ),
    plain(rosenbrock, normal(lambda n: [(n,)])),
    plain(mlp, mlp_args),
    plain(batch_norm, normal(lambda n: [(n, n // 8 + 2), (n // 8 + 2, 10)], 0.3)),
    plain(kinetics, normal(lambda n: [(8,), (n,)], 0.5)),
]}
# fmt: on
