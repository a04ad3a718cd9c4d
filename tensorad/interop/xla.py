"""Running an operation from inside an XLA computation.

On the CPU, XLA calls the compiled C on its own buffers, through templates/xla_handler.c, with no copy and no Python.
The NumPy back end and other devices go through a callback to the host.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tensorad.errors import AllocationError
from tensorad.execution.binding import Binding
from tensorad.interop.operation import Operation, Sizes
from tensorad.runtime import cache, toolchain
from tensorad.templating import template

_TARGET = "tensorad"

_plans: dict[int, list[object]] = {}  # whatever the handler's plans point to


def result_types(operation: Operation, sizes: Sizes) -> list[Any]:
    """As JAX sees them: integers are 32 bits wide unless its 64-bit mode is on."""
    dtypes = map(jax.dtypes.canonicalize_dtype, operation.output_dtypes)
    return list(map(jax.core.ShapedArray, operation.shapes(sizes), dtypes))


def call_back(*inputs: Any, operation: Operation, sizes: Sizes) -> Any:
    types = result_types(operation, sizes)

    def run(*arrays: Any) -> list[Any]:
        return [
            np.asarray(result, kind.dtype) for result, kind in zip(operation.run(arrays, sizes), types, strict=True)
        ]

    return jax.pure_callback(run, [jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in types], *inputs)


def lower_on_cpu(context: Any, *operands: Any, operation: Operation, sizes: Sizes) -> Any:
    lower = functools.partial(jax.interpreters.mlir.lower_fun, multiple_results=True)
    if operation.executable.backend != "c":
        return lower(call_back)(context, *operands, operation=operation, sizes=sizes)

    def call(*inputs: Any) -> Sequence[Any]:
        types = list(map(jax.ShapeDtypeStruct, operation.shapes(sizes), operation.output_dtypes))
        wide = [value.astype(dtype) for value, dtype in zip(inputs, operation.input_dtypes, strict=True)]
        outputs = jax.ffi.ffi_call(_TARGET, types)(*wide, key=np.int64(_plan(operation, sizes)))
        return [value.astype(kind.dtype) for value, kind in zip(outputs, context.avals_out, strict=True)]

    with jax.enable_x64(True):  # the C takes 64-bit integers, which XLA has in either mode
        return lower(call)(context, *operands)


def _plan(operation: Operation, sizes: Sizes) -> int:
    """Compiles the operation, and gives the key under which the handler finds it."""
    key = int(cache.key(operation.key, sizes)[:15], 16)
    if key not in _plans:
        bound = Binding(operation.dtype, operation.named(sizes), operation.shapes(sizes))
        launch = operation.executable.compiled(bound).launch
        fault = ctypes.create_string_buffer(operation.executable.fault_message.encode())
        pointers = map(ctypes.c_void_p, (launch.entry, launch.sizes.ctypes.data, launch.threads))
        workspace = ctypes.c_size_t(launch.buffers[-1].size)
        if not _handler().tensorad_add_plan(ctypes.c_int64(key), *pointers, workspace, fault):
            raise AllocationError("there is no memory left to register a kernel with XLA")
        _plans.setdefault(key, []).append((launch, fault))
    return key


@functools.cache
def _handler() -> Any:
    flags = [f"-I{jax.ffi.include_dir()}"]
    with toolchain.building(template("xla_handler.c"), flags, jax.lib.__version__) as finish:
        library = toolchain.open_library(finish(), ctypes.CDLL)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.tensorad_handler), platform="cpu")
    return library
