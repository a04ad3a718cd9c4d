"""`sparse_jacobian` and `sparse_hessian`: what users call."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorad.api.kernel import Kernel
from tensorad.api.layouts import Derivative
from tensorad.api.staged import Staged
from tensorad.api.transforms import Argnums, Function, as_kernel, positions
from tensorad.errors import ArgumentError, OptionError
from tensorad.sparse.arrays import Array
from tensorad.sparse.plan import METHODS, Planner, Site


@dataclass(frozen=True)
class _Sparse(Derivative):
    local: bool

    def planner(self, staged: Staged) -> Planner:
        wrt, _ = self.variables(staged)
        return Planner(staged.recipe, staged.backend, wrt, self.name == "sparse_hessian", self.local)


class SparseDerivative:
    """Takes the kernel's arguments, and gives its Jacobian or Hessian as a fresh `scipy.sparse.csr_array`.

    Every axis is flattened in C order. Several outputs follow each other down the rows, and several arguments along
    the columns. All the entries of the pattern are stored, even those that are zero at this point.
    """

    def __init__(self, name: str, kernel: Kernel, argnums: Argnums, local: bool, method: str) -> None:
        if method not in METHODS:
            raise OptionError(f"unknown method {method!r}: choose one of {', '.join(METHODS)}")
        self.__name__, self.inputs = f"{name}({kernel.__name__})", kernel.inputs
        self._kernel, self._local, self._method = kernel, bool(local), method
        self._transforms = {each: _Sparse(name, positions(kernel, argnums), each) for each in (False, True)}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        planner, inputs, site = self._prepare(args, keywords, self._local)
        return planner.plan(site, self._method).matrix(inputs)

    def pattern(self, /, *args: Any, local: bool | None = None, **keywords: Any) -> Any:
        """The boolean pattern: the union over all values of the floating arguments, or if `local`, at these values."""
        return self._prepare(args, keywords, self._local if local is None else bool(local))[2].structure.pattern.copy()

    def method(self, /, *args: Any, **keywords: Any) -> str:
        """How a call with these arguments computes the matrix: "direct" or "compressed"."""
        planner, _, site = self._prepare(args, keywords, self._local)
        return planner.plan(site, self._method).method

    def _prepare(
        self, args: tuple[Any, ...], keywords: Mapping[str, Any], local: bool
    ) -> tuple[Planner, list[Array], Site]:
        kernel, transform = self._kernel, self._transforms[local]
        args, keywords = kernel.bind(args, keywords)
        call = kernel.staging(transform.examples(args) if kernel.is_traced else args, keywords).call(args)
        if call.is_traced:
            raise ArgumentError(f"{self.__name__} gives a SciPy array, so it cannot be called while tracing")
        planner = call.staged.memo(transform, transform.planner)
        return planner, *planner.prepare(call.values, call.sizes, call.dtype)

    def __repr__(self) -> str:
        return f"<tensorad {self.__name__}({', '.join(self.inputs)})>"


def sparse_jacobian(
    f: Function | None = None, argnums: Argnums = 0, *, local: bool = False, method: str = "auto"
) -> Any:
    """The Jacobian as a CSR array. With `local`, each call finds the pattern of the branches that it takes.

    `method` is "direct", "compressed", or "auto" for the cheaper of them.
    """
    if f is None:
        return functools.partial(sparse_jacobian, argnums=argnums, local=local, method=method)
    return SparseDerivative("sparse_jacobian", as_kernel(f), argnums, local, method)


def sparse_hessian(
    f: Function | None = None, argnums: Argnums = 0, *, local: bool = False, method: str = "auto"
) -> Any:
    """The Hessian of a scalar function as a CSR array, with both triangles. The options are `sparse_jacobian`'s."""
    if f is None:
        return functools.partial(sparse_hessian, argnums=argnums, local=local, method=method)
    return SparseDerivative("sparse_hessian", as_kernel(f), argnums, local, method)
