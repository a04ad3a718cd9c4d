"""Times the NumPy back end beside hand-written NumPy, for a value with its gradient.

    python benchmarks/numpy_backend.py [NAME ...]

Both sides use the same BLAS, so the ratio shows what the generated code costs. Results are compared before timing.
"""

import argparse
import math
import timeit

import numpy as np

import tensorad as ta

CASES = {}


def case(formula, *inputs):
    """Registers a hand-written function, which gives the value and the gradients by the leading inputs."""

    def register(by_hand):
        CASES[by_hand.__name__] = formula, inputs, by_hand
        return by_hand

    return register


def vertices(rng):
    return rng.integers(0, 20_000, 200_000)


@case(
    "input W[D,H], V[H,O], X[N,D], G[N,O]\nZ[n,h] = tanh(sum_d X[n,d]*W[d,h])\n"
    "L = sum_{n,o} (sum_h Z[n,h]*V[h,o] - G[n,o])^2",
    (64, 128), (128, 10), (4096, 64), (4096, 10),
)  # fmt: skip
def perceptron(W, V, X, G):
    Z = np.tanh(X @ W)
    error = Z @ V - G
    return np.vdot(error, error), X.T @ (2 * error @ V.T * (1 - Z**2)), Z.T @ (2 * error)


@case("input X[N], W[K]\nL = sum_i (sum_k X[i+k]*W[k])^2", (500_000,), (31,))
def filter_1d(X, W):
    Y = np.correlate(X, W)
    return Y @ Y, np.convolve(2 * Y, W), np.correlate(X, 2 * Y)


@case(
    "input X[B,C,H,H], W[O,C,3,3]\nL = sum_{b,o,i,j} (sum_{c,p,q} X[b,c,2*i+p,2*j+q]*W[o,c,p,q])^2",
    (8, 16, 65, 65), (32, 16, 3, 3),
)  # fmt: skip
def convolution(X, W):
    windows = np.lib.stride_tricks.sliding_window_view(X, (3, 3), (2, 3))[:, :, ::2, ::2]
    Y = np.tensordot(windows, W, ((1, 4, 5), (1, 2, 3)))
    dX = np.zeros_like(X)
    for p, q in np.ndindex(3, 3):
        dX[:, :, p : p + 63 : 2, q : q + 63 : 2] += (2 * Y @ W[:, :, p, q]).transpose(0, 3, 1, 2)
    return np.vdot(Y, Y), dX, np.tensordot(2 * Y, windows, ((0, 1, 2), (0, 2, 3)))


@case("L = sum_{i,j} sqrt((U[i+1,j]-U[i,j])^2 + (U[i,j+1]-U[i,j])^2 + 0.001)", (1024, 1024))
def total_variation(U):
    down, right = U[1:, :-1] - U[:-1, :-1], U[:-1, 1:] - U[:-1, :-1]
    slope = np.sqrt(down**2 + right**2 + 0.001)
    down, right, dU = down / slope, right / slope, np.zeros_like(U)
    dU[1:, :-1] += down
    dU[:-1, 1:] += right
    dU[:-1, :-1] -= down + right
    return slope.sum(), dU


@case("input R[N,3], m[N]\nE = sum_{i, j < i} m[i]*m[j] / sqrt(sum_d (R[i,d]-R[j,d])^2 + 0.01)", (2048, 3), (2048,))
def gravity(R, m):
    inverse = 1 / np.sqrt(sum((R[:, d, None] - R[:, d]) ** 2 for d in range(3)) + 0.01)
    np.fill_diagonal(inverse, 0)
    potential, pull = inverse @ m, inverse * inverse * inverse * m
    return m @ potential / 2, m[:, None] * (pull @ R - pull.sum(1)[:, None] * R), potential


@case(
    "input X[N,D], g[D], G[N,D]\nm[n] = mean_d X[n,d]\nv[n] = mean_d (X[n,d]-m[n])^2\n"
    "L = sum_{n,d} ((X[n,d]-m[n]) / sqrt(v[n]+1e-5) * g[d] - G[n,d])^2",
    (4096, 512), (512,), (4096, 512),
)  # fmt: skip
def layer_norm(X, g, G):
    centred = X - X.mean(1, keepdims=True)
    scale = 1 / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)
    normal = centred * scale
    error = normal * g - G
    seed = error * (2 * g)
    dX = scale * (seed - seed.mean(1, keepdims=True) - normal * (seed * normal).mean(1, keepdims=True))
    return np.vdot(error, error), dX, 2 * np.einsum("nd,nd->d", error, normal)


