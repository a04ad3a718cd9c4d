"""Products with a Jacobian at one point: `jvp`, and `vjp` and `linearize`, which run the function only once."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorad.api.kernel import Arguments, FixedKernel, Kernel, Keywords, describe, is_in_order, remember
from tensorad.api.layouts import Derivative, as_floating, split_aux
from tensorad.api.staged import Call, Staged, Staging
from tensorad.api.transforms import Argnums, Function, as_kernel, positions
from tensorad.api.tree import LEAF, Tree, flatten, group, map_leaves
from tensorad.errors import ArgumentError
from tensorad.execution.binding import Binding
from tensorad.execution.executable import Executable, magnitude
from tensorad.frontend.symbolic import Symbolic


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], /, *, has_aux: bool = False, **sizes: Any
) -> tuple[Any, ...]:
    """`(out, tangent_out)`, and `aux` last with `has_aux`. A tangent of None holds its argument fixed."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("jvp takes its primals and tangents as tuples, as in jvp(f, (x,), (v,))")
    if len(primals) != len(tangents):
        raise ArgumentError(f"jvp got {len(primals)} primals but {len(tangents)} tangents")
    kernel = as_kernel(f)
    args, keywords = kernel.bind(tuple(primals), sizes)
    tangents = [*tangents, *[None] * (len(args) - len(tangents))]
    examples = args
    if kernel.is_traced:
        examples = tuple(a if t is None else as_floating(a) for a, t in zip(args, tangents, strict=True))
    call = kernel.staging(examples, keywords).call(args)
    directions = call.staged.arguments.leaves(tangents, "the tangents", lambda part: part is None)
    moving = tuple([direction is not None for direction in directions])
    staged = call.staged.memo(("jvp", moving, has_aux), lambda primal: _pushforward(primal, moving, has_aux))
    values = (*call.values, *[direction for direction in directions if direction is not None])
    out, tangent_out = Call(staged, values, call.sizes, call.pins, call.dtype).result()
    if has_aux:
        value, aux = _take_aux(out)
        return value, tangent_out, aux
    return out, tangent_out


def _pushforward(staged: Staged, moving: Sequence[bool], has_aux: bool) -> Staged:
    wrt = tuple(name for name, moves in zip(staged.program.inputs[staged.hidden :], moving, strict=True) if moves)
    for name in wrt:
        if not staged.is_floating(name):
            raise ArgumentError(f"{name} is not real or complex, so its tangent must be None")
    of, tangent = _differentiated_results(staged, has_aux)
    arguments = group(*staged.arguments.children, *[LEAF] * len(wrt))
    return staged.derive("jvp", arguments, group(staged.results, tangent), wrt=wrt, of=of)


def _differentiated_results(staged: Staged, has_aux: bool) -> tuple[tuple[str, ...], Tree]:
    value = split_aux(staged.results, has_aux)[0]
    return staged.floating(staged.program.outputs[: value.size], value)


def _take_aux(out: Sequence[Any]) -> tuple[Any, Any]:
    return out[0], out[1] if len(out) == 2 else tuple(out[1:])


def vjp(
    f: Function, /, *primals: Any, argnums: Argnums | None = None, has_aux: bool = False, **sizes: Any
) -> tuple[Any, ...]:
    """`(out, pullback)`, and `aux` last with `has_aux`.

    `pullback(cotangent)` is a kernel that gives one entry per primal, with None for integer ones, or with `argnums`
    what `grad` would. It keeps what it needs, so the primals may change afterwards.
    """
    return _linearized("vjp", as_kernel(f), primals, sizes, argnums, has_aux)


def linearize(
    f: Function, /, *primals: Any, argnums: Argnums | None = None, has_aux: bool = False, **sizes: Any
) -> tuple[Any, ...]:
    """`(out, pushforward)`, and `aux` last with `has_aux`.

    `pushforward` is a kernel that takes one tangent per primal, or with `argnums` one argument in the structure of a
    gradient, and gives the tangent of `out`.
    """
    return _linearized("jvp", as_kernel(f), primals, sizes, argnums, has_aux)


def gauss_newton(f: Function, /, *primals: Any, argnums: Argnums = 0, **sizes: Any) -> tuple[Any, Function]:
    """`(out, product)`, where `product(v)` is `JᴴJ v` for the Jacobian `J` of `f` at the primals."""
    kernel = as_kernel(f)
    out, pushforward = linearize(kernel, *primals, argnums=argnums, **sizes)
    args, chosen = kernel.bind(primals, sizes)[0], positions(kernel, argnums)
    # A linear map has the same transpose at every point, and the primals are a point of the right shape.
    point = tuple(args[position] for position in chosen) if isinstance(chosen, tuple) else args[chosen]
    pullback = vjp(pushforward, point)[1]
    if not any(np.iscomplexobj(leaf) for leaf in flatten((out, point))[0]):
        return out, lambda v: pullback(pushforward(v))[0]
    return out, lambda v: map_leaves(np.conj, pullback(map_leaves(np.conj, pushforward(v)))[0])


