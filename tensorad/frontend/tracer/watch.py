"""Cheap checks that nothing which a function can read has changed since it was traced.

A `Watch` follows the function's globals, closure, defaults and attributes, and those of the functions that it can
reach. It is `complete` only if it understood all of them; with a random generator, a file or a C extension in reach,
it is not, and the function is traced at every call.
"""

from __future__ import annotations

import abc
import builtins
import dis
import enum
import functools
import numbers
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Generic

import numpy as np

from tensorad.frontend.symbolic import Composite, Symbolic

MISSING: Any = object()

_IMMUTABLE = frozenset({bool, int, float, complex, str, bytes, range, type(None), type(...), type(NotImplemented)})
_LIBRARIES = frozenset(
    {"numpy", "scipy", "tensorad", "math", "cmath", "operator", "_operator", "functools", "_functools", "itertools"}
    | {"builtins", "collections", "typing", "dataclasses", "types", "abc", "fractions", "numbers", "enum"}
)
# Names through which those libraries reach state, or attributes that the code does not name.
_STATEFUL = re.compile(
    r"random|stats|io|load\w*|fromfile|genfromtxt|memmap|open|input|eval|exec|globals|locals|vars|dir|[gs]etattr|hasattr"
    r"|attrgetter|methodcaller|asdict|astuple|replace|__(dict|import|globals|closure|getattribute)__"
)
_IRRELEVANT_METHODS = frozenset({"__repr__", "__setattr__", "__delattr__", "__replace__"})
_DEFINITIONS = (ModuleType, type, FunctionType, BuiltinFunctionType, type(np.sum))
_PYTHON_CLASS = 1 << 9  # the flag of a class that is not built in

_MOST_CHECKS = 5000
_MOST_BYTES = 4 << 20  # past these, comparing costs more than tracing


class StandIn:
    """The base of what `proxies` puts in the place of a user's values. It lives for one trace."""


@dataclass(frozen=True)
class Usage:
    """The names in a code object and in those nested in it."""

    globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]
    tallies: frozenset[str]  # variables that are only appended to or counted up, and so cannot affect a result
    writes_globals: bool


_TALLY = re.compile(
    r"LOAD_(GLOBAL|DEREF) (?P<name>\w+);"
    r"(LOAD_(METHOD|ATTR) append;"
    r"|LOAD_\w+ 1;BINARY_OP \+=;STORE_\w+ (?P=name);"
    r"|LOAD_\w+ [^;]*;COPY ;COPY ;(BINARY_SUBSCR |BINARY_OP \[\]);LOAD_\w+ 1;BINARY_OP \+=;SWAP ;SWAP ;STORE_SUBSCR ;)"
)