@case(
    "input Q[H,N,D], K[H,N,D], V[H,N,D]\nS[h,i,j] = sum_d Q[h,i,d]*K[h,j,d]\nZ[h,i] = logsumexp_{j <= i} S[h,i,j]\n"
    "L = sum_{h,i,d} (sum_{j <= i} exp(S[h,i,j]-Z[h,i])*V[h,j,d])^2",
    *[(8, 512, 64)] * 3,
)
def causal_attention(Q, K, V):
    S = np.where(np.tri(Q.shape[1], dtype=bool), Q @ K.mT, -np.inf)
    P = np.exp(S - S.max(2, keepdims=True))
    P /= P.sum(2, keepdims=True)
    out = P @ V
    dS = P * (2 * out @ V.mT - 2 * (out * out).sum(2, keepdims=True))
    return np.vdot(out, out), dS @ K, dS.mT @ Q, P.mT @ (2 * out)


@case(
    "input X[N,D], w[E], src[E]: int, dst[E]: int\n"
    "M[v < N, d] = sum_{e | dst[e] == v} w[e]*tanh(X[src[e],d])\nL = sum_{v,d} M[v,d]^2",
    (20_000, 32), (200_000,), vertices, vertices,
)  # fmt: skip
def message_passing(X, w, src, dst):
    def scatter(rows, values):
        flat = rows[:, None] * X.shape[1] + np.arange(X.shape[1])
        return np.bincount(flat.ravel(), values.ravel(), X.size).reshape(X.shape)

    T = np.tanh(X)
    sent = T[src]
    M = scatter(dst, w[:, None] * sent)
    back = (2 * M)[dst]
    return np.vdot(M, M), scatter(src, w[:, None] * back) * (1 - T**2), np.einsum("ed,ed->e", back, sent)


@case(
    "input W[D,D], X[T,B,D]\nH[t,b,i] = tanh(X[t,b,i] + (sum_j W[i,j]*H[t-1,b,j] if t > 0 else 0))\n"
    "L = sum_{t,b,i} H[t,b,i]^2",
    lambda rng: 0.1 * rng.standard_normal((64, 64)), (256, 16, 64),
)  # fmt: skip
def recurrent_network(W, X):
    H, dX = np.empty_like(X), np.empty_like(X)
    state = later = np.zeros_like(X[0])
    for t in range(len(X)):
        H[t] = state = np.tanh(X[t] + state @ W.T)
    for t in reversed(range(len(X))):
        dX[t] = later = (2 * H[t] + later @ W) * (1 - H[t] ** 2)
    return np.vdot(H, H), np.tensordot(dX[1:], H[:-1], ((0, 1), (0, 1))), dX


def milliseconds(function, args):
    return 1e3 * min(timeit.repeat(lambda: function(*args), number=1, repeat=5))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(CASES)}")
    names = parser.parse_args().names or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    print(f"{'ms':18}{'generated':>10}{'by hand':>10}{'ratio':>8}")
    ratios = []
    for name in names:
        formula, inputs, by_hand = CASES[name]
        rng = np.random.default_rng(0)
        args = [each(rng) if callable(each) else 0.5 * rng.standard_normal(each) for each in inputs]
        expected = by_hand(*args)
        generated = ta.value_and_grad(ta.compile(formula, backend="numpy"), tuple(range(len(expected) - 1)))
        value, gradients = generated(*args)
        for got, wanted in zip((value, *gradients), expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-9 * np.abs(wanted).max())
        ours, theirs = milliseconds(generated, args), milliseconds(by_hand, args)
        ratios.append(ours / theirs)
        print(f"{name:18}{ours:10.1f}{theirs:10.1f}{ratios[-1]:8.2f}")
    print(f"{'geometric mean':38}{math.prod(ratios) ** (1 / len(ratios)):8.2f}")


if __name__ == "__main__":
    main()