def _linearized(
    mode: str, kernel: Kernel, primals: Arguments, sizes: Keywords, argnums: Argnums | None, has_aux: bool
) -> tuple[Any, ...]:
    choice = None if argnums is None else Derivative(mode, positions(kernel, argnums))
    leaves: list[Any] = []
    description = None if sizes else describe(primals, leaves)
    key = (mode, choice, has_aux, description)
    staging, plan = kernel.linearizations.get(key, (None, None))
    if plan is not None and staging.is_current():
        out, linear = plan.run((*staging.hidden, *leaves), staging.sizes, staging.dtype)
    else:
        args, keywords = kernel.bind(primals, sizes)
        staging = kernel.staging(choice.examples(args) if choice and kernel.is_traced else args, keywords)
        call = staging.call(args)
        halves = call.staged.memo(key[:3], lambda staged: _Linearization(staged, mode, choice, has_aux))
        if call.is_traced:
            out, linear = halves.traced(call)
        else:
            plan = halves.plan(call)
            out, linear = plan.run(call.values, call.sizes, call.dtype)
            if description is not None and is_in_order(args, staging):
                remember(kernel.linearizations, key, (staging, plan))
    if has_aux:
        value, aux = _take_aux(out)
        return value, linear, aux
    return out, linear


class _Halves(NamedTuple):
    forward: Executable  # gives the results, then the hidden inputs of the linear half
    linear: Staged


class _Plan(NamedTuple):
    """The halves for one shape of the arguments."""

    owner: _Linearization
    halves: _Halves
    bound: Binding

    def run(self, values: Sequence[Any], sizes: Keywords, dtype: str | None) -> tuple[Any, Kernel]:
        outputs, results = self.halves.forward.run(values, sizes, dtype), self.owner.staged.results
        staging = Staging(self.halves.linear, outputs[results.size :], self.bound.sizes, dtype=self.bound.dtype)
        return results.build(outputs), self.owner.kernel(staging)


class _Linearization:
    """A program in two halves: one that runs at the point and keeps what the other needs, and a linear one."""

    def __init__(self, staged: Staged, mode: str, choice: Derivative | None, has_aux: bool) -> None:
        self.staged, self.mode = staged, mode
        if choice is None:
            wrt, variables = staged.floating(staged.program.inputs[staged.hidden :], staged.arguments)
        else:
            wrt, variables = choice.variables(staged)
        of, values = _differentiated_results(staged, has_aux)
        self.options: dict[str, Any] = {"wrt": wrt, "of": of}
        if mode == "vjp":
            self.arguments, self.results, self.parameters = group(values), variables, ["cotangent"]
        else:
            self.arguments, self.results = variables if choice is None else group(variables), values
            self.parameters = [f"tangent{n}" for n in range(len(self.arguments.children))]
        self._halves: dict[Hashable, _Halves] = {}
        self._plans: dict[Hashable, _Plan] = {}

    def kernel(self, staging: Staging) -> Kernel:
        return FixedKernel("pullback" if self.mode == "vjp" else "pushforward", self.parameters, staging)

    def traced(self, call: Call) -> tuple[Any, Kernel]:
        """Inside a trace nothing is split, since the optimiser decides what to keep."""
        values = tuple(value if isinstance(value, Symbolic) else _copy(value) for value in call.values)
        return call.result(), self.kernel(Staging(self._whole, values, call.sizes, pins=call.pins))

    @functools.cached_property
    def _whole(self) -> Staged:
        whole = self.staged.derive(self.mode, self.arguments, self.results, value=False, **self.options)
        return Staged(whole.recipe, whole.backend, self.arguments, self.results, len(self.staged.program.inputs))

    def _split(self, typical: dict[str, int]) -> _Halves:
        staged = self.staged
        forward, linear = staged.recipe.halves(self.mode, copying=True, typical=typical, **self.options)
        hidden = len(linear.program.inputs) - self.arguments.size
        return _Halves(
            Executable(forward, staged.backend), Staged(linear, staged.backend, self.arguments, self.results, hidden)
        )

    def plan(self, call: Call) -> _Plan:
        description = describe(call.values, [])
        key = (description, call.dtype, *call.sizes.items())
        plan = self._plans.get(key)
        if plan is None:
            bound = self.staged.executable.bind(call.values, call.sizes, call.dtype)
            typical = {name: magnitude(size) for name, size in bound.sizes.items()}
            scale = tuple(typical.values())
            plan = _Plan(self, remember(self._halves, scale, self._halves.get(scale) or self._split(typical)), bound)
            if description is not None:
                remember(self._plans, key, plan)
        return plan


def _copy(value: Any) -> Any:
    return value if isinstance(value, (int, float, complex, np.generic)) else np.array(value, order="C")
