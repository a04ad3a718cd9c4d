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
    "ShapeError TensorADError",
    "api.kernel": "Kernel compile load",
    "api.transforms": "grad hessian hvp jacfwd jacobian jacrev value_and_grad vmap",
    "api.products": "gauss_newton jvp linearize vjp",
    "api.checking": "check_grads",
    "sparse.coloring": "Coloring color",
    "sparse.derivative": "SparseDerivative sparse_hessian sparse_jacobian",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'tensorad' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"tensorad.{_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
