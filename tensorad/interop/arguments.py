"""From a call with a framework's arrays, whose contents may not exist yet, to an operation and its flat inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorad.api.kernel import Arguments, Kernel, Keywords, remember
from tensorad.api.staged import Call, Staged
from tensorad.api.tree import Tree, flatten
from tensorad.frontend.symbolic import Example, example_of
from tensorad.interop.operation import Operation

Describe = Callable[[Any], Example | None]
"""The shape and dtype of one of the framework's arrays, and None for anything else."""


class Prepared(NamedTuple):
    """`call.values` holds the caller's own arrays, one for each input of the operation."""

    call: Call
    operation: Operation
    sizes: tuple[int, ...]


def stage(kernel: Kernel, args: Arguments, keywords: Keywords, describe: Describe) -> Call:
    """`kernel.stage`, which never sees the framework's arrays."""
    if not kernel.is_traced:
        return kernel.stage(*args, **keywords)
    leaves, tree = flatten((args, dict(keywords)))
    examples = [describe(leaf) or leaf for leaf in leaves]
    originals = dict(zip(map(id, examples), leaves, strict=True))
    args, keywords = _builder(tree)(examples)
    call = kernel.stage(*args, **keywords)
    return call._replace(values=tuple([originals.get(id(value), value) for value in call.values]))


def prepare(call: Call, describe: Describe, precision: Callable[[Sequence[Any]], str]) -> Prepared:
    """Checks the shapes and kinds of a call, and solves its sizes. `precision` takes the call's values."""
    examples = [describe(value) or example_of(value) for value in call.values]
    dtype, staged = call.dtype or precision(call.values), call.staged
    operation = staged.memo(("operation", dtype), lambda _: Operation(staged.recipe, staged.backend, dtype))
    return Prepared(call, operation, _sizes(staged, examples, call.sizes))


def common_precision(dtypes: Sequence[np.dtype[Any]], default: str) -> str:
    """float64 if any is double, and otherwise float32, which half-precision values compute in too."""
    floating = {dtype.char for dtype in dtypes if dtype.kind not in "biu"}
    return ("float64" if floating & set("dDgG") else "float32") if floating else default


def stand_in(shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    """An array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _sizes(staged: Staged, examples: Sequence[Example], keywords: Mapping[str, Any]) -> tuple[int, ...]:
    solved: dict[Hashable, tuple[int, ...]] = staged.memo("solved sizes", lambda _: {})
    plain = all(type(size) is int for size in keywords.values())
    key = (*[example[:2] for example in examples], *keywords.items())
    if plain and key in solved:
        return solved[key]
    arrays = [stand_in(example.shape, example.dtype) for example in examples]
    sizes = tuple(staged.executable.bind(arrays, keywords).sizes.values())
    return remember(solved, key, sizes) if plain else sizes


@functools.lru_cache(256)
def _builder(tree: Tree) -> Callable[[Sequence[Any]], Any]:
    """Equal trees share one, since making it costs more than the rest of a call."""
    return tree.build
