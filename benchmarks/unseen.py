"""Kernels of the same families as `workloads.py`, at awkward sizes: primes, thin and tall, extents from 2 to 30.

They were written after the scheduler was tuned, to see whether its speed carries over.
"""

import numpy as np
from peers import Workload, normal, squared


def dilated_by_slices(xp, x, w, g):
    taps = (xp.einsum("bcn,oc->bon", x[:, :, 3 * k : 3 * k + g.shape[2]], w[:, :, k]) for k in range(5))
    return squared(sum(taps) - g)


def heat3d(xp, u, f):
    inner = u[1:-1, 1:-1, 1:-1]
    around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return squared(around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * inner + inner**3 - f)


def allen_cahn(xp, u):
    slopes = squared(xp.roll(u, -1, 0) - u) + squared(xp.roll(u, -1, 1) - u)
    return 0.5 * slopes + squared(u * u - 1)


def by_component(x, y):
    return sum((x[:, d, None] - y[None, :, d]) ** 2 for d in range(x.shape[1]))


def by_product(x, y):
    return (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T


def rms_norm(xp, x, g, t):
    return squared(x / xp.sqrt((x * x).mean(1)[:, None] + 1e-6) * g - t)


def springs(xp, r, rest, a, b):
    return squared(xp.sqrt(((r[a] - r[b]) ** 2).sum(1)) - rest)


def hidden_markov(xp, move, emit):
    def step(alpha, row):
        alpha = row + xp.logsumexp(alpha[:, :, None] + move, 1)
        return alpha, alpha[0, 0]

    return xp.logsumexp(xp.scan(step, emit[0], emit[1:])[0], 1).sum()


FIRST = [
    Workload(
        "tall_product", "affine",
        "input X[N,D], W[D,O], G[N,O]\nL = sum_{n,o} (sum_d X[n,d]*W[d,o] - G[n,o])^2",
        normal((100003, 13), (13, 7), (100003, 7)), (0, 1),
        (lambda xp, x, w, g: squared(x @ w - g),),
    ),
    Workload(
        "bilinear", "affine",
        "input x[N,I], W[O,I,J], y[N,J], G[N,O]\nL = sum_{n,o} (sum_{i,j} x[n,i]*W[o,i,j]*y[n,j] - G[n,o])^2",
        normal((5003, 17), (11, 17, 23), (5003, 23), (5003, 11), scale=0.3), (0, 1, 2),
        (
            lambda xp, x, w, y, g: squared(xp.einsum("ni,oij,nj->no", x, w, y) - g),
            lambda xp, x, w, y, g: squared((x[:, :, None] * y[:, None]).reshape(len(x), -1) @ w.reshape(11, -1).T - g),
        ),
    ),
    Workload(
        "dilated_conv", "affine",
        "input X[B,C,N], W[O,C,K], G[B,O,M]\nY[b,o,i] = sum_{c,k} X[b,c,i+3*k]*W[o,c,k]\n"
        "L = sum_{b,o,i} (Y[b,o,i]-G[b,o,i])^2",
        normal((5, 7, 4001), (11, 7, 5), (5, 11, 3989)), (0, 1),
        (lambda xp, x, w, g: squared(xp.conv(x, w, dilation=3) - g), dilated_by_slices),
    ),
    Workload(
        "rgb_conv", "affine",
        "input X[B,C,H,V], W[O,C,5,5], G[B,O,P,Q]\nY[b,o,i,j] = sum_{c,p,q} X[b,c,i+p,j+q]*W[o,c,p,q]\n"
        "L = sum_{b,o,i,j} (tanh(Y[b,o,i,j])-G[b,o,i,j])^2",
        normal((3, 3, 101, 149), (6, 3, 5, 5), (3, 6, 97, 145), scale=0.3), (0, 1),
        (lambda xp, x, w, g: squared(xp.tanh(xp.conv(x, w)) - g),),
    ),
    Workload(
        "heat3d", "affine",
        "input U[A,B,C], F[P,Q,R]\nL = sum_{i,j,k} (U[i+2,j+1,k+1] + U[i,j+1,k+1] + U[i+1,j+2,k+1] + U[i+1,j,k+1]\n"
        "    + U[i+1,j+1,k+2] + U[i+1,j+1,k] - 6*U[i+1,j+1,k+1] + U[i+1,j+1,k+1]^3 - F[i,j,k])^2",
        normal((131, 97, 29), (129, 95, 27)), (0,), (heat3d,),
    ),
    Workload(
        "allen_cahn", "language",
        "input U[N,M]\nL = sum_{i,j} (((U[(i+1)%N,j]-U[i,j])^2 + (U[i,(j+1)%M]-U[i,j])^2)/2 + (U[i,j]^2 - 1)^2)",
        normal((1009, 613)), (0,), (allen_cahn,),
    ),
    Workload(
        "soft_chamfer", "language",
        "input X[N,D], Y[M,D]\nL = sum_i logsumexp_j (-sum_d (X[i,d]-Y[j,d])^2)",
        normal((1511, 5), (997, 5)), (0, 1),
        (
            lambda xp, x, y: xp.logsumexp(-by_component(x, y), 1).sum(),
            lambda xp, x, y: xp.logsumexp(-by_product(x, y), 1).sum(),
        ),
    ),
    Workload(
        "thin_rms_norm", "affine",
        "input X[N,D], g[D], T[N,D]\nr[n] = sqrt(sum_d X[n,d]^2 / D + 1e-6)\n"
        "L = sum_{n,d} (X[n,d]/r[n]*g[d] - T[n,d])^2",
        normal((70001, 19), (19,), (70001, 19)), (0, 1), (rms_norm,),
    ),
    Workload(
        "springs", "language",
        "input R[N,3], rest[E], a[E]: int, b[E]: int\nL = sum_e (sqrt(sum_d (R[a[e],d]-R[b[e],d])^2) - rest[e])^2",
        lambda rng: [*normal((30011, 3), (150001,))(rng), *rng.integers(0, 15000, (2, 150001)) + [[0], [15000]]],
        (0, 1), (springs,),
    ),
    Workload(
        "hidden_markov", "recurrence",
        "input move[S,S], emit[T,B,S]\n"
        "alpha[t,b,s] = emit[t,b,s] + (0 if t == 0 else logsumexp_r (alpha[t-1,b,r] + move[r,s]))\n"
        "L = sum_b logsumexp_s alpha[T-1,b,s]",
        normal((13, 13), (211, 23, 13)), (0, 1), (hidden_markov,),
    ),
]  # fmt: skip

WORKLOADS = FIRST
