"""The callable that users hold: calling it, describing it, and printing it."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tensorad import pipeline
from tensorad.api.staged import Call, Staged, Staging
from tensorad.api.tree import LEAF, flatten, group
from tensorad.errors import ArgumentError
from tensorad.execution.executable import Executable
from tensorad.execution.recipe import Recipe
from tensorad.frontend.source import read_source
from tensorad.frontend.symbolic import Composite, Symbolic

Arguments = tuple[Any, ...]
Keywords = Mapping[str, Any]

_T = TypeVar("_T")

_REMEMBERED = 64
_LARGEST_SPELT_OUT = 1024  # elements of a closed-over array
_LONGEST_DESCRIBED = 1000


class Kernel(Composite):
    """A compiled function of arrays. Arguments go by position or by name, and sizes by keyword."""

    __name__: str
    inputs: tuple[str, ...]  # the names of the parameters
    is_traced = False  # whether its program depends on the arguments

    # Set once the kernel is known to be just this executable, on the caller's own arguments.
    _direct: Executable | None = None
    _build: Callable[[Sequence[Any]], Any]

    def __init__(self, name: str, inputs: Sequence[str]) -> None:
        self.__name__, self.inputs = name, tuple(inputs)
        self._recent: dict[Hashable, Staging] = {}
        self._latest: Staging | None = None
        self.linearizations: dict[Hashable, Any] = {}  # how `vjp` and `linearize` served recent arguments

    def staging(self, args: Arguments, keywords: Keywords) -> Staging:
        """The program for arguments like these, in which an `Example` may stand for an array."""
        raise NotImplementedError

    def bind(self, args: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
        """Moves the arguments that were given by name to their positions."""
        missing = self.inputs[len(args) :]
        if len(args) == len(self.inputs):
            return args, keywords
        if not missing or any(name not in keywords for name in missing):
            absent = ", ".join(name for name in missing if name not in keywords)
            problem = f"is missing {absent}" if absent else f"takes {len(self.inputs)} arguments, not {len(args)}"
            raise ArgumentError(f"{self.__name__}({', '.join(self.inputs)}) {problem}")
        return (*args, *(keywords[name] for name in missing)), {k: v for k, v in keywords.items() if k not in missing}

    def stage(self, /, *args: Any, **keywords: Any) -> Call:
        """What a call with these arguments would run: its program, flat values, sizes and structure."""
        args, sizes = self.bind(args, keywords)
        self._latest = staging = self.staging(args, sizes)
        return staging.call(args)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._direct is not None:
            outputs = self._direct.repeat(*args, **keywords)
            if outputs is not None:
                return self._build(outputs)
        elif self.is_traced:
            return self._call_traced(args, keywords)
        call = self.stage(*args, **keywords)
        supplies_nothing = not (call.staged.hidden or call.dtype) and call.sizes.keys() <= keywords.keys()
        if supplies_nothing and call.staged.arguments.is_flat:
            self._build, self._direct = call.staged.results.build, call.staged.executable
        return call.result()

    def _call_traced(self, args: Arguments, keywords: Keywords) -> Any:
        if keywords:
            args, keywords = self.bind(args, keywords)
        leaves: list[Any] = []
        key = describe(args, leaves)
        if keywords and key is not None:
            key = (key, *keywords.items()) if all(type(size) is int for size in keywords.values()) else None
        staging = self._recent.get(key)
        if staging is not None and staging.is_current():
            staged = staging.staged
            outputs = staged.executable.repeat(*staging.hidden, *leaves, **staging.sizes)
            if outputs is not None:
                return staged.results.build(outputs)
            return staging.call(args).result()
        args, keywords = self.bind(args, keywords)
        self._latest = staging = self.staging(args, keywords)
        call = staging.call(args)
        if key is not None and is_in_order(args, staging):
            remember(self._recent, key, staging)
        return call.result()

    def _described(self, examples: Arguments = (), keywords: Keywords | None = None) -> Staging | None:
        """The staging to describe: for these examples, or the only one, or that of the latest call."""
        if examples or (keywords and self.is_traced):
            return self.staging(*self.bind(examples, keywords or {}))
        return self._latest if self.is_traced else self.staging((), {})

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the results. A traced kernel has none until it has been called."""
        staging = self._described()
        return () if staging is None else staging.staged.program.outputs

    def shapes(self, /, *args: Any, **keywords: Any) -> Any:
        """The shapes of the results for these arguments, in the results' structure. Nothing is run."""
        call = self.stage(*args, **keywords)
        return call.staged.results.build(call.staged.executable.shapes(*call.values, **call.sizes))

    def source(self, target: str = "tdsl", /, *examples: Any, **keywords: Any) -> str:
        """The kernel as "tdsl", "numpy", "c", "latex" or "dot". A traced kernel needs example arguments.

        Arrays that a traced function closes over become its last inputs, but "tdsl" spells out the small ones.
        """
        staging = self._described(examples, keywords)
        if staging is None:
            raise ArgumentError(f"{self.__name__} is traced: give example arguments, as in source({target!r}, x)")
        dtype = "float64"
        if examples:
            call = staging.call(self.bind(examples, keywords)[0])
            dtype = call.staged.executable.bind(call.values, call.sizes).dtype
        return pipeline.source(staging.standalone(_LARGEST_SPELT_OUT if target == "tdsl" else 0), target, dtype)

    def _repr_latex_(self) -> str | None:
        return None if self._described() is None else f"$$\n{self.source('latex').strip()}\n$$"

    def __repr__(self) -> str:
        return f"<tensorad kernel {self.__name__}({', '.join(self.inputs)})>"


