"""Linearising once: a forward program that keeps some of its values, and a linear one that is run many times on them.

A value is kept if it is costly to recompute and no larger than the inputs and outputs, so a pairwise kernel never
stores its N×N. The states of a recurrence are always kept.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from tensorad.autodiff.transforms import Names, jvp, vjp
from tensorad.ir.build import linear_form
from tensorad.ir.expr import Apply, Call, Const, Expr, Read, Size, postorder, sizes, substitute
from tensorad.ir.functions import FUNCTIONS
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Tensor, elementwise, fresh_indices, reachable
from tensorad.optimize.draft import Draft
from tensorad.optimize.inline import is_pointwise

CHEAP = 12  # vector instructions an element, about what reading it back costs
MAX_GROWTH = 4  # at typical sizes, how many times the inputs and outputs a kept tensor may be


@dataclass(frozen=True)
class Split:
    """`forward` gives the outputs, then the residuals. `linear` takes the tensors `kept`, then the seeds.

    All sizes of `linear` are keywords, since its inputs need not show them.
    """

    forward: Program
    linear: Program
    kept: tuple[str, ...]
    results: int  # how many outputs come before the residuals

    def __str__(self) -> str:
        return f"{self.forward}\n{self.linear}"

    def copying_forward(self) -> Program:
        """`forward` with exactly the tensors `kept` after the outputs: copies, of those that the caller holds too."""
        outputs = self.forward.outputs[: self.results]
        draft, visible = Draft(self.forward), {*self.forward.inputs, *outputs}

        def copy(tensor: Tensor) -> str:
            at = fresh_indices(tensor.rank)
            statement = elementwise(at, tensor.shape, tensor.read(at))
            return draft.helper(f"{tensor.name}_kept", tensor.shape, tensor.kind, statement).name

        kept = [copy(draft.tensors[name]) if name in visible else name for name in self.kept]
        return draft.finish(outputs=(*outputs, *kept))


def split_vjp(program: Program, wrt: Names = None, of: Names = None, typical: Mapping[str, int] | None = None) -> Split:
    """With `typical` values of the sizes, it also keeps what is small in fact, though not by its shape alone."""
    return _split(program, vjp(program, wrt, of, value=True), typical)


def split_jvp(program: Program, wrt: Names = None, of: Names = None, typical: Mapping[str, int] | None = None) -> Split:
    return _split(program, jvp(program, wrt, of, value=True), typical)


def _split(primal: Program, joint: Program, typical: Mapping[str, int] | None) -> Split:
    seeds, results = joint.inputs[len(primal.inputs) :], joint.outputs[len(primal.outputs) :]
    ends = [joint.tensors[name] for name in (*primal.inputs, *primal.outputs)]
    recurrent = recurrent_tensors(joint)
    linear = joint.descendants([*seeds, *results])

    def is_worth_keeping(tensor: Tensor) -> bool:
        return tensor.name in recurrent or (_is_costly(tensor) and _is_small(tensor, ends, typical))

    stored = {tensor.name for tensor in joint.defined if tensor.name not in linear and is_worth_keeping(tensor)}
    stored = _consistent(joint, stored | set(primal.inputs), ends, typical)
    needed = reachable(results, lambda name: () if name in stored else joint.tensors[name].dependencies)
    kept = tuple(name for name in joint.tensors if name in stored and name in needed)

    residuals = (name for name in kept if name not in (*primal.inputs, *primal.outputs))
    forward = replace(joint, name=primal.name, inputs=primal.inputs, outputs=(*primal.outputs, *residuals)).pruned()
    tensors = {
        name: Tensor(name, tensor.shape, tensor.kind) if name in stored else tensor
        for name, tensor in joint.tensors.items()
        if name in needed or name in seeds
    }
    rest = replace(joint.with_keyword_sizes(), inputs=(*kept, *seeds), outputs=results, tensors=tensors)
    return Split(forward, rest, kept, len(primal.outputs))


def _is_costly(tensor: Tensor) -> bool:
    nodes = list(postorder(*(statement.body for statement in tensor.statements)))
    cost = sum(FUNCTIONS[node.op].cost for node in nodes if isinstance(node, Apply) and node.op in FUNCTIONS)
    return not is_pointwise(tensor) or cost > CHEAP or any(isinstance(node, Call) for node in nodes)


def _is_small(tensor: Tensor, ends: Collection[Tensor], typical: Mapping[str, int] | None) -> bool:
    if typical is not None:
        values = {Size(name): Const(value) for name, value in typical.items()}
        own, *others = (_elements(each, values) for each in (tensor, *ends))
        if math.isfinite(own + sum(others)):
            return own <= MAX_GROWTH * sum(others)
    return any(_growth(tensor) <= _growth(end) for end in ends)


def _elements(tensor: Tensor, values: Mapping[Size, Expr]) -> float:
    extents = (substitute(extent, values) for extent in tensor.shape)
    return math.prod(max(float(extent.value), 1.0) if isinstance(extent, Const) else math.inf for extent in extents)


def _growth(tensor: Tensor) -> Counter[Size]:
    """The sizes whose product bounds its elements. `N-K+1` grows as `N`."""
    found: Counter[Size] = Counter()
    for extent in tensor.shape:
        subtracted = {term for node in postorder(extent) for term, c in linear_form(node)[0].items() if c < 0}
        found.update(size for size in sizes(extent) if size not in subtracted)
    return found


def _consistent(
    joint: Program, stored: set[str], ends: Collection[Tensor], typical: Mapping[str, int] | None
) -> set[str]:
    """A maximum and the terms that it is compared with must come from one run, as must the count of their ties."""
    comparisons = [(tensor.name, pair) for tensor in joint.defined for pair in _compared(tensor)]
    sides = {name for _, pair in comparisons for name in pair}
    stored = stored | {name for name in sides if _is_small(joint.tensors[name], ends, typical)}
    fixed = {*joint.inputs, *recurrent_tensors(joint)}
    while mixed := {n for user, pair in comparisons if not stored >= pair for n in (user, *pair)} & stored - fixed:
        stored -= mixed
    return stored


def _compared(tensor: Tensor) -> Iterator[set[str]]:
    for node in postorder(*(expr for statement in tensor.statements for expr in statement.exprs)):
        match node:
            case Apply("eq", (Read(left), Read(right))):
                yield {left, right}
