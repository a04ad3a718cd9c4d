"""The transforms that turn one kernel into another. Each is also a decorator, with or without options."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from tensorad.api.kernel import Arguments, Kernel, Keywords
from tensorad.api.layouts import Batch, Gradient, HessianProduct, Matrix, Transform
from tensorad.api.staged import Staging
from tensorad.errors import ArgumentError

Function = Callable[..., Any]
Argnums = int | str | Sequence[int | str]


def as_kernel(function: Function) -> Kernel:
    """A kernel as it is, and a plain function as a traced kernel."""
    if isinstance(function, Kernel):
        return function
    if not callable(function):
        advice = "; pass text through ta.compile first" if isinstance(function, str) else ""
        raise ArgumentError(f"expected a kernel or a function, not {type(function).__name__}{advice}")
    from tensorad.api.traced import shared_kernel

    return shared_kernel(function)


class DerivedKernel(Kernel):
    """A transform of another kernel."""

    def __init__(self, base: Kernel, transform: Transform) -> None:
        super().__init__(f"{transform.name}({base.__name__})", transform.inputs(base.inputs))
        self.base, self.transform, self.is_traced = base, transform, base.is_traced
        self.__doc__ = vars(base).get("__doc__")

    def bind(self, args: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
        return self.transform.bind(self.base, args, keywords) if self.is_traced else super().bind(args, keywords)

    def staging(self, args: Arguments, keywords: Keywords) -> Staging:
        return self.transform.staging(self.base, args, keywords)

    def parts(self) -> tuple[Any, ...]:
        return (self.base,)

    def with_parts(self, parts: Sequence[Any]) -> Kernel:
        return DerivedKernel(parts[0], self.transform)

    def __reduce__(self) -> tuple[Any, ...]:
        return DerivedKernel, (self.base, self.transform)


def _apply(function: Function | None, transform: Callable[[Kernel], Transform]) -> Any:
    if function is None:
        return functools.partial(_apply, transform=transform)
    base = as_kernel(function)
    return DerivedKernel(base, transform(base))


def positions(kernel: Kernel, argnums: Argnums) -> int | tuple[int, ...]:
    """`argnums` with positions in place of names."""

    def position(argnum: Any) -> int:
        if isinstance(argnum, str) and (name := unicodedata.normalize("NFKC", argnum)) in kernel.inputs:
            return kernel.inputs.index(name)  # spelt as Python and the parser read names
        if hasattr(argnum, "__index__"):
            return int(argnum)
        raise ArgumentError(f"argnums has {argnum!r}, but the inputs of {kernel.__name__} are {list(kernel.inputs)}")

    return tuple(map(position, argnums)) if isinstance(argnums, tuple | list | range) else position(argnums)


def grad(f: Function | None = None, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The gradient of a scalar function; with `has_aux`, `(gradient, aux)`."""
    return _apply(f, lambda k: Gradient("grad", positions(k, argnums), has_aux, holomorphic))


def value_and_grad(
    f: Function | None = None, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Any:
    """`(value, gradient)` from one pass; with `has_aux`, `((value, aux), gradient)`."""
    return _apply(f, lambda k: Gradient("value_and_grad", positions(k, argnums), has_aux, holomorphic))


def jacfwd(f: Function | None = None, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The dense Jacobian by forward mode, output axes first."""
    return _apply(f, lambda k: Matrix("jacfwd", positions(k, argnums), has_aux, holomorphic))


def jacrev(f: Function | None = None, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The dense Jacobian by reverse mode, output axes first."""
    return _apply(f, lambda k: Matrix("jacrev", positions(k, argnums), has_aux, holomorphic))


def jacobian(f: Function | None = None, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The dense Jacobian by whichever mode is cheaper, output axes first."""
    return _apply(f, lambda k: Matrix("jacobian", positions(k, argnums), has_aux, holomorphic))


def hessian(f: Function | None = None, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The dense Hessian, output axes first."""
    return _apply(f, lambda k: Matrix("hessian", positions(k, argnums), has_aux, holomorphic))


def hvp(f: Function | None = None, argnums: Argnums = 0) -> Any:
    """`h(*args, v)`, the Hessian times `v`, which has the structure of the gradient."""
    return _apply(f, lambda k: HessianProduct("hvp", positions(k, argnums)))


def vmap(f: Function | None = None, in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None) -> Any:
    """`f` mapped over an axis. The axes are ints or None, in the structure of the arguments or a prefix of it."""
    return _apply(f, lambda k: Batch("vmap", in_axes, out_axes, axis_size))
