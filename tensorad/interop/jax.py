"""Kernels as one JAX primitive. Each of its rules binds the primitive again, on a transformed program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tensorad.api.kernel import Kernel
from tensorad.frontend.symbolic import Example
from tensorad.interop import xla
from tensorad.interop.arguments import common_precision, prepare, stage
from tensorad.interop.operation import Operation, Sizes

_primitive = Primitive("tensorad")
_primitive.multiple_results = True


class JaxKernel:
    """Takes the kernel's arguments as JAX arrays. Under `jax.jit`, sizes must be static."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.__name__ = kernel, kernel.__name__

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call, operation, sizes = prepare(stage(self.kernel, args, keywords, _describe), _describe, _precision)
        inputs = map(_converted, call.values, operation.input_dtypes)
        return call.staged.results.build(_bind(operation, inputs, sizes))

    def __repr__(self) -> str:
        return f"to_jax({self.kernel!r})"


def _describe(value: Any) -> Example | None:
    if not isinstance(value, jax.Array):
        return None
    return Example(value.shape, np.dtype(np.float32) if value.dtype.kind == "V" else value.dtype)


def _precision(values: Sequence[Any]) -> str:
    """Weakly typed values adapt, as Python's scalars do."""
    arrays = [value for value in values if hasattr(value, "dtype") and not getattr(value, "weak_type", False)]
    return common_precision([array.dtype for array in arrays], "float64") if jax.config.jax_enable_x64 else "float32"


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if isinstance(value, jax.Array):
        return value if value.dtype == dtype else value.astype(dtype)
    return jnp.asarray(value, dtype)


def _bind(operation: Operation, inputs: Any, sizes: Sizes) -> list[Any]:
    return list(_primitive.bind(*inputs, operation=operation, sizes=tuple(sizes)))


@functools.lru_cache(1024)
def _jitted(operation: Operation, sizes: Sizes) -> Any:
    return jax.jit(lambda *inputs: _bind(operation, inputs, sizes))


def _evaluate(*inputs: Any, operation: Operation, sizes: Sizes) -> Any:
    """Outside `jit`, a bad subscript is a BoundsError at the call, as it is without JAX."""
    with jax.disable_jit(False):
        if len(operation.program.roots) == len(operation.program.outputs):
            return _jitted(operation, sizes)(*inputs)
        try:
            return jax.block_until_ready(_jitted(operation, sizes)(*inputs))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            failure = error
    operation.run(inputs, sizes)
    raise failure


def _types(*_inputs: Any, operation: Operation, sizes: Sizes) -> list[Any]:
    return xla.result_types(operation, sizes)


def _jvp(inputs: Sequence[Any], tangents: Sequence[Any], *, operation: Operation, sizes: Sizes) -> Any:
    """Written as the transpose of reverse mode, so that when JAX transposes it, reverse mode itself is what runs."""
    wrt = tuple(at for at, tangent in enumerate(tangents) if not _is_zero(tangent))
    of, directions = operation.floating_outputs, [tangents[at] for at in wrt]
    if not (wrt and of):
        outputs = _bind(operation, inputs, sizes)
        return outputs, list(map(_zero_tangent, outputs))
    forward, linear, kept = operation.pullback(wrt, sizes)
    values = [*inputs, *_bind(forward, inputs, sizes)]
    outputs, residuals = values[len(inputs) :][: len(operation.output_dtypes)], [values[at] for at in kept]
    if linear is None:
        terms = [jnp.sum(gradient * direction).real for gradient, direction in zip(residuals, directions, strict=True)]
        return outputs, [sum(terms[1:], terms[0])]
    pushforward = linear.transposed(tuple(range(len(kept), len(kept) + len(of))), tuple(range(len(wrt))))
    found = dict(zip(of, _bind(pushforward, [*residuals, *directions], sizes), strict=True))
    return outputs, [found[at] if at in found else _zero_tangent(output) for at, output in enumerate(outputs)]


def _transpose(seeds: Sequence[Any], *inputs: Any, operation: Operation, sizes: Sizes) -> list[Any]:
    wrt = tuple(at for at, value in enumerate(inputs) if ad.is_undefined_primal(value))
    of = tuple(at for at, seed in enumerate(seeds) if not _is_zero(seed))
    if not of:
        return [None] * len(inputs)
    known = [value for at, value in enumerate(inputs) if at not in wrt]
    cotangents = _bind(operation.transposed(wrt, of), [*known, *(seeds[at] for at in of)], sizes)
    return list(map(dict(zip(wrt, cotangents, strict=True)).get, range(len(inputs))))


def _batch(inputs: Sequence[Any], axes: Sequence[int | None], *, operation: Operation, sizes: Sizes) -> Any:
    count = next(value.shape[axis] for value, axis in zip(inputs, axes, strict=True) if axis is not None)
    outputs = _bind(operation.batched(tuple(axes)), inputs, (*sizes, count))
    return outputs, [0] * len(outputs)


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero) or tangent.dtype == jax.dtypes.float0


def _zero_tangent(value: Any) -> Any:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, xla.lower_on_cpu, platform="cpu")
mlir.register_lowering(_primitive, mlir.lower_fun(xla.call_back, multiple_results=True))