@functools.lru_cache(maxsize=1024)
def usage(code: CodeType) -> Usage:
    instructions: list[dis.Instruction] = []
    pending = [code]
    while pending:
        instructions += dis.get_instructions(each := pending.pop())
        pending += (constant for constant in each.co_consts if isinstance(constant, CodeType))

    def names(*operations: str) -> list[str]:
        return [each.argval for each in instructions if each.opname in operations]

    listing = "".join(
        f"{each.opname} {each.argval if each.opname.startswith('LOAD') else each.argrepr};" for each in instructions
    )
    tallied, loaded = [match["name"] for match in _TALLY.finditer(listing)], names("LOAD_GLOBAL", "LOAD_DEREF")
    return Usage(
        frozenset(names("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(
            names("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
            + ["getattr"] * len(names("MATCH_CLASS"))
        ),
        frozenset(names("IMPORT_NAME")),
        frozenset(name for name in tallied if tallied.count(name) == loaded.count(name)),
        bool(names("STORE_GLOBAL", "DELETE_GLOBAL")),
    )


def library_of(value: Any) -> str | None:
    """The full name of the module that defines a module, function or class, if its library can be trusted."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")  # `__module__` may have been copied from a wrapped function
    else:
        module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return module if isinstance(module, str) and module.partition(".")[0] in _LIBRARIES else None


def is_atom(value: Any) -> bool:
    if isinstance(value, np.ufunc):
        return not value.__name__.endswith("(vectorized)")  # np.frompyfunc hides a function of the user's
    return type(value) in _IMMUTABLE or isinstance(value, (np.number, np.bool_, np.dtype))


def is_plain_object(value: Any) -> bool:
    """Whether all of an object's state is in its attributes."""
    classes = (each for each in type(value).__mro__ if each not in (object, abc.ABC, Generic))
    return type(value) is SimpleNamespace or (all(map(_is_plain_class, classes)) and hasattr(value, "__dict__"))


def _is_plain_class(kind: type) -> bool:
    hides_state = {"__getattr__", "__getattribute__", "__new__"} & vars(kind).keys() or vars(kind).get("__slots__")
    return bool(kind.__flags__ & _PYTHON_CLASS) and library_of(kind) is None and not hides_state


class Watch:
    def __init__(self, *roots: Any) -> None:
        self.complete, self.writes_globals = True, False
        self.arrays: dict[int, tuple[Any, str]] = {}  # with the names that they go by
        self.attributes = {"keys"}  # which `**` calls
        self._probes: list[Callable[[], object]] = []
        self._expected: list[object] = []
        self._namespaces: list[Mapping[str, Any]] = []
        self._pending: list[tuple[Any, str]] = [(root, "c") for root in roots]
        self._bytes = 0
        seen: dict[int, Any] = {}
        while self._pending and len(self._probes) < _MOST_CHECKS:
            value, name = self._pending.pop()
            if not is_atom(value) and id(value) not in seen:
                seen[id(value)] = value
                self.complete &= self._visit(value, name)
        self.complete &= not self._pending

    def holds(self) -> bool:
        return self.complete and self.unchanged()

    def unchanged(self) -> bool:
        return all(map(operator.is_, map(operator.call, self._probes), self._expected))

    def expect(self, probe: Callable[..., object], *arguments: Any) -> Any:
        """Notes that the probe must go on giving the very object that it gives now."""
        self._probes.append(functools.partial(probe, *arguments))
        self._expected.append(now := self._probes[-1]())
        return now

    def expect_contents(self, array: Any) -> None:
        self._bytes += array.nbytes
        if not self.complete or self._bytes > _MOST_BYTES or array.dtype.hasobject:
            self.complete = False
        else:
            self.expect(_has_bytes, array, array.tobytes())

    def _follow(self, namespace: Mapping[str, Any], names: Iterable[str]) -> None:
        self._pending += [(self.expect(namespace.get, name, MISSING), name) for name in names]

    def _add_namespace(self, namespace: Mapping[str, Any]) -> None:
        """Attributes matter if any code in reach names them."""
        self._namespaces.append(namespace)
        self.expect(_has_length, namespace, len(namespace))
        self._follow(namespace, namespace.keys() & self.attributes)

    def _visit(self, value: Any, name: str) -> bool:
        """Notes the checks for a value, and says whether they are enough."""
        kind = type(value)
        if value is MISSING or issubclass(kind, StandIn):
            return value is MISSING
        if isinstance(value, np.ndarray):
            self.arrays[id(value)] = value, name
            self.expect(_has_layout, value, value.shape, value.dtype)
            return kind in (np.ndarray, np.memmap)
        if isinstance(value, Composite):
            self._pending += [(part, name) for part in value.parts()]
            return True
        if isinstance(value, tuple | list | dict | set | frozenset):
            return self._visit_container(value, name)
        if kind is FunctionType and library_of(value) is None:
            return self._visit_function(value)
        if isinstance(value, ModuleType | type) and library_of(value) is None:
            return self._visit_namespace(value)
        if (parts := _parts(value)) is not None:
            self._pending += [(part, name) for part in parts]
            return True
        if isinstance(value, _DEFINITIONS) and (module := library_of(value)) is not None:
            return not any(map(_STATEFUL.fullmatch, (*module.split("."), getattr(value, "__name__", ""))))
        if isinstance(value, numbers.Number) and library_of(kind):
            return True
        if isinstance(value, Symbolic) or not is_plain_object(value):
            return False
        self._add_namespace(self.expect(vars, value))
        self._pending.append((self.expect(type, value), name))
        return True

    def _visit_container(self, container: Any, name: str) -> bool:
        if len(container) > _MOST_CHECKS:
            return False
        items = items_of(container)
        if not isinstance(container, tuple | frozenset):
            self.expect(_has_items, container, items)
        labelled = (
            container.items()
            if isinstance(container, dict)
            else zip(getattr(container, "_fields", ()), container, strict=False)
        )
        self._pending += [(item, name) for item in (*items, type(container))]
        self._pending += [(item, label) for label, item in labelled if isinstance(label, str)]
        if hasattr(container, "__dict__"):
            self._add_namespace(vars(container))
        return getattr(container, "default_factory", None) is None

    def _visit_function(self, function: FunctionType) -> bool:
        code = self.expect(getattr, function, "__code__")
        used = usage(code)
        self.writes_globals |= used.writes_globals
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name not in used.tallies:
                self._pending.append((self.expect(contents, cell), name))
        self._follow(function.__globals__, sorted(used.globals - used.tallies))
        self._pending += [(vars(builtins).get(name), name) for name in used.globals - function.__globals__.keys()]
        for field in ("__defaults__", "__kwdefaults__"):
            self._pending.append((self.expect(getattr, function, field), "default"))
        new = used.attributes - self.attributes
        self.attributes |= new
        for namespace in self._namespaces:
            self._follow(namespace, namespace.keys() & new)
        if vars(function):
            self._add_namespace(vars(function))
        imported = [part for module in used.imports for part in module.split(".")]
        trusted = all(module.partition(".")[0] in _LIBRARIES for module in used.imports)
        return trusted and not any(map(_STATEFUL.fullmatch, (*used.attributes, *imported)))

    def _visit_namespace(self, value: ModuleType | type) -> bool:
        """A module or a class of the user's."""
        namespace = vars(value)
        self._add_namespace(namespace)
        if isinstance(value, ModuleType):
            return "__getattr__" not in namespace
        special = [name for name in namespace if name.startswith("__") and name not in _IRRELEVANT_METHODS]
        self._follow(namespace, [name for name in special if isinstance(namespace[name], FunctionType | property)])
        self._pending += [(base, "c") for base in value.__bases__]
        return bool(value.__flags__ & _PYTHON_CLASS)


def _parts(value: Any) -> tuple[Any, ...] | None:
    """What an immutable wrapper holds."""
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, enum.Enum):
        return (value.value,)
    if type(value).__name__ in ("_tuplegetter", "getset_descriptor"):
        return ()
    if isinstance(value, FunctionType) and value.__closure__:  # a library's wrapper may hold a function of the user's
        held = [each for each in map(contents, value.__closure__) if callable(each) and library_of(each) is None]
        return tuple(held) or None
    return None


def snapshot(array: Any) -> Any:
    """A user's array as it is now, in case it is written to. A large one would take too long to copy."""
    return array if array.nbytes > _MOST_BYTES else np.array(array)


def contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def items_of(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _has_items(container: Any, items: tuple[Any, ...]) -> bool:
    now = items_of(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _has_length(namespace: Mapping[str, Any], length: int) -> bool:
    return len(namespace) == length


def _has_layout(array: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    return bool(array.shape == shape and array.dtype == dtype)


def _has_bytes(array: Any, expected: bytes) -> bool:
    return bool(array.tobytes() == expected)
