"""A source-to-source differentiating compiler for tensor algebra.

    import tensorad as ta

    conv = ta.compile("Y[i] = sum_k X[i+k]*W[k]")
    y, pullback = ta.vjp(conv, x, w)

`pipeline` is the compiler's table of contents, and each package's docstring is a map of it.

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
    "clamp maximum minimum",
    "interop": "chunked_value_and_grad to_jax to_torch",
    "sparse.coloring": "Coloring color",
    "sparse.derivative": "SparseDerivative sparse_hessian sparse_jacobian",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if TYPE_CHECKING:
    from tensorad.api.checking import *  # noqa: F403
    from tensorad.api.kernel import *  # noqa: F403
    from tensorad.api.products import *  # noqa: F403
    from tensorad.api.transforms import *  # noqa: F403
    from tensorad.errors import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return sorted({*_MODULES, *_scalar_functions()})
    if name not in _MODULES and (name.startswith("_") or name not in _scalar_functions()):
        raise AttributeError(f"module 'tensorad' has no attribute {name!r}")
    module = importlib.import_module(f"tensorad.{_MODULES.get(name, 'api.operations')}")
    value = globals()[name] = getattr(module, name)
    return value


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]


def _scalar_functions() -> set[str]:
    from tensorad.ir.functions import FUNCTIONS, OPERATORS

    return FUNCTIONS.keys() - OPERATORS
