"""A source-to-source differentiating compiler for tensor algebra.

    import tensorad as ta

    conv = ta.compile("Y[i] = sum_k X[i+k]*W[k]")
    y, pullback = ta.vjp(conv, x, w)

Each name is imported when it is first used, so that importing the package costs almost nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tensorad.version import __version__ as __version__

_EXPORTS = {
    "errors": "AllocationError ArgumentError BoundsError BuildError CompileError DerivativeError OptionError "
    "ShapeError SplitError TensorADError",
    "api.kernel": "Kernel compile load",
    "api.transforms": "grad hessian hvp jacfwd jacobian jacrev value_and_grad vmap",
    "api.products": "gauss_newton jvp linearize vjp",
    "api.checking": "check_grads",
    "api.traced": "kernel",
    "api.operations": "argmax argmin asarray declare diff function logsumexp max mean min pad prod sum tensor where "
    "abs acos acosh asin asinh atan atan2 atanh cbrt ceil clamp conj cos cosh digamma erf erfc exp expm1 floor hypot "
    "imag lgamma log log1p log2 logaddexp maximum minimum polygamma real relu rsqrt sigmoid sign sin sinh softplus "
    "sqrt stop_gradient tan tanh",
    "interop": "chunked_value_and_grad to_jax to_torch",
    "sparse.coloring": "Coloring color",
    "sparse.derivative": "SparseDerivative sparse_hessian sparse_jacobian",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULES)

if TYPE_CHECKING:
    from tensorad.api.checking import *  # noqa: F403
    from tensorad.api.kernel import *  # noqa: F403
    from tensorad.api.products import *  # noqa: F403
    from tensorad.api.transforms import *  # noqa: F403
    from tensorad.errors import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tensorad' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"tensorad.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
