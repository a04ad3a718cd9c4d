"""One sparse derivative of one program: its analysis, and for each size and set of index arrays, a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorad.errors import ArgumentError, OptionError
from tensorad.execution import binding
from tensorad.execution.binding import Binding
from tensorad.execution.executable import Executable
from tensorad.execution.recipe import Recipe
from tensorad.ir.expr import Call, Kind, postorder
from tensorad.ir.program import Program
from tensorad.sparse.arrays import Array
from tensorad.sparse.assembly import Assembly, Fill, Route, preparing
from tensorad.sparse.compressed import cheapest_coloring, compressed_route
from tensorad.sparse.dependence import Dependences
from tensorad.sparse.direct import direct_route
from tensorad.sparse.structure import Analysis, Structure

METHODS = ("auto", "direct", "compressed")

_KEPT_PLANS = 4
_MANY_FACTORS = 128  # a kernel with more tables than this takes too long to compile
_GATHER_COST = 8  # of adding one value to a slot, in vectorised steps of a kernel
_FEW_COLORS = 16  # terms that cost no more than so many products are taken without colouring


def differentiated(program: Program, wrt: Sequence[str], hessian: bool) -> Program:
    """The real function whose Jacobian is wanted: the floating outputs, or the gradient."""
    from tensorad import autodiff
    from tensorad.optimize.complex import split_complex

    outputs = tuple(name for name in program.outputs if program.tensors[name].kind >= Kind.REAL)
    for name in (*wrt, *outputs):
        if program.tensors[name].kind is Kind.COMPLEX:
            raise ArgumentError(f"sparse derivatives are real, but {name} is complex: split it, or use ta.jacobian")
    if not outputs:
        raise ArgumentError(f"{program.name} has no real output to differentiate")
    if hessian and (len(outputs) > 1 or program.tensors[outputs[0]].rank):
        found = ", ".join(f"{name} with {program.tensors[name].rank} axes" for name in outputs)
        raise ArgumentError(f"a sparse Hessian needs one scalar output, but {program.name} gives {found}")
    function = replace(program, outputs=outputs).pruned()
    return split_complex(autodiff.grad(function, wrt) if hessian else autodiff.lower(function))


def analyse(program: Program, function: Program, wrt: Sequence[str], hessian: bool, local: bool) -> Analysis:
    """Derivatives that the user defined need not be those of any function, so they may break a Hessian's symmetry."""
    symmetric = hessian and not any(isinstance(node, Call) for node in postorder(*program.exprs()))
    return Analysis(Dependences(function, wrt, local), symmetric)


class Plan:
    """Computes the matrix while its `structure` holds."""

    def __init__(self, structure: Structure, function: Recipe, backend: str | None, method: str) -> None:
        self.method, route = _choose(structure, function, method)
        self._products = [(Executable(recipe, backend), arguments) for recipe, arguments in route.products]
        self._sizes, self._dtype = structure.scene.sizes, structure.scene.dtype
        self._fill: Fill | Assembly = route.assembly

    def matrix(self, inputs: Sequence[Array]) -> Any:
        if not isinstance(fill := self._fill, Assembly):
            return fill(self._tables(inputs))
        is_compiled = self._products[0][0].backend == "c"
        with preparing(self._dtype) if is_compiled else nullcontext():
            tables = self._tables(inputs)
        self._fill = fill = fill.with_c(len(tables)) if is_compiled else fill.with_numpy()
        return fill(tables)

    def _tables(self, inputs: Sequence[Array]) -> list[Array]:
        tables: list[Array] = []
        for executable, arguments in self._products:
            tables += executable.run((*inputs, *arguments), self._sizes, self._dtype)
        return tables


def _choose(structure: Structure, function: Recipe, method: str) -> tuple[str, Route]:
    terms = structure.analysis.terms
    if terms is None and method == "direct":
        raise OptionError(
            'a recurrence, or too many or too long paths, rules out method="direct" here: leave the method to "auto"'
        )
    if method == "compressed" or (method == "auto" and len({t.statement.body for t in terms or ()}) > _MANY_FACTORS):
        terms = None
    if terms is not None:
        cost = structure.work(terms) + _GATHER_COST * structure.listing(terms).visited
        per_product = structure.work(structure.analysis.dependences.links)
        if method == "direct" or cost <= _FEW_COLORS * per_product:
            return "direct", direct_route(structure, terms)
    coloring = cheapest_coloring(structure)
    if terms is not None:
        per_product += sum(structure.shape)
        if cost <= coloring.count * per_product + _GATHER_COST * coloring.pattern.nnz:
            return "direct", direct_route(structure, terms)
    return "compressed", compressed_route(structure, function, coloring)


class Site:
    """The structure at some sizes and index arrays, with the plans made for it."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.plans: dict[str, Plan] = {}


class Planner:
    """Remembers the latest few structures, and checks at each call that the one it uses is not stale."""

    def __init__(self, recipe: Recipe, backend: str | None, wrt: tuple[str, ...], hessian: bool, local: bool) -> None:
        self._program, self._backend = recipe.program, backend
        self._options = wrt, hessian, local
        self._function = recipe.derive(lambda p: differentiated(p, wrt, hessian), ("sparse", wrt, hessian))
        self._binder = Executable(recipe, backend)
        self._sites: list[tuple[Binding, Site]] = []

    @cached_property
    def _analysis(self) -> Analysis:
        return analyse(self._program, self._function.program, *self._options)

    def prepare(
        self, arguments: Sequence[Any], sizes: Mapping[str, int], dtype: str | None = None
    ) -> tuple[list[Array], Site]:
        """The inputs of the real function, and the site that fits them."""
        program, analysis = self._program, self._analysis
        bound = self._binder.bind(arguments, sizes, dtype)
        inputs = []
        for name, array in zip(program.inputs, binding.as_arrays(program, arguments), strict=True):
            kind = program.tensors[name].kind
            array = binding.cast(name, array, binding.numpy_dtype(kind, bound.dtype))
            inputs.append(np.stack([array.real, array.imag], axis=-1) if kind is Kind.COMPLEX else array)
        for other, site in self._sites:
            if other == bound and site.structure.describes(inputs):
                return inputs, site
        site = Site(Structure(analysis, analysis.scene(inputs, bound)))
        self._sites = [(bound, site), *self._sites[: _KEPT_PLANS - 1]]
        return inputs, site

    def plan(self, site: Site, method: str) -> Plan:
        if method not in site.plans:
            site.plans[method] = Plan(site.structure, self._function, self._backend, method)
        return site.plans[method]
