"""Nested lists, tuples and dicts, taken apart into their arrays and put together again."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tensorad.errors import ArgumentError
from tensorad.frontend.symbolic import Example, Symbolic

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


@dataclass(frozen=True, eq=False)
class Static:
    """A value that is not an array, such as None, a string or a function. It is part of the structure."""

    value: Any

    def _key(self) -> object:
        return (self.value,) if isinstance(self.value, str | bytes) else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True)
class Tree:
    """A structure. `node` is None for an array, a `Static`, or the type of a container; a dict has `keys`."""

    node: Any = None
    children: tuple[Tree, ...] = ()
    keys: tuple[Any, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Tree, (self.node, self.children, self.keys)

    @cached_property
    def size(self) -> int:
        """How many arrays it holds."""
        return 1 if self.node is None else sum(child.size for child in self.children)

    @cached_property
    def is_flat(self) -> bool:
        return self.node is tuple and all(child.node is None for child in self.children)

    @cached_property
    def build(self) -> Callable[[Sequence[Any]], Any]:
        """The function that puts a sequence of arrays into this structure. It is on the path of every call."""
        constants: list[Any] = []
        positions = itertools.count()

        def constant(value: Any) -> str:
            constants.append(value)
            return f"constants[{len(constants) - 1}]"

        def spell(tree: Tree) -> str:
            if tree.node is None:
                return f"leaves[{next(positions)}]"
            if isinstance(tree.node, Static):
                return constant(tree.node.value)
            items = "(" + "".join(f"{spell(child)}," for child in tree.children) + ")"
            if tree.keys is not None:
                return f"dict(zip({constant(tree.keys)}, {items}))"
            return items if tree.node is tuple else f"{constant(getattr(tree.node, '_make', tree.node))}({items})"

        builder: Callable[[Sequence[Any]], Any] = eval(f"lambda leaves: {spell(self)}", {"constants": constants})
        return builder

    def leaves(self, value: Any, what: str, spread: Callable[[Any], bool] | None = None) -> list[Any]:
        """What `value` has in place of each array. A part that `spread` accepts stands for all arrays below it."""
        if self.node is None:
            return [value]
        if isinstance(self.node, Static):
            return []
        if spread is not None and spread(value):
            return [value] * self.size
        if self.keys is not None:
            if not isinstance(value, dict) or value.keys() != set(self.keys):
                raise ArgumentError(f"{what} must be a dict with the keys {list(self.keys)}, not {_outline(value)}")
            value = [value[key] for key in self.keys]
        elif not isinstance(value, tuple | list) or len(value) != len(self.children):
            raise ArgumentError(f"{what} must be a sequence of {len(self.children)}, not {_outline(value)}")
        if self.is_flat:
            return list(value)
        pairs = zip(self.children, value, strict=True)
        return [leaf for child, part in pairs for leaf in child.leaves(part, what, spread)]

    def graft(self, trees: Iterable[Tree]) -> Tree:
        """With these trees in place of its arrays, and None in place of everything static."""
        remaining = iter(trees)

        def visit(tree: Tree) -> Tree:
            if tree.node is None:
                return next(remaining)
            if isinstance(tree.node, Static):
                return NONE
            return Tree(tree.node, tuple(map(visit, tree.children)), tree.keys)

        return visit(self)

    def keeping(self, kept: Iterable[bool]) -> Tree:
        return self.graft(LEAF if keep else NONE for keep in kept)

    def compose(self, inner: Tree) -> Tree:
        return self.graft(itertools.repeat(inner))

    def statics(self) -> Iterator[Any]:
        if isinstance(self.node, Static):
            yield self.node.value
        for child in self.children:
            yield from child.statics()

    def with_statics(self, values: Iterator[Any]) -> Tree:
        node = Static(next(values)) if isinstance(self.node, Static) else self.node
        return Tree(node, tuple([child.with_statics(values) for child in self.children]), self.keys)

    def names(self, stem: str) -> Iterator[str]:
        """A name for each array, from the path to it."""
        if self.node is None:
            yield stem
        labels: Iterable[Any] = self.keys or getattr(self.node, "_fields", ()) or range(len(self.children))
        for label, child in zip(labels, self.children, strict=True):
            yield from child.names(f"{stem}_{label}")


LEAF = Tree()
NONE = Tree(Static(None))


def group(*children: Tree) -> Tree:
    return Tree(tuple, children)


def is_array(value: Any) -> bool:
    if isinstance(value, (np.ndarray, Symbolic, Example, numbers.Number, range, memoryview)):
        return True
    return not isinstance(value, str | bytes) and any(
        hasattr(type(value), protocol) for protocol in ("__array__", "__array_interface__", "buffer_info")
    )


def is_number_list(value: Any) -> bool:
    """Whether this is a list or tuple that could as well be meant as one array."""
    if type(value) not in (list, tuple) or not value:
        return False
    if all(isinstance(item, _NUMBERS) for item in value):
        return True
    return all(map(is_number_list, value)) and len({np.shape(item) for item in value}) == 1


def flatten(value: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Tree]:
    leaves: list[Any] = []

    def visit(part: Any) -> Tree:
        if is_array(part) or (is_leaf is not None and is_leaf(part)):
            leaves.append(part)
            return LEAF
        if isinstance(part, dict):
            return Tree(dict, tuple(map(visit, part.values())), tuple(part))
        if isinstance(part, tuple | list):
            return Tree(type(part), tuple(map(visit, part)))
        return Tree(Static(part))

    return leaves, visit(value)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    leaves, tree = flatten(value)
    return tree.build([change(leaf) for leaf in leaves])


def _outline(value: Any) -> str:
    if isinstance(value, dict):
        return f"one with {list(value)}"
    return f"one of {len(value)}" if isinstance(value, tuple | list) else f"a value of type {type(value).__name__}"
