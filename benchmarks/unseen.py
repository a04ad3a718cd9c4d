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
        lambda rng: [*normal((30011, 3), (150001,))(rng), *(rng.integers(15000, size=150001) + n for n in (0, 15000))],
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


def batch_norm(xp, x, g, b, t):
    centred = x - x.mean((0, 2))[:, None]
    scale = g / xp.sqrt((centred * centred).mean((0, 2)) + 1e-5)
    return squared(centred * scale[:, None] + b[:, None] - t)


def lennard_jones(xp, r):
    i = xp.arange(len(r))
    distance2 = by_component(r, r)
    near = (i[:, None] > i) & (distance2 < 9)
    inverse6 = 1 / xp.where(near, distance2, 1) ** 3
    return xp.where(near, inverse6 * inverse6 - inverse6, 0).sum()


def lattice(rng):
    grid = np.stack(np.meshgrid(*[np.arange(11.0)] * 3), -1).reshape(-1, 3)
    return [grid[:1327] * 1.1 + rng.uniform(-0.1, 0.1, (1327, 3))]


def contrastive(xp, a, b):
    scores = a @ b.T
    return (xp.logsumexp(scores, 1) + xp.logsumexp(scores, 0) - 2 * xp.diag(scores)).sum()


def sparse_rows(rng):
    row = np.sort(rng.integers(0, 40009, 300007))
    return [*normal((300007,), (30011,))(rng), rng.integers(0, 30011, 300007), np.searchsorted(row, range(40010)), row]


def linear_scan(xp, a, x):
    def step(h, column):
        h = a * h + column
        return h, squared(h)

    return xp.scan(step, 0 * a, x.T)[1].sum()


def gated(xp, u, w, x):
    def step(h, row):
        gate = 1 / (1 + xp.exp(-(h @ u.T + row)))
        h = gate * h + (1 - gate) * xp.tanh(h @ w.T + row)
        return h, h[0, 0]

    return squared(xp.scan(step, 0 * x[0], x)[0])


SECOND = [
    Workload(
        "quadratic_form", "affine", "input A[N,N], x[N]\nL = sum_{i,j} x[i]*A[i,j]*x[j]",
        normal((1531, 1531), (1531,)), (1,), (lambda xp, a, x: x @ (a @ x),),
    ),
    Workload(
        "wide_gram", "affine", "input X[D,N], G[D,D]\nL = sum_{a,b} (sum_n X[a,n]*X[b,n] / N - G[a,b])^2",
        normal((29, 50021), (29, 29)), (0,), (lambda xp, x, g: squared(x @ x.T / x.shape[1] - g),),
    ),
    Workload(
        "max_pool", "language",
        "input X[C,H,V], G[C,P,Q]\nL = sum_{c,i,j} (max_{p < 2, q < 2} X[c,2*i+p,2*j+q] - G[c,i,j])^2",
        normal((13, 202, 302), (13, 101, 151)), (0,),
        (lambda xp, x, g: squared(xp.amax(x.reshape(13, 101, 2, 151, 2), (2, 4)) - g),),
    ),
    Workload(
        "batch_norm", "language",
        "input X[B,C,N], g[C], b[C], T[B,C,N]\nm[c] = mean_{k,n} X[k,c,n]\nv[c] = mean_{k,n} (X[k,c,n]-m[c])^2\n"
        "L = sum_{k,c,n} ((X[k,c,n]-m[c]) / sqrt(v[c]+1e-5) * g[c] + b[c] - T[k,c,n])^2",
        normal((37, 23, 1013), (23,), (23,), (37, 23, 1013)), (0, 1, 2), (batch_norm,),
    ),
    Workload(
        "lennard_jones", "language",
        "input R[N,3]\nr2[i,j] = sum_d (R[i,d]-R[j,d])^2\nE = sum_{i, j < i | r2[i,j] < 9} (r2[i,j]^-6 - r2[i,j]^-3)",
        lattice, (0,), (lennard_jones,),
    ),
    Workload(
        "kmeans", "language", "input X[N,D], C[K,D]\nL = sum_n min_k sum_d (X[n,d]-C[k,d])^2",
        normal((60013, 2), (17, 2)), (1,),
        (lambda xp, x, c: xp.amin(by_component(x, c), 1).sum(), lambda xp, x, c: xp.amin(by_product(x, c), 1).sum()),
    ),
    Workload(
        "contrastive", "language",
        "input A[N,D], B[N,D]\nS[i,j] = sum_d A[i,d]*B[j,d]\n"
        "L = sum_i (logsumexp_j S[i,j] + logsumexp_j S[j,i] - 2*S[i,i])",
        normal((1013, 30), (1013, 30), scale=0.4), (0, 1), (contrastive,),
    ),
    Workload(
        "csr_matvec", "language",
        "input value[Z], x[M], col[Z]: int, start[N+1]: int, row[Z]: int\n"
        "L = sum_{i < N} (sum_{start[i] <= p < start[i+1]} value[p]*x[col[p]])^2",
        sparse_rows, (0, 1),
        (lambda xp, value, x, col, start, row: squared(xp.segment_sum(value * x[col], row, len(start) - 1)),),
    ),
    Workload(
        "linear_scan", "recurrence",
        "input a[B], X[B,T]\nh[b,t] = a[b]*pad(h[b,t-1]) + X[b,t]\nL = sum_{b,t} h[b,t]^2",
        lambda rng: [rng.uniform(0.1, 0.9, 251), rng.standard_normal((251, 1009))], (0, 1), (linear_scan,),
    ),
    Workload(
        "gated_rnn", "recurrence",
        "input U[H,H], W[H,H], X[T,B,H]\nz[t,b,i] = sigmoid(sum_j U[i,j]*pad(h[t-1,b,j]) + X[t,b,i])\n"
        "h[t,b,i] = z[t,b,i]*pad(h[t-1,b,i]) + (1-z[t,b,i])*tanh(sum_j W[i,j]*pad(h[t-1,b,j]) + X[t,b,i])\n"
        "L = sum_{b,i} h[T-1,b,i]^2",
        normal((29, 29), (29, 29), (307, 5, 29), scale=0.3), (0, 1), (gated,),
    ),
]  # fmt: skip

WORKLOADS = FIRST + SECOND
