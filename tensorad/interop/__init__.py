"""Kernels inside PyTorch, JAX and Dask. Each framework is optional, and is imported when it is first asked for.

`arguments` turns a framework's call into a flat `operation`. `torch` runs that on the threads of `openmp`, `jax`
through `xla`, and `dask` in the parts that `chunking` finds.
"""

from __future__ import annotations

import importlib.util
from typing import Any

from tensorad.api.transforms import Argnums, Function, as_kernel, positions


def to_torch(f: Function) -> Any:
    """A kernel or a function as a `torch.nn.Module` with no parameters, on CPU tensors.

    It is differentiable to any order, and works under `torch.compile` and `torch.func`.
    """
    _require("torch")
    from tensorad.interop.torch import TorchKernel

    return TorchKernel(as_kernel(f))


def to_jax(f: Function) -> Function:
    """A kernel or a function as a JAX operation, for `jit`, `vmap`, and derivatives of either mode and any order."""
    _require("jax")
    from tensorad.interop.jax import JaxKernel

    return JaxKernel(as_kernel(f))


def chunked_value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """`value_and_grad` for a loss that sums over the chunked axis of Dask arrays. Its results are lazy Dask arrays.

    A call raises `SplitError`, with the reason, unless the compiler proves that the loss splits along that axis.
    """
    _require("dask")
    from tensorad.interop.dask import ChunkedGradient

    kernel = as_kernel(f)
    return ChunkedGradient(kernel, positions(kernel, argnums))


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(f"this needs {package}: install it, or tensorad's [{package}] extra", name=package)
