"""The fast path for repeated calls.

Checking arguments, allocating results and crossing cffi take several microseconds in Python: far more than a small
kernel's work. So a call that has passed every check is remembered as a plan, and templates/launcher.c follows that
plan for arguments of the same types and shapes. It needs Python's headers; without them every call is a checked one.
"""

import functools
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorad.errors import BuildError
from tensorad.runtime import memory, toolchain
from tensorad.templating import template

MAX_PLANS = 8
_MODULE = "tensorad_launcher"
_HEADERS = (sysconfig.get_path("include"), sysconfig.get_path("platinclude"), np.get_include())
_SCALARS = frozenset({bool, int, float, complex})

_extension: ModuleType | None = None


class Launch(NamedTuple):
    """What to allocate (the results, then the workspace), and the addresses to call with."""

    buffers: Sequence[memory.Request]
    entry: int
    sizes: NDArray[np.int64]
    threads: int
    library: object
    """Keeps the code at `entry` loaded."""


class _Input(NamedTuple):
    type: type
    dtype: np.dtype[Any]
    shape: bytes
    wanted: np.dtype[Any]


class _Buffer(NamedTuple):
    dtype: np.dtype[Any]
    shape: bytes
    allocate: Callable[[], NDArray[Any]] | None


class _Plan(NamedTuple):
    keywords: dict[str, int]
    inputs: tuple[_Input, ...]
    buffers: tuple[_Buffer, ...]
    entry: int
    sizes: NDArray[np.int64]
    threads: int
    library: object


class Launcher:
    """The plans of one kernel. `repeat(*arguments, **sizes)` gives its results, or None if no plan fits."""

    def __init__(self) -> None:
        self._plans: list[_Plan] = []
        self.repeat: Callable[..., tuple[Any, ...] | None] = _no_plan

    def remember(
        self, arguments: Sequence[Any], wanted: Sequence[np.dtype[Any]], keywords: Mapping[str, int], launch: Launch
    ) -> None:
        """Record that arguments like these, cast to the `wanted` dtypes, may be launched without further checks."""
        if _extension is None or not all(map(_is_described_by_type_and_shape, arguments)):
            return
        inputs = tuple(
            _Input(type(argument), getattr(argument, "dtype", dtype), _pack(np.shape(argument)), dtype)
            for argument, dtype in zip(arguments, wanted, strict=True)
        )
        plan = _Plan(dict(keywords), inputs, tuple(map(_buffer, launch.buffers)), *launch[1:])
        others = [other for other in self._plans if (other.keywords, other.inputs) != (plan.keywords, inputs)]
        self._plans[:] = [plan, *others[: MAX_PLANS - 1]]
        self.repeat = _extension.repeater(self._plans)


def is_buildable() -> bool:
    """Whether Python's headers are installed, as they are but for some Linux distributions' own Python."""
    return os.path.exists(os.path.join(_HEADERS[0], "Python.h"))


@contextmanager
def loading() -> Iterator[None]:
    """Build the extension while the block runs, and load it at the end."""
    global _extension
    if not is_buildable():
        yield
        return
    flags = [f"-I{folder}" for folder in _HEADERS] + ["-Wl,-undefined,dynamic_lookup"] * (sys.platform == "darwin")
    with toolchain.building(template("launcher.c"), flags, (sys.version, np.__version__)) as finish:
        yield
        with suppress(BuildError):
            _extension = toolchain.open_library(finish(), _import)


def _import(path: str) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader(_MODULE, path)
    return importlib.util.module_from_spec(importlib.machinery.ModuleSpec(_MODULE, loader, origin=path))


def _no_plan(*arguments: object, **sizes: object) -> None:
    return None


def _is_described_by_type_and_shape(argument: object) -> bool:
    """Not so a list, whose type hides its shape, nor uint64 or objects, whose values decide if a cast is right."""
    if type(argument) is np.ndarray or isinstance(argument, np.generic):
        return argument.dtype.kind in "bifc" or (argument.dtype.kind == "u" and argument.dtype.itemsize < 8)
    return type(argument) in _SCALARS


def _buffer(request: memory.Request) -> _Buffer:
    reused = request.size >= memory.REUSED_FROM_BYTES
    return _Buffer(request.dtype, _pack(request.shape), functools.partial(memory.empty, request) if reused else None)


def _pack(shape: tuple[int, ...]) -> bytes:
    return np.array(shape, np.intp).tobytes()
