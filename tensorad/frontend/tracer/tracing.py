"""One trace of a function, from example arguments to a program and the checks that keep it valid."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorad.errors import ShapeError
from tensorad.frontend.symbolic import Example
from tensorad.frontend.tracer.capture import traced
from tensorad.frontend.tracer.locations import ConversionError, refusal
from tensorad.frontend.tracer.proxies import ArrayProxy, Copier
from tensorad.frontend.tracer.trace import History, Trace, active
from tensorad.frontend.tracer.value import Tracer, from_integer, from_tensor, tensor_of
from tensorad.frontend.tracer.watch import Watch, snapshot
from tensorad.ir import build
from tensorad.ir.expr import Expr, Size
from tensorad.ir.program import Program
from tensorad.ir.sizes import evaluate, solve

# Takes the values that the function can reach, its traced arguments and its sizes; gives flat results and a note.
Body = Callable[[Sequence[Any], Sequence[Tracer], Mapping[str, Any]], tuple[Sequence[Any], Any]]


@dataclass(frozen=True)
class Traced:
    """The program takes the `hidden` values first, then the arguments."""

    program: Program
    note: Any
    hidden: tuple[Any, ...]
    hidden_sizes: Mapping[str, Any]
    watch: Watch
    pinned_sizes: tuple[Expr, ...]  # conditions that the program does not state, since it may serve other sizes too
    pinned_integers: Mapping[int, int]  # by argument

    def __str__(self) -> str:
        return str(self.program)

    def fits(self, examples: Sequence[Example], keywords: Mapping[str, int]) -> bool:
        """Whether tracing with arguments of these shapes would give the same."""
        if any(examples[at].value != value for at, value in self.pinned_integers.items()):
            return False
        shapes = [getattr(value, "shape", ()) for value in self.hidden] + [example.shape for example in examples]
        try:
            values = solve(self.program, shapes, {**keywords, **self.hidden_sizes})
        except ShapeError:
            return False
        return all(evaluate(self.pinned_sizes, values))


@dataclass(frozen=True)
class Request:
    name: str
    body: Body
    reachable: Sequence[Any]
    arguments: Sequence[tuple[str, Example]]
    sizes: Mapping[str, int]
    history: History


def trace_function(request: Request) -> Traced:
    """Traces with proxies for closed-over arrays where that is safe, or where nothing else works."""
    watch = Watch(*request.reachable)
    if watch.arrays and watch.complete and not watch.writes_globals:
        try:
            return _with_proxies(request, watch)
        except ConversionError:
            raise
        except Exception:  # the function itself has the last word
            watch = Watch(*request.reachable)
    try:
        return _plainly(request, watch)
    except ConversionError:
        return _with_proxies(request, Watch(*request.reachable))


def _plainly(request: Request, watch: Watch) -> Traced:
    for array, _ in watch.arrays.values():
        watch.expect_contents(array)
    return _run(request, request.reachable, watch, {})


def _with_proxies(request: Request, watch: Watch) -> Traced:
    proxies: dict[int, ArrayProxy] = {}

    def proxy(array: Any) -> ArrayProxy:
        @functools.cache
        def on_read() -> None:
            watch.expect_contents(array)
            made.held = snapshot(array)

        made = ArrayProxy(array, watch.arrays.get(id(array), (array, "c"))[1], on_read)
        proxies[id(made)] = made
        return made

    copier = Copier(watch.attributes, proxy)
    copies = list(map(copier, request.reachable))
    for array, _ in Watch(*copies).arrays.values():  # those that could not be replaced
        watch.expect_contents(array)
    found = _run(request, copies, watch, proxies)
    copier.write_back()
    return found


def _run(request: Request, reachable: Sequence[Any], watch: Watch, proxies: Container[int]) -> Traced:
    floating = {example.dtype.char for _, example in request.arguments if example.dtype.kind in "fc" and example.shape}
    trace = Trace(request.name, request.history, single=bool(floating) and floating <= {"f", "F"})
    trace.closed_over = {key: name for key, (_, name) in watch.arrays.items()}
    token = active.set(trace)
    try:
        keywords = {name: from_integer(trace, trace.size(name, value)) for name, value in request.sizes.items()}
        inputs = [trace.input(name, example) for name, example in request.arguments]
        arguments = [from_tensor(trace, tensor) for tensor in inputs]
        for argument, tensor in zip(arguments, inputs, strict=True):
            if tensor.read(()) in trace.integers:
                argument.known = tensor.read(())
        results, note = request.body(reachable, arguments, keywords)
        if unfinished := trace.declared.keys() - trace.postponed.keys():
            raise refusal(f"{', '.join(sorted(unfinished))} was declared but never defined", "call its .define(...)")
        outputs = [tensor_of(traced(result, may_change=True), "y", generated=False) for result in results]
    finally:
        active.reset(token)
    order = (*trace.hidden, *(tensor.name for tensor in inputs))
    program = trace.recorder.ask(("finish", order, *outputs), lambda b: replace(b.finish(outputs), inputs=order))

    # The builder may have merged a pinned size into others.
    conditions = [build.equal(Size(name), value) for name, value in request.sizes.items() if Size(name) in trace.pinned]
    for tensor in trace.inputs:
        axes = zip(tensor.shape, program.tensors[tensor.name].shape, strict=True)
        conditions += [build.equal(merged, trace.value(size)) for size, merged in axes if size in trace.pinned]
    integers = {at: trace.value(each.read(())) for at, each in enumerate(inputs) if each.read(()) in trace.pinned}
    hidden = tuple(value.held if id(value) in proxies else value for value in trace.hidden.values())
    return Traced(program, note, hidden, trace.hidden_sizes, watch, build.conjuncts(*conditions), integers)
