"""Kernels from Python functions."""

from __future__ import annotations

import functools
import inspect
import operator
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from tensorad.api.kernel import Arguments, Kernel, Keywords, remember
from tensorad.api.staged import Staged, Staging
from tensorad.api.tree import LEAF, Static, Tree, flatten, is_number_list
from tensorad.errors import ArgumentError
from tensorad.execution.executable import check_backend
from tensorad.execution.recipe import Recipe
from tensorad.frontend.symbolic import Example, Symbolic, example_of
from tensorad.frontend.tracer.capture import traced
from tensorad.frontend.tracer.trace import History, active, identifier
from tensorad.frontend.tracer.tracing import Request, Traced, trace_function
from tensorad.frontend.tracer.value import Tracer
from tensorad.stages import stage

Function = Callable[..., Any]

_TRACES_PER_SIGNATURE = 8
_LONGEST_CONTAINER = 32  # a longer list of numbers is an array

_histories: dict[Hashable, History] = {}
_kernels: dict[Hashable, TracedKernel] = {}
_programs: dict[Hashable, Staged] = {}
_pickling: ContextVar[bool] = ContextVar("pickling", default=False)


class _Entry(NamedTuple):
    traced: Traced
    staged: Staged


class TracedKernel(Kernel):
    """A Python function, traced for each structure, rank and dtype of its arguments."""

    is_traced = True

    def __init__(self, function: Function, backend: str | None = None) -> None:
        self.function, self.backend = function, backend
        self._parameters = _parameters(function)
        names = [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        super().__init__(identifier(getattr(function, "__name__", "kernel").replace("<lambda>", "f")), names)
        self.__doc__, self.__wrapped__ = getattr(function, "__doc__", None), function
        self._stagings: dict[Hashable, Staging] = {}
        self._entries: dict[Hashable, list[_Entry]] = {}
        self._needs_arrays: dict[Hashable, bool] = {}

    def parts(self) -> tuple[Any, ...]:
        return (self.function,)

    def with_parts(self, parts: Sequence[Any]) -> Kernel:
        return TracedKernel(parts[0], self.backend)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getstate__(self) -> tuple[Any, str | None]:
        """The function goes through cloudpickle, so that lambdas and closures survive the plain `pickle` too."""
        if _pickling.get():
            return self.function, self.backend
        import cloudpickle

        token = _pickling.set(True)
        try:
            return cloudpickle.dumps(self.function), self.backend
        finally:
            _pickling.reset(token)

    def __setstate__(self, state: tuple[Any, str | None]) -> None:
        function, backend = state
        TracedKernel.__init__(self, pickle.loads(function) if isinstance(function, bytes) else function, backend)

    def _call_traced(self, args: Arguments, keywords: Keywords) -> Any:
        if active.get() is not None:
            leaves, tree = _flatten_call(keywords, args)
            if not any(map(is_number_list, leaves)):  # the call is just more of the outer function
                keywords, args = tree.build([traced(x) if isinstance(x, np.ndarray) else x for x in leaves])
                return self.function(*args, **keywords)
        return super()._call_traced(args, keywords)

    def bind(self, args: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
        """Named arguments go to their positions, but for ints after the last of them, which are sizes."""
        named = [at for at, name in enumerate(self.inputs) if name in keywords and not _is_size(keywords[name])]
        if not named:
            return args, keywords
        rest, bound = dict(keywords), list(args)
        for parameter in self._parameters[len(args) : named[-1] + 1]:
            bound.append(rest.pop(parameter.name, parameter.default))
            if bound[-1] is parameter.empty:
                raise ArgumentError(f"{self.__name__}({', '.join(self.inputs)}) is missing {parameter.name}")
        return tuple(bound), rest

    def staging(self, args: Arguments, keywords: Keywords) -> Staging:
        """A short list of numbers is a container, as in JAX, unless the function uses it as an array."""
        sizes = {name: value for name, value in keywords.items() if _is_size(value)}
        options = {name: value for name, value in keywords.items() if name not in sizes}
        leaves, tree = _flatten_call(options, args)
        lists = tuple([type(leaf) in (list, tuple) and np.size(leaf) <= _LONGEST_CONTAINER for leaf in leaves])
        if not any(lists) or (tree, lists) in self._needs_arrays:
            return self._staging(leaves, tree, (None,) * len(leaves), sizes)
        try:
            inner = tuple([flatten(leaf)[1] if is_list else None for leaf, is_list in zip(leaves, lists, strict=True)])
            return self._staging(leaves, tree, inner, sizes)
        except Exception:
            staging = self._staging(leaves, tree, (None,) * len(leaves), sizes)
            remember(self._needs_arrays, (tree, lists), True)
            return staging

    def _staging(self, outer: Sequence[Any], tree: Tree, lists: tuple[Tree | None, ...], sizes: Keywords) -> Staging:
        """`lists` has the structure of each leaf of `tree` that is to be taken as a container."""
        leaves = [each for leaf, inner in zip(outer, lists, strict=True) for each in (inner or LEAF).leaves(leaf, "")]
        examples = tuple(map(example_of, leaves))
        values = {name: _size_value(size) for name, size in sizes.items()}
        key = (tree, lists, examples, *values.items())
        staging = self._stagings.get(key)
        if staging is None or not staging.is_current():
            signature = (
                tree,
                lists,
                *[(len(each.shape), each.dtype, each.value is None) for each in examples],
                *values,
            )
            entries = [entry for entry in self._entries.get(signature, ()) if entry.traced.watch.holds()]
            entry = next((each for each in entries if each.traced.fits(examples, values)), None)
            if entry is None:
                entry = self._trace(tree, lists, examples, values)
                remember(self._entries, signature, [entry, *entries][:_TRACES_PER_SIGNATURE])
            found = entry.traced
            staging = Staging(entry.staged, found.hidden, found.hidden_sizes, found.watch.holds, found.pinned_sizes)
            remember(self._stagings, key, staging)
        if not sizes and not tree.children[0].size:
            return staging
        options = leaves[: len(leaves) - staging.staged.arguments.size]
        return replace(staging, hidden=(*staging.hidden, *options), sizes={**staging.sizes, **sizes})

    def _trace(self, tree: Tree, lists: Sequence[Tree | None], examples: Sequence[Example], sizes: Keywords) -> _Entry:
        options, arguments = tree.graft(inner or LEAF for inner in lists).children
        stems = [*self.inputs, *(f"x{at}" for at in range(len(self.inputs), len(arguments.children)))]
        labelled = zip((*options.children, *arguments.children), (*(options.keys or ()), *stems), strict=False)
        names = [name for child, stem in labelled for name in child.names(stem)]

        def body(reachable: Sequence[Any], inputs: Sequence[Tracer], sizes: Mapping[str, Any]) -> tuple[Any, Tree]:
            function, *statics = reachable
            remaining = iter(inputs)
            named, args = tree.with_statics(iter(statics)).build(
                [_entries(inner or LEAF, remaining) for inner in lists]
            )
            return flatten(function(*args, **named, **sizes), _is_result)

        identity = _identity(self.function)
        history = remember(_histories, identity, _histories.get(identity) or History())
        reachable = (self.function, *tree.statics())
        request = Request(self.__name__, body, reachable, list(zip(names, examples, strict=True)), sizes, history)
        found = stage("trace", trace_function, request)
        # Equal traces share all that has been derived and compiled from them.
        recipe, layout = _recipe(found.program), (self.backend, arguments, found.note, len(found.hidden) + options.size)
        key = (recipe.key, *layout)
        return _Entry(found, remember(_programs, key, _programs.get(key) or Staged(recipe, *layout)))


_recipe = functools.lru_cache(maxsize=64)(Recipe.of)


def _flatten_call(keywords: Keywords, args: Arguments) -> tuple[list[Any], Tree]:
    return flatten((keywords, args), lambda part: part is not args and is_number_list(part))


class _Entries(Sequence[Any]):
    """A list of numbers that can only be taken apart, so that any use of it as an array fails."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: Any) -> Any:
        return self._items[operator.index(position)]

    def __eq__(self, other: object) -> bool:
        raise TypeError("a list of numbers was used as an array")

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError("a list of numbers was used as an array")


def _entries(tree: Tree, tracers: Iterator[Tracer]) -> Any:
    return next(tracers) if tree is LEAF else _Entries([_entries(child, tracers) for child in tree.children])


def _is_result(value: Any) -> bool:
    """An object of any other type may hide traced values, so it is taken for an array, and refused if it is none."""
    return not isinstance(value, tuple | list | dict | str | None)


def _is_size(value: Any) -> bool:
    if isinstance(value, Tracer):
        return value.static is not None and value.dtype.kind == "i"
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 0


def _size_value(size: Any) -> int:
    return int(size.owner.value(size.static) if isinstance(size, Symbolic) else size)  # type: ignore[attr-defined]


def _parameters(function: Function) -> list[inspect.Parameter]:
    if isinstance(function, np.ufunc):
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in "xyzw"[: function.nin]]
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-in functions do not say
        return []


def _identity(function: Any) -> Hashable:
    """What stays the same when a lambda, a bound method or a partial application is made anew."""
    while isinstance(function, MethodType | functools.partial):
        function = function.__func__ if isinstance(function, MethodType) else function.func
    code = getattr(function, "__code__", None)
    return Static(function) if code is None else (code, code.co_filename)


def shared_kernel(function: Function) -> TracedKernel:
    """The kernel of a plain function, which transforms share, so that `ta.grad(f)(x)` in a loop traces once."""
    identity = _identity(function)
    found = _kernels.get(identity)
    if found is None or not (
        found.function is function or (type(function) is MethodType and found.function == function)
    ):
        found = remember(_kernels, identity, TracedKernel(function))
    return found


def kernel(function: Function | None = None, backend: str | None = None) -> Any:
    """A decorator that makes a kernel of a Python function. `backend` is "c" or "numpy"."""
    if backend is not None:
        check_backend(backend)
    if function is None:
        return functools.partial(kernel, backend=backend)
    if not callable(function):
        raise ArgumentError(f"ta.kernel takes a function, not {type(function).__name__}; for text, see ta.compile")
    return function if isinstance(function, Kernel) and backend is None else TracedKernel(function, backend)
