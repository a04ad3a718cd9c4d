"""Scalar functions with derivatives of the user's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensorad.errors import ArgumentError
from tensorad.frontend.surface import Custom, Element, Invoke, Reduce
from tensorad.frontend.symbolic import Composite
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.capture import traced
from tensorad.frontend.tracer.elementwise import combine
from tensorad.frontend.tracer.locations import here, refusal
from tensorad.frontend.tracer.trace import Trace, active, identifier
from tensorad.frontend.tracer.value import Tracer
from tensorad.ir.expr import Kind, postorder

Formula = Callable[..., Any]


class ScalarFunction(Composite):
    """A function of scalars, applied to each element, whose partial derivatives can be replaced.

        @ta.function
        def huber(r, d):
            return ta.where(abs(r) <= d, r**2 / 2, d * (abs(r) - d / 2))

        @huber.derivative("r")
        def _(r, d):
            return ta.clamp(r, -d, d)

    A partial derivative that is not given is derived from the body.
    """

    def __init__(self, body: Formula) -> None:
        functools.update_wrapper(self, body)
        self.body = body
        self.partials: dict[int, Formula] = {}

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.body).parameters)

    def derivative(self, parameter: int | str = 0) -> Callable[[Formula], Formula]:
        """A decorator for the partial derivative by a parameter. It is used at every order."""
        names = self.parameters
        if parameter not in (*names, *range(len(names))):
            raise ArgumentError(f"the function has no parameter {parameter!r}, only {names}")

        def register(partial: Formula) -> Formula:
            self.partials[names.index(parameter) if isinstance(parameter, str) else parameter] = partial
            return partial

        return register

    def parts(self) -> tuple[Any, ...]:
        return self.body, self.partials

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        trace = active.get()
        if trace is None or not self.partials:
            return self.body(*args, **keywords)
        bound = inspect.signature(self.body).bind(*args, **keywords)
        bound.apply_defaults()
        values = [traced(arg, may_change=True) for arg in bound.args]
        function, kind = self._traced(trace, tuple(max(value.kind, Kind.REAL) for value in values))
        return combine(values, kind, lambda args: Invoke(function, args, here()))

    def _traced(self, trace: Trace, kinds: Sequence[Kind]) -> tuple[Custom, Kind]:
        if (self, kinds) not in trace.customs:
            names = self.parameters
            parameters = [Tracer(trace, Element(name), (), kind) for name, kind in zip(names, kinds, strict=True)]
            body = _formula(trace, self.body, parameters)
            function = Custom(identifier(getattr(self.body, "__name__", "f")), tuple(names), body.term)
            trace.customs[self, kinds] = function, max(body.kind, *kinds)
            # While the partials are traced, a call of the function itself is known by its body alone.
            known = trace.signatures
            known[function] = function.name, *names, terms.signature((), body.term, functions=known)
            function.partials |= {at: _formula(trace, rule, parameters).term for at, rule in self.partials.items()}
            rules = terms.signature((), *function.partials.values(), functions=known)
            known[function] = known[function], *function.partials, rules
        return trace.customs[self, kinds]


def _formula(trace: Trace, formula: Formula, parameters: Sequence[Tracer]) -> Tracer:
    outer, trace.defining_function = trace.defining_function, True
    try:
        result = traced(formula(*parameters))
    finally:
        trace.defining_function = outer
    reads = {node for node in postorder(result.term) if isinstance(node, Element | Reduce)}
    if result.ndim or result.term.free or not reads <= {parameter.term for parameter in parameters}:
        raise refusal("a ta.function can use only its parameters and numbers", "pass the other values as arguments")
    return result
