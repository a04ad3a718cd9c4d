"""A program as a function of arrays: bind the arguments, compile or load the code, allocate, and call."""

from __future__ import annotations

import functools
import os
import re
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensorad import pipeline
from tensorad.errors import AllocationError, ArgumentError, BoundsError
from tensorad.execution import binding
from tensorad.execution.binding import Binding
from tensorad.execution.recipe import Recipe, fingerprint
from tensorad.ir import expr
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, stride_sizes
from tensorad.ir.sizes import Shape, evaluate
from tensorad.locks import cached_property
from tensorad.runtime import host, memory, native, toolchain
from tensorad.runtime.launcher import Launcher

T = TypeVar("T")
Results = tuple[Any, ...]

BACKENDS = ("c", "numpy")

# Size classes. A small size is compiled in; the code for any other is tuned for its class, and right for every value.
FIXED_UP_TO = 32
MEDIUM_UP_TO, TYPICAL_MEDIUM = 128, 96
TYPICAL_LARGE = 2048

DEFAULT_STATE_MB = 256  # a recurrence that needs more workspace than this is checkpointed

_MAX_EXTENT = 2**62
_MAX_REMEMBERED = 256


class Executable:
    """Takes a program's inputs by position and sizes by keyword, and gives a tuple with each of its outputs.

    `repeat` is the fast path, in C. It takes the same arguments, and gives the results only if their types and shapes
    are those of a recent call; for anything else it gives None.
    """

    def __init__(self, program: Program | Recipe, backend: str | None = None) -> None:
        self._recipe = program if isinstance(program, Recipe) else Recipe(lambda: program)
        self._requested = backend
        self._preferred = check_backend(backend)
        self._launchers: dict[str | None, Launcher] = {dtype: Launcher() for dtype in (None, "float32", "float64")}
        self.repeat = self._launchers[None].repeat
        self._bindings: dict[Hashable, Binding] = {}
        self._calls: dict[Hashable, native.Call] = {}
        self._libraries: dict[Hashable, native.Library] = {}
        self._compiling: dict[int, threading.RLock] = {}  # by process, so that a forked child inherits none held

    @property
    def program(self) -> Program:
        return self._recipe.program

    @property
    def backend(self) -> str:
        """The back end that runs it, which is NumPy where there is no C compiler."""
        return "c" if self._libraries or (self._preferred == "c" and toolchain.find()) else "numpy"

    def __call__(self, /, *arguments: Any, **sizes: int) -> Results:
        return self.run(arguments, sizes)

    def run(self, arguments: Sequence[Any], sizes: Mapping[str, int], dtype: str | None = None) -> Results:
        """The results: fresh arrays, or NumPy scalars for rank 0. `dtype` overrides the arguments' precision."""
        results = self._launchers[dtype].repeat(*arguments, **sizes)
        return self._checked_run(arguments, sizes, dtype) if results is None else results

    def repeater(self, dtype: str | None) -> Callable[..., Results | None]:
        """`repeat`, for calls that override the precision."""
        return self._launchers[dtype].repeat

    def bind(self, arguments: Sequence[Any], sizes: Mapping[str, int], dtype: str | None = None) -> Binding:
        """What a call would compute in, and with which sizes and results, without running it."""
        arrays = binding.as_arrays(self.program, arguments)
        return self._bind(arrays, binding.as_sizes(self.program, sizes), dtype or binding.precision(arguments, arrays))

    def shapes(self, /, *arguments: Any, **sizes: int) -> tuple[Shape, ...]:
        """The shapes of a call's results."""
        return self.bind(arguments, sizes).shapes

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (self.program, self._requested)

    def _bind(self, arrays: Sequence[NDArray[Any]], keywords: Mapping[str, int], dtype: str) -> Binding:
        shapes = tuple([array.shape for array in arrays])
        key = (shapes, tuple(keywords.items()), dtype)
        return _remember(self._bindings, key, lambda: binding.bind(self.program, shapes, keywords, dtype))

    def _checked_run(self, arguments: Sequence[Any], sizes: Mapping[str, int], dtype: str | None) -> Results:
        program = self.program
        arrays, keywords = binding.as_arrays(program, arguments), binding.as_sizes(program, sizes)
        natural = binding.precision(arguments, arrays)
        bound = self._bind(arrays, keywords, dtype or natural)
        dtypes = [binding.numpy_dtype(program.tensors[name].kind, bound.dtype) for name in program.inputs]
        inputs = list(map(binding.cast, program.inputs, arrays, dtypes))
        if self.backend == "numpy":
            if self._preferred == "c":
                _warn_of_no_compiler()
            results = self._run_numpy(inputs, bound)
        else:
            call = self.compiled(bound)
            outputs = call(inputs)
            results = self._explain_fault(inputs, bound) if outputs is None else outputs
            for choice in {dtype, None if bound.dtype == natural else dtype}:
                self._launchers[choice].remember(arguments, dtypes, keywords, call.launch)
            self.repeat = self._launchers[None].repeat
        return tuple([result if result.ndim else result[()] for result in results])

    def _requests(self, bound: Binding) -> list[memory.Request]:
        """The results to allocate; an AllocationError if they cannot fit."""
        program = self.program
        for product, value in zip(self._products, evaluate(self._products, bound.sizes), strict=True):
            if abs(value) > _MAX_EXTENT:
                names = ", ".join(f"{size} = {bound.sizes[size.name]}" for size in expr.sizes(product))
                raise AllocationError(f"an extent or a bound overflows at {names}")
        requests = [
            memory.Request(
                shape, binding.numpy_dtype(program.tensors[name].kind, bound.dtype), f"{name} of shape {shape}"
            )
            for name, shape in zip(program.outputs, bound.shapes, strict=True)
        ]
        memory.require_room(requests)
        return requests

    @cached_property
    def _products(self) -> list[expr.Expr]:
        """The products of sizes in extents and bounds, which compiled code works out in 64 bits."""
        extents = (extent for tensor in self.program.defined for extent in tensor.shape)
        bounds = (c for _, statement in self.program.statements() for c in statement.conditions if not c.has_reads)
        nodes = (node for node in expr.postorder(*extents, *bounds) if not node.indices)
        return [node for node in nodes if isinstance(node, expr.Apply) and node.op == "imul"]

    # The C back end

    def compiled(self, bound: Binding) -> native.Call:
        """The code for a binding, which trusts that its sizes have been checked."""
        return _remember(self._calls, (bound.dtype, *bound.sizes.values()), lambda: self._prepare(bound))

    def _prepare(self, bound: Binding) -> native.Call:
        requests = self._requests(bound)
        sizes, library = list(bound.sizes.values()), self._library(bound, checkpoint=False)
        budget = host.configured_bytes("TENSORAD_STATE_MB", DEFAULT_STATE_MB)
        if library.serial_workspace(sizes) > budget and recurrent_tensors(self.program):
            frugal = self._library(bound, checkpoint=True)
            library = min(library, frugal, key=lambda each: each.serial_workspace(sizes))
        return native.Call(library, sizes, requests)

    def _library(self, bound: Binding, checkpoint: bool) -> native.Library:
        fixed, typical = size_classes(bound.sizes, self._stride_sizes)
        variant = (bound.dtype, tuple(fixed.items()), tuple(typical.items()), checkpoint)
        with self._compiling.setdefault(os.getpid(), threading.RLock()):
            if variant not in self._libraries:
                self._libraries[variant] = native.load(
                    lambda: pipeline.hosted_c(self.program, bound.dtype, fixed, typical, checkpoint),
                    depends_on=(self._fingerprint, variant),
                )
        return self._libraries[variant]

    @cached_property
    def _stride_sizes(self) -> set[str]:
        return stride_sizes(self.program)

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.program)

    def _explain_fault(self, inputs: Sequence[NDArray[Any]], bound: Binding) -> NoReturn:
        """Compiled code says only that a check failed. NumPy, run on the checks alone, says which and where."""
        checks = pipeline.numpy_function(self.program.only_checks())
        with np.errstate(all="ignore"):
            checks(inputs, bound.sizes, bound.dtype)
        # The two can differ where a subscript is computed from rounded values, or another thread is writing to it.
        raise BoundsError(self.fault_message)

    @property
    def fault_message(self) -> str:
        """All that a failure of the compiled code tells."""
        checks = self.program.roots[len(self.program.outputs) :]
        return f"a subscript is out of bounds in one of: {', '.join(self.program.tensors[c].note for c in checks)}"

    # The NumPy back end

    def _run_numpy(self, inputs: Sequence[NDArray[Any]], bound: Binding) -> list[NDArray[Any]]:
        requests = self._requests(bound)
        try:
            with np.errstate(all="ignore"):
                results = self._numpy_function(inputs, bound.sizes, bound.dtype)
        except (MemoryError, ValueError) as error:
            if isinstance(error, ValueError) and not re.search("array is too big|Maximum allowed", str(error)):
                raise
            raise AllocationError(f"{self.program.name} ran out of memory: {error}") from None
        fresh: list[NDArray[Any]] = []
        for result, request in zip(results, requests, strict=True):
            array = np.require(result, request.dtype, ["C", "W"])
            shared = any(np.may_share_memory(array, other) for other in (*inputs, *fresh))
            fresh.append(array.copy() if shared else array)
        return fresh

    @cached_property
    def _numpy_function(self) -> pipeline.NumPyFunction:
        return pipeline.numpy_function(self.program)