def remember(memo: dict[Hashable, _T], key: Hashable, value: _T) -> _T:
    """Stores a value, and forgets the oldest if there are many."""
    memo.pop(key, None)
    memo[key] = value
    for old in list(memo)[:-_REMEMBERED]:
        memo.pop(old, None)
    return value


def is_in_order(args: Arguments, staging: Staging) -> bool:
    """Whether the arrays that `describe` collects are those that the program takes, in its order."""
    return flatten(args)[1].compose(LEAF) == staging.staged.arguments


def describe(values: Any, leaves: list[Any]) -> Hashable | None:
    """All that a trace can depend on in these arguments, or None if only staging can tell. Collects their arrays."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is np.ndarray or isinstance(value, np.generic):
            key += value.shape, value.dtype
        elif kind is float or kind is complex:
            key.append(kind)
        elif kind is int or kind is bool:
            key += kind, value
        elif value is None or kind is str:
            key.append((value,))
            continue
        elif isinstance(value, tuple | list | dict) and len(value) <= _LONGEST_DESCRIBED:
            inner = describe(value.values() if isinstance(value, dict) else value, leaves)
            if inner is None:
                return None
            key.append((kind, inner, *value) if isinstance(value, dict) else (kind, inner))
            continue
        else:
            return None
        leaves.append(value)
    return tuple(key)


class FixedKernel(Kernel):
    """A kernel with one program for all arguments."""

    def __init__(self, name: str, inputs: Sequence[str], staging: Staging) -> None:
        super().__init__(name, inputs)
        self._staging = staging

    def staging(self, args: Arguments, keywords: Keywords) -> Staging:
        return replace(self._staging, sizes={**keywords, **self._staging.sizes}) if keywords else self._staging

    def parts(self) -> tuple[Any, ...]:
        """What it keeps is its own, unless that belongs to a trace."""
        return tuple(
            each for each in (*self._staging.hidden, *self._staging.sizes.values()) if isinstance(each, Symbolic)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedKernel, (self.__name__, self.inputs, self._staging)


class TextKernel(FixedKernel):
    """A kernel written in the language."""

    def __init__(self, text: str, file: str, backend: str | None) -> None:
        self._origin = text, file, backend
        recipe = Recipe.from_text(text, file)
        program = recipe.program
        results = LEAF if len(program.outputs) == 1 else group(*[LEAF] * len(program.outputs))
        staged = Staged(recipe, backend, group(*[LEAF] * len(program.inputs)), results)
        super().__init__(program.name, program.inputs, Staging(staged))

    def __reduce__(self) -> tuple[Any, ...]:
        return TextKernel, self._origin


def compile(text: str, backend: str | None = None) -> Kernel:
    """The kernel that this text defines. `backend` is "c" or "numpy"."""
    if not isinstance(text, str):
        raise ArgumentError(f"compile takes text, not {type(text).__name__}; see ta.load and ta.kernel")
    return TextKernel(text, "<string>", backend)


def load(path: str | os.PathLike[str], backend: str | None = None) -> Kernel:
    """The kernel in a `.tdsl` file."""
    return TextKernel(read_source(path), os.fspath(path), backend)
