"""Stand-ins for the arrays that a function closes over, and a copy of the function that uses them.

NumPy does not tell a traced index that it subscripts an array, nor the tracer that it has read one. A proxy does
both. An array that only ever meets traced values is a plain input of the program, and may change at no cost.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensorad.frontend.symbolic import Composite, Symbolic
from tensorad.frontend.tracer.value import IMPLEMENTATIONS, dispatch
from tensorad.frontend.tracer.watch import (
    MISSING,
    StandIn,
    contents,
    is_atom,
    is_plain_object,
    items_of,
    library_of,
    usage,
)

_DESCRIPTIVE = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes"})
_SCIPY_FUNCTIONS = frozenset({"logsumexp", "softmax", "log_softmax"})


def holds_tracer(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop
    return isinstance(value, Symbolic) or (isinstance(value, list | tuple) and any(map(holds_tracer, value)))


def _unwrapped(value: Any) -> Any:
    if type(value) is ArrayProxy:
        return value.read()
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


class ArrayProxy(NDArrayOperatorsMixin, StandIn):
    """Behaves as the array does, and calls `on_read` before anything but a trace sees its contents."""

    def __init__(
        self, array: Any, name: str, on_read: Callable[[], None], transposed: ArrayProxy | None = None
    ) -> None:
        self.array, self.name, self.on_read, self.transposed = array, name, on_read, transposed
        self.held = array  # what it was until it was first read

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for the user's `isinstance`
        return type(self.array)

    def read(self) -> Any:
        self.on_read()
        return self.array

    @property
    def T(self) -> ArrayProxy:
        return (
            self.transposed if self.transposed is not None else ArrayProxy(self.array.T, self.name, self.on_read, self)
        )

    def __getattr__(self, name: str) -> Any:
        if name == "dot":
            return functools.partial(np.dot, self)
        return getattr(self.array if name in _DESCRIPTIVE else self.read(), name)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, key: Any) -> Any:
        return IMPLEMENTATIONS[operator.getitem](self, key) if holds_tracer(key) else self.read()[_unwrapped(key)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.read(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return self._call(getattr(ufunc, method), operands, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        return function(self.array) if function in (np.ndim, np.shape) else self._call(function, args, options)

    def _call(self, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        if holds_tracer((args, *options.values())):
            return NotImplemented
        return function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in options.items()})


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.read(), name)(*args)


for _name in (
    "setitem",
    "iter",
    "contains",
    "reduce_ex",
    "bool",
    "int",
    "float",
    "complex",
    "index",
    "repr",
    "str",
    "format",
):
    setattr(ArrayProxy, f"__{_name}__", _forwarded(f"__{_name}__"))


class _ModuleProxy(StandIn):
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _from_library(getattr(self._module, name))


class _Redirected(StandIn):
    """A library function that would turn traced values into arrays, before they could answer for themselves."""

    def __init__(self, function: Callable[..., Any], key: Any) -> None:
        self._function, self._key = function, key

    def __call__(self, first: Any, *args: Any, **options: Any) -> Any:
        if self._key is np.asarray and type(first) is ArrayProxy and not (args or options):
            return first if self._function is np.asarray else self._function(first)
        if holds_tracer(first):
            return dispatch(self._key, self._function.__name__, (first, *args), options)
        return self._function(first, *args, **options)


def _from_library(value: Any) -> Any:
    name = getattr(value, "__name__", None)
    if isinstance(value, ModuleType):
        return _ModuleProxy(value) if name in ("numpy", "scipy", "scipy.special") else value
    if any(value is each for each in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)):
        return _Redirected(value, np.asarray)
    if name in _SCIPY_FUNCTIONS and (library_of(value) or "").startswith("scipy"):
        return _Redirected(value, name)
    return value


class Copier:
    """Copies what leads from a function to its arrays, with proxies in their place. `attributes` are those it reads."""

    def __init__(self, attributes: Collection[str], proxy: Callable[[Any], ArrayProxy]) -> None:
        self._attributes, self._proxy = attributes, proxy
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._mutable: list[tuple[Any, Any, tuple[Any, ...]]] = []  # originals, copies, and what those began with

    def __call__(self, value: Any) -> Any:
        if is_atom(value) or value is MISSING or isinstance(value, StandIn | Symbolic | type):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value  # what a cycle through it sees
            twin = self._copy(value)
            self._copies[id(value)] = value, twin
            if twin is not value and (type(value) in (list, dict, CellType) or is_plain_object(value)):
                self._mutable.append((value, twin, _state(twin)))
        return self._copies[id(value)][1]

    def write_back(self) -> None:
        """Does to the originals what the function did to the copies."""
        originals = {id(twin): value for value, twin in self._copies.values()}
        for value, twin, before in self._mutable:
            now = _state(twin)
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                _set_state(value, [originals.get(id(item), item) for item in now])

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in (np.ndarray, np.memmap):
            return self._proxy(value) if value.dtype.kind in "biufc" else value
        if isinstance(value, Composite):
            return self._rebuilt(value, value.parts(), value.with_parts)
        if kind in (list, tuple) or (isinstance(value, tuple) and hasattr(kind, "_make")):
            return self._rebuilt(value, value, getattr(kind, "_make", kind))
        if kind is dict:
            return self._rebuilt(value, value.values(), lambda items: dict(zip(value, items, strict=True)))
        if kind is CellType:
            return self._rebuilt(value, _state(value), lambda parts: CellType(*parts))
        if kind is MethodType:
            return self._rebuilt(value, (value.__func__, value.__self__), lambda parts: MethodType(*parts))
        if kind is functools.partial:
            parts = value.func, value.args, value.keywords
            return self._rebuilt(value, parts, lambda new: functools.partial(new[0], *new[1], **new[2]))
        if library_of(value):
            return _from_library(value)
        if kind is FunctionType:
            return self._copy_function(value)
        return self._copy_object(value) if is_plain_object(value) else value

    def _rebuilt(self, value: Any, parts: Any, build: Callable[[list[Any]], Any]) -> Any:
        new = [self(part) for part in parts]
        return value if all(map(operator.is_, new, parts)) else build(new)

    def _copy_object(self, value: Any) -> Any:
        read = {name: old for name, old in vars(value).items() if name in self._attributes}

        def build(new: list[Any]) -> Any:
            twin = SimpleNamespace() if type(value) is SimpleNamespace else object.__new__(type(value))
            vars(twin).update(vars(value) | dict(zip(read, new, strict=True)))
            return twin

        return self._rebuilt(value, read.values(), build)

    def _copy_function(self, function: FunctionType) -> Any:
        names = usage(function.__code__).globals & function.__globals__.keys()

        def build(new: list[Any]) -> FunctionType:
            defaults, keyword_defaults, cells, *values = new
            namespace = function.__globals__ | dict(zip(names, values, strict=True))
            twin = FunctionType(function.__code__, namespace, function.__name__, defaults, cells)
            twin.__kwdefaults__ = keyword_defaults
            vars(twin).update(vars(function))
            return twin

        own = function.__defaults__, function.__kwdefaults__, function.__closure__
        return self._rebuilt(function, (*own, *(function.__globals__[name] for name in names)), build)


def _state(holder: Any) -> tuple[Any, ...]:
    """The items of a cell or a list, or the keys and then the values of a dict or an object."""
    if type(holder) is CellType:
        return (contents(holder),)
    return items_of(holder if type(holder) in (list, dict) else vars(holder))


def _set_state(holder: Any, items: list[Any]) -> None:
    if type(holder) is CellType:
        holder.cell_contents = items[0]
    elif type(holder) is list:
        holder[:] = items
    else:
        mapping, count = holder if type(holder) is dict else vars(holder), len(items) // 2
        mapping.clear()
        mapping.update(zip(items[:count], items[count:], strict=True))
