"""Small kernels that between them use each way in which a statement can read another."""

import textwrap
from dataclasses import dataclass, field

import numpy as np

from tensorad.frontend.text import parse


@dataclass(frozen=True)
class Case:
    """Each of `inputs` is a shape, to be filled with draws from [0.5, 1.5), or else a list of values."""

    text: str
    inputs: tuple
    sizes: dict = field(default_factory=dict)

    @property
    def program(self):
        return parse(textwrap.dedent(self.text).strip())

    @property
    def args(self):
        rng = np.random.default_rng(7)
        return [rng.uniform(0.5, 1.5, each) if isinstance(each, tuple) else np.array(each) for each in self.inputs]


def case(text, *inputs, **sizes):
    return Case(text, inputs, sizes)


# fmt: off
CASES = {
    "two layers": case("Z[n,h] = tanh(sum_d X[n,d]*W[d,h])\nY[n] = sum_h relu(Z[n,h] - 0.9)*Z[n,h]", (2, 2), (2, 3)),
    "strided convolution": case("T[i] = sin(X[i])\nY[i] = sum_k T[2*i+k]*W[k]\nZ[i] = Y[i]^2", (6,), (3,)),
    "periodic stencil": case("""
        input u[N]
        a[i < N] = u[(i+1)%N]*u[i]
        b[i < N] = a[(i-1)%N]*a[i]
    """, (3,)),
    "padding": case("T[i] = X[i]^3\nY[i] = pad(T[i-1])*pad(T[i+1], 2) + T[i]", (4,)),
    "diagonal": case("T[i,j] = log(A[i,j])\ny[i] = T[i,i]*T[0,i]", (3, 3)),
    "reshape": case("input A[M,P]\nT[i,j] = exp(A[i,j])\ny[i < M*P] = T[i//P, i%P]^2", (2, 3)),
    "value branches": case("T[i] = sqrt(X[i] - 1)\nY[i] = T[i]*X[i] if X[i] > 1 else X[i]^2", [0.5, 1.4, 2.0]),
    "gather": case("""
        input X[N,D], id[E,K]: int
        T[n,d] = X[n,d]^2
        S[e,d] = sum_k T[id[e,k],d]
        Y[e] = sum_d sin(S[e,d])
    """, (4, 2), [[0, 2], [2, 2]]),
    "segments": case("""
        input x[N], label[N]: int
        t[n] = x[n]^3
        m[c < 2] = mean_{n | label[n] == c} t[n]
        y[c] = m[c]^2
    """, (4,), [1, -1, 0, 1]),
    "dropped labels": case("""
        input x[N], label[N]: int
        m[c < 2] = sum_{n | label[n] == c} x[n]
        L = sum_c m[c]
    """, (3,), [1, -1, 2]),
    "rows": case("""
        input v[Z], start[N+1]: int
        y[i < N] = max_{start[i] <= p < start[i+1]} v[p]^2 + prod_{start[i] <= p < start[i+1]} v[p]
    """, (4,), [0, 1, 4], N=2),
    "softmax": case("Z[i] = logsumexp_{j <= i} S[i,j]\nP[i,j] = exp(S[i,j] - Z[i])", (3, 3)),
    "pooling": case("Y[i] = (max_{k < 2} X[2*i+k]^2) * (min_j X[j])", (4,)),
    "best": case("k = argmax_i X[i]^2\ny = X[k]^3\noutput y, k", (3,)),
    "products": case("input X[N,N]\ny[t < N] = prod_{i <= t, j | j != i} X[i,j]", [[1.0, 0, 2], [3, 1, 1], [2, 4, 1]]),
    "own derivative": case("""
        def f(a, b) = a*b^2 if a > 1 else sin(b)
        def diff(f(a, b), a) = b^2 if a > 1 else 0
        y[i] = f(x[i], x[i+1])
    """, [0.5, 1.4, 2.0]),
    "last state": case("""
        input X[T,H], W[H,H]
        h[t,i] = tanh(X[t,i] - sum_j W[i,j]*pad(h[t-1,j]))
        last[i] = h[T-1,i]
    """, (3, 2), (2, 2)),
    "chosen state": case("""
        input X[T,B], length[B]: int
        h[t,b] = sin(X[t,b]*pad(h[t-1,b], 1))
        y[b] = h[length[b]-1,b]
    """, (3, 2), [3, 1]),
    "cone": case("""
        input u0[N]
        size T
        u[t < T, i < N] = u0[i] if t == 0 else u[t-1,i]*pad(u[t-1,i+1], 1)
        y = u[T-1,0]
    """, (4,), T=3),
    "best path": case("""
        input e[T,S], m[S,S]
        a[t,s] = e[t,s]^2 + (0 if t == 0 else max_r (a[t-1,r]*m[r,s]))
        output a
    """, (3, 2), (2, 2)),
    "product of earlier states": case("input x[T]\nh[t < T] = x[t] + prod_{k < t} (h[k]/2 + x[t])", (3,)),
    "triangular solve": case("input L[N,N], b[N]\nz[i] = (b[i] - sum_{k < i} L[i,k]*z[k]) / L[i,i]", (3, 3), (3,)),
    "outputs that feed others": case("a[i] = x[i]^2\nb = sum_i a[i]*x[i]\nc[i] = w[i]\noutput a, b, c", (2,), (2,)),
    "derivative inside": case("input x[N], w\nu[n] = sin(w*x[n])\nr[n] = diff(u[n], x[n])*u[n]", (2,), ()),
}
# fmt: on
