"""How each transform maps structured arguments and results onto a pass of `autodiff`. The layouts are JAX's."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorad.api.kernel import Arguments, Kernel, Keywords
from tensorad.api.staged import Staged, Staging
from tensorad.api.tree import LEAF, Tree, flatten, group, is_number_list
from tensorad.errors import ArgumentError, ShapeError
from tensorad.frontend.symbolic import Example, example_of
from tensorad.ir.program import fresh_name


@dataclass(frozen=True)
class Transform:
    name: str

    def inputs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The names of the new kernel's parameters."""
        return names

    def bind(self, base: Kernel, args: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
        return base.bind(args, keywords)

    def examples(self, args: Arguments) -> Arguments:
        """What to trace the base function with."""
        raise NotImplementedError

    def derive(self, staged: Staged) -> Staged:
        raise NotImplementedError

    def staging(self, base: Kernel, args: Arguments, keywords: Keywords) -> Staging:
        inner = base.staging(self.examples(args) if base.is_traced else args, keywords)
        staged = inner.staged.memo(self, self.derive)
        return Staging(staged, inner.hidden, inner.sizes, inner.is_current, inner.pins, inner.dtype)


def as_floating(argument: Any) -> Any:
    """An argument to differentiate by. If it is all integers, as in `grad(f)(2)`, they are meant as reals."""
    if type(argument) is float or (type(argument) is np.ndarray and argument.dtype.kind == "f"):
        return argument
    leaves, tree = flatten(argument)
    if any(example_of(leaf).dtype.kind not in "iu" for leaf in leaves):
        return argument
    return tree.build(
        [float(leaf) if isinstance(leaf, int) else Example(example_of(leaf).shape, np.dtype(float)) for leaf in leaves]
    )


@dataclass(frozen=True)
class Derivative(Transform):
    argnums: int | tuple[int, ...]

    def chosen(self, count: int) -> list[int]:
        wanted = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        if any(not -count <= position < count for position in wanted):
            raise ArgumentError(f"argnums is {self.argnums}, but there are {count} arguments")
        chosen = [position % count for position in wanted]
        if not chosen or len(set(chosen)) < len(chosen):
            raise ArgumentError(f"argnums must name at least one argument, and each only once: {self.argnums}")
        return chosen

    def bind(self, base: Kernel, args: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
        """An int that is passed by name is no size if it is to be differentiated by."""
        wanted = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        names = [name for position, name in enumerate(base.inputs) if position in wanted]
        reals = {name: float(keywords[name]) for name in names if type(keywords.get(name)) is int}
        return base.bind(args, {**keywords, **reals})

    def examples(self, args: Arguments) -> Arguments:
        chosen = self.chosen(len(args))
        return tuple(as_floating(arg) if position in chosen else arg for position, arg in enumerate(args))

    def variables(self, staged: Staged) -> tuple[tuple[str, ...], Tree]:
        """The inputs to differentiate by, and the structure of a gradient."""
        names: list[str] = []
        trees = []
        for position in self.chosen(len(staged.arguments.children)):
            inputs = staged.inputs_of(position)
            floating, tree = staged.floating(inputs, staged.arguments.children[position])
            if not floating:
                label = f"argument {position}" + (f" ({', '.join(inputs)})" if inputs else "")
                raise ArgumentError(f"{self.name} cannot differentiate by {label}, which is not real or complex")
            names += floating
            trees.append(tree)
        return tuple(names), group(*trees) if isinstance(self.argnums, tuple) else trees[0]

    def require_scalar(self, staged: Staged, value: Tree) -> None:
        if value != LEAF:
            found = f"{value.size} in a container" if value.children else repr(value.build(()))
            raise ArgumentError(
                f"{self.name} needs one scalar result, but {staged.program.name} gives {found}; "
                "pass has_aux=True to return the others, or use vjp or jacobian"
            )


def split_aux(results: Tree, has_aux: bool) -> tuple[Tree, Tree | None]:
    """The result to differentiate, and those to pass through."""
    if not has_aux:
        return results, None
    if results.keys is not None or len(results.children) < 2:
        raise ArgumentError("with has_aux=True the function must return (value, aux)")
    value, *rest = results.children
    return value, rest[0] if len(rest) == 1 else group(*rest)


@dataclass(frozen=True)
class Gradient(Derivative):
    has_aux: bool
    holomorphic: bool

    def derive(self, staged: Staged) -> Staged:
        wrt, gradient = self.variables(staged)
        value, aux = split_aux(staged.results, self.has_aux)
        self.require_scalar(staged, value)
        options: dict[str, Any] = {"wrt": wrt, "aux": self.has_aux, "holomorphic": self.holomorphic}
        if self.name == "value_and_grad":
            results = group(value if aux is None else group(value, aux), gradient)
            return staged.derive("grad", staged.arguments, results, value=True, **options)
        if aux is None:
            return staged.derive("grad", staged.arguments, gradient, **options)
        return staged.derive("grad", staged.arguments, group(gradient, aux), rotate=aux.size, **options)


@dataclass(frozen=True)
class Matrix(Derivative):
    """A dense Jacobian or Hessian."""

    has_aux: bool
    holomorphic: bool

    def derive(self, staged: Staged) -> Staged:
        wrt, gradient = self.variables(staged)
        value, aux = split_aux(staged.results, self.has_aux)
        outputs = staged.program.outputs[: value.size]
        of, rows = staged.floating(outputs, value)
        if not of or (aux is not None and len(of) < len(outputs)):
            raise ArgumentError(f"{self.name} needs real or complex results; return the others through has_aux=True")
        blocks = rows.compose(gradient.compose(gradient) if self.name == "hessian" else gradient)
        results = blocks if aux is None else group(blocks, aux)
        options: dict[str, Any] = {"wrt": wrt, "of": of, "aux": self.has_aux, "holomorphic": self.holomorphic}
        if self.name == "hessian":
            return staged.derive("hessian", staged.arguments, results, **options)
        mode = {"jacfwd": "forward", "jacrev": "reverse", "jacobian": "auto"}[self.name]
        return staged.derive("jacobian", staged.arguments, results, mode=mode, **options)


@dataclass(frozen=True)
class HessianProduct(Derivative):
    def inputs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return (*names, fresh_name("v", names))

    def bind(self, base: Kernel, args: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
        keywords, name = dict(keywords), self.inputs(base.inputs)[-1]
        if name in keywords:
            args = (*args, keywords.pop(name))
        if not args:
            raise ArgumentError(f"hvp({base.__name__}) is missing the vector {name}")
        primals, rest = super().bind(base, args[:-1], keywords)
        return (*primals, args[-1]), rest

    def examples(self, args: Arguments) -> Arguments:
        return super().examples(args[:-1])

    def derive(self, staged: Staged) -> Staged:
        wrt, gradient = self.variables(staged)
        self.require_scalar(staged, staged.results)
        return staged.derive("hvp", group(*staged.arguments.children, gradient), gradient, wrt=wrt)


def _is_axis(value: Any) -> bool:
    return value is None or hasattr(value, "__index__")


def _axis(axis: Any, rank: int, what: str) -> int | None:
    if not _is_axis(axis):
        raise ArgumentError(f"vmap needs an int or None as the axis of {what}, not {axis!r}")
    if axis is not None and not -rank <= axis < rank:
        raise ShapeError(f"vmap cannot map axis {axis} of {what}, which has {rank} axes")
    return None if axis is None else operator.index(axis) % rank


@dataclass(frozen=True)
class Batch(Transform):
    in_axes: Any
    out_axes: Any
    axis_size: int | None

    def __hash__(self) -> int:
        return hash(repr(self))  # the axes may be in lists and dicts

    def examples(self, args: Arguments) -> Arguments:
        trees = [flatten(arg, is_number_list)[1] for arg in args]
        axes = self.in_axes if isinstance(self.in_axes, tuple | list) else [self.in_axes] * len(args)
        if len(axes) != len(args):
            raise ArgumentError(f"in_axes has {len(axes)} entries, but there are {len(args)} arguments")
        examples = []
        for position, (arg, tree, spec) in enumerate(zip(args, trees, axes, strict=True)):
            pairs = zip(tree.leaves(arg, "an argument"), tree.leaves(spec, "in_axes", _is_axis), strict=True)
            examples.append(tree.build([_one_item(leaf, axis, f"argument {position}") for leaf, axis in pairs]))
        return tuple(examples)

    def derive(self, staged: Staged) -> Staged:
        program = staged.program

        def axes(tree: Tree, spec: Any, names: tuple[str, ...], what: str) -> tuple[int | None, ...]:
            pairs = zip(tree.leaves(spec, what, _is_axis), names, strict=True)
            return tuple(_axis(axis, program.tensors[name].rank + 1, name) for axis, name in pairs)

        in_axes = axes(staged.arguments, self.in_axes, program.inputs[staged.hidden :], "in_axes")
        out_axes = axes(staged.results, self.out_axes, program.outputs, "out_axes")
        if self.axis_size is None and all(axis is None for axis in in_axes):
            raise ArgumentError("vmap needs an argument to map over, or axis_size")
        in_axes = (None,) * staged.hidden + in_axes
        return staged.derive("vmap", staged.arguments, staged.results, in_axes=in_axes, out_axes=out_axes)

    def staging(self, base: Kernel, args: Arguments, keywords: Keywords) -> Staging:
        staging = super().staging(base, args, keywords)
        if self.axis_size is None:
            return staging
        return replace(staging, sizes={**staging.sizes, staging.staged.program.sizes[-1].name: self.axis_size})


def _one_item(leaf: Any, axis: Any, what: str) -> Any:
    if not flatten(axis)[0]:  # None, or None for each number of a list
        return leaf
    shape, dtype, _ = example_of(leaf)
    axis = _axis(axis, len(shape), what)
    return Example(shape[:axis] + shape[axis + 1 :], dtype)
