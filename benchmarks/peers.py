"""What a workload is, and one vocabulary over JAX and PyTorch to write its peer formulations in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

SHARED_NAMES = (
    *("exp", "log", "sqrt", "tanh", "sin", "cos", "einsum", "where"),
    *("swapaxes", "roll", "stack", "amax", "amin", "diag", "tril", "triu", "cumsum"),
)


@dataclass(frozen=True)
class Workload:
    name: str
    tier: str  # "affine", "language" or "recurrence": how much of the language it needs
    source: str  # a kernel with one scalar output
    make_args: Callable  # NumPy generator -> arguments
    wrt: tuple[int, ...]
    forms: tuple[Callable, ...]  # (xp, *arguments) -> the same scalar, as a peer's user would write it
    sizes: dict[str, int] = field(default_factory=dict)


def normal(*shapes, scale=1.0):
    return lambda rng: [scale * rng.standard_normal(shape) for shape in shapes]


def squared(x):
    return (x * x).sum()


def jax_ops():
    import jax
    import jax.numpy as jnp

    def conv(x, w, stride=1, dilation=1, groups=1):
        rank = x.ndim - 2
        return jax.lax.conv_general_dilated(
            x, w, (stride,) * rank, "VALID", rhs_dilation=(dilation,) * rank, feature_group_count=groups
        )

    return SimpleNamespace(
        **{name: getattr(jnp, name) for name in SHARED_NAMES},
        arange=jnp.arange,
        conv=conv,
        softplus=jax.nn.softplus,
        softmax=lambda x: jax.nn.softmax(x, -1),
        logsumexp=lambda x, axis: jax.nn.logsumexp(x, axis),
        layer_norm=lambda x, g, b: jax.nn.standardize(x, epsilon=1e-5) * g + b,
        cross_entropy=lambda z, y: -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], 1).mean(),
        causal_attention=lambda q, k, v: (
            jax.nn.softmax(
                jnp.where(
                    jnp.tri(q.shape[1], dtype=bool), jnp.einsum("hid,hjd->hij", q, k) / q.shape[2] ** 0.5, -jnp.inf
                )
            )
            @ v
        ),
        segment_sum=lambda x, ids, count: jax.ops.segment_sum(x, ids, count),
        cholesky=jnp.linalg.cholesky,
        solve_lower=lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True),
        scan=jax.lax.scan,
    )


def torch_ops():
    import torch
    import torch.nn.functional as F

    def conv(x, w, stride=1, dilation=1, groups=1):
        return (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3](x, w, None, stride, 0, dilation, groups)

    def scan(step, carry, xs):
        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    return SimpleNamespace(
        **{name: getattr(torch, name) for name in SHARED_NAMES},
        arange=torch.arange,
        conv=conv,
        softplus=lambda x: F.softplus(x, threshold=40),
        softmax=lambda x: torch.softmax(x, -1),
        logsumexp=torch.logsumexp,
        layer_norm=lambda x, g, b: F.layer_norm(x, g.shape, g, b),
        cross_entropy=F.cross_entropy,
        causal_attention=lambda q, k, v: F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0],
        segment_sum=lambda x, ids, count: x.new_zeros((count, *x.shape[1:])).index_add(0, ids, x),
        cholesky=torch.linalg.cholesky,
        solve_lower=lambda a, b: torch.linalg.solve_triangular(a, b[:, None], upper=False)[:, 0],
        scan=scan,
    )