def check_backend(backend: str | None) -> str:
    """The back end that is asked for: by name, else by TENSORAD_BACKEND, else C."""
    chosen = (os.environ.get("TENSORAD_BACKEND", "").strip().lower() or "c") if backend is None else backend
    if chosen not in BACKENDS:
        origin = "TENSORAD_BACKEND" if backend is None else "backend"
        raise ArgumentError(f"{origin} must be {' or '.join(map(repr, BACKENDS))}, not {chosen!r}")
    return chosen


def size_classes(sizes: Mapping[str, int], strides: set[str]) -> tuple[dict[str, int], dict[str, int]]:
    """The sizes to compile in, and a typical value of each other one: all that compiled code knows of a call."""
    fixed = {name: value for name, value in sizes.items() if value <= FIXED_UP_TO or name in strides}
    others = {name: value for name, value in sizes.items() if name not in fixed}
    return fixed, {name: TYPICAL_MEDIUM if value <= MEDIUM_UP_TO else TYPICAL_LARGE for name, value in others.items()}


def magnitude(size: int) -> int:
    """The nearest power of 4, which is all that decides what a derivative keeps between its halves."""
    return 1 << 2 * (size.bit_length() // 2)


def _remember(memo: dict[Hashable, T], key: Hashable, compute: Callable[[], T]) -> T:
    if (value := memo.get(key)) is None:
        if len(memo) >= _MAX_REMEMBERED:
            memo.clear()
        value = memo[key] = compute()
    return value


@functools.cache
def _warn_of_no_compiler() -> None:
    warnings.warn(
        f"tensorad is running on NumPy, which is much slower, because {toolchain.NO_COMPILER}. "
        "TENSORAD_BACKEND=numpy silences this.",
        RuntimeWarning,
        stacklevel=2,
    )
