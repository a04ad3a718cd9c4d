"""Products of traced values. All are one `contract`; the optimiser chooses the order of the factors."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorad.frontend.surface import Term
from tensorad.frontend.tracer import notation, terms
from tensorad.frontend.tracer.capture import traced
from tensorad.frontend.tracer.elementwise import are_masks, astype, broadcast_extents, where
from tensorad.frontend.tracer.locations import mismatch, refusal
from tensorad.frontend.tracer.rearranging import moveaxis, same_extent
from tensorad.frontend.tracer.reductions import reduce_over
from tensorad.frontend.tracer.terms import op
from tensorad.frontend.tracer.value import Tracer, implements, register
from tensorad.ir import build
from tensorad.ir.expr import Expr, Kind
from tensorad.ir.program import Reduction

Labels = Sequence[Hashable]


def contract(operands: Sequence[tuple[Any, Labels]], result: Labels, exact: Labels = ()) -> Tracer:
    """The product of operands with labelled axes, summed over the labels that the result lacks.

    Axes with the same label broadcast, unless the label is `exact`.
    """
    factors = [(traced(value, may_change=True), labels) for value, labels in operands]
    trace = factors[0][0].owner

    def problem() -> str:
        return f"shapes {' and '.join(str(x.example().shape) for x, _ in factors)} do not fit in this product"

    axes: dict[Hashable, list[Expr]] = {}
    for x, labels in factors:
        if x.ndim != len(labels):
            raise mismatch(problem())
        for label, extent in zip(labels, x.extents, strict=True):
            axes.setdefault(label, []).append(extent)
    extents = {
        label: same_extent(trace, found, problem)
        if label in exact or 1 not in trace.shape(found)
        else broadcast_extents(trace, [[extent] for extent in found])[0]
        for label, found in axes.items()
    }
    summed = [label for label in extents if label not in result]

    def body(at: Sequence[Term], inner: Sequence[Term]) -> Term:
        index = dict(zip((*result, *summed), (*at, *inner), strict=True))
        elements = []
        for x, labels in factors:
            fits = (
                trace.value(own) == trace.value(extents[label]) for own, label in zip(x.extents, labels, strict=True)
            )
            x = x.shareable() if len(set(labels)) < len(extents) else x
            elements.append(
                x.element(*(index[label] if fit else terms.ZERO for label, fit in zip(labels, fits, strict=True)))
            )
        return functools.reduce(functools.partial(op, "mul"), elements)

    shape, over = ([extents[label] for label in labels] for labels in (result, summed))
    total = reduce_over(trace, Reduction.SUM, shape, over, max(Kind.INT, *(x.kind for x, _ in factors)), body)
    return astype(total, bool) if are_masks(*(x for x, _ in factors)) else total


def _leading(count: int) -> list[int]:
    """Labels for axes that broadcast, which line up at the right."""
    return list(range(-count, 0))


@implements("matmul", np.linalg.matmul)
def _matmul(a: Any, b: Any) -> Tracer:
    ranks = np.ndim(a), np.ndim(b)
    if 0 in ranks:
        raise mismatch("@ cannot take a scalar; use *")
    rows, columns = "i" * (ranks[0] > 1), "j" * (ranks[1] > 1)
    left, right = [*_leading(ranks[0] - 2), *rows, "k"], [*_leading(ranks[1] - 2), "k", *columns]
    return contract([(a, left), (b, right)], [*_leading(max(ranks) - 2), *rows, *columns], exact=["k"])


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    if not isinstance(axes, tuple | list):
        axes = _leading(axes), range(axes)
    left: list[Hashable] = [("a", axis) for axis in range(np.ndim(a))]
    right: list[Hashable] = [("b", axis) for axis in range(np.ndim(b))]
    pairs = zip(normalize_axis_tuple(axes[0], len(left)), normalize_axis_tuple(axes[1], len(right)), strict=True)
    for own, other in pairs:
        right[other] = left[own]
    result = [label for label in left + right if (label in left) != (label in right)]
    return contract([(a, left), (b, right)], result, exact=left)


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    return _tensordot(a, b, (-1, max(np.ndim(b) - 2, 0))) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)


@implements(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Tracer:
    if not isinstance(subscripts, str):
        raise refusal("np.einsum can be traced only with its subscripts in a string", "write them as in 'ik,kj->ij'")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    written = inputs.split(",")
    if len(written) != len(operands):
        raise mismatch(f"np.einsum has subscripts for {len(written)} operands, but got {len(operands)}")

    def labels(text: str, spare: int) -> list[Hashable]:
        before, dots, after = text.partition("...")
        return [*before, *_leading(spare if dots else 0), *after]

    spares = [np.ndim(x) - len(text) + 3 if "..." in text else 0 for x, text in zip(operands, written, strict=True)]
    counts = Counter(letter for letter in inputs if letter.isalpha())
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    letters = output.replace("...", "")
    if len(set(letters)) < len(letters) or not set(letters) <= counts.keys():
        raise mismatch(f"each subscript of np.einsum's result must appear there once, and in an operand: {subscripts}")
    return contract(list(zip(operands, map(labels, written, spares), strict=True)), labels(output, max(spares)))


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    x, y = (traced(each)[(*[None] * (rank - np.ndim(each)), ...)] for each in (a, b))
    product = x[(slice(None), None) * rank] * y[(None, slice(None)) * rank]
    return product.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@implements(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    x, y = (moveaxis(traced(each), axis, -1) for each in (a, b))
    if any(each.owner.fixed(each.extents[-1]) != 3 for each in (x, y)):
        raise mismatch(f"np.cross needs vectors of 3, not shapes {x.example().shape} and {y.example().shape}")
    product: Any = np.roll(x, -1, -1) * np.roll(y, 1, -1) - np.roll(x, 1, -1) * np.roll(y, -1, -1)
    return np.moveaxis(product, -1, axis)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Tracer:
    x, w = _longer_first(a, v)
    return _slide(x, w[::-1], mode)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Tracer:
    first, second = traced(a), np.conj(traced(v))
    x, w = _longer_first(first, second)
    return _slide(x, w, mode)[:: 1 if x is first else -1]


def _longer_first(a: Any, b: Any) -> tuple[Tracer, Tracer]:
    x, w = traced(a), traced(b)
    if x.ndim != 1 or w.ndim != 1:
        raise mismatch(f"a convolution takes two vectors, not shapes {x.example().shape} and {w.example().shape}")
    return (x, w) if x.owner.decide(build.at_most(w.extents[0], x.extents[0])) else (w, x)


def _slide(x: Any, w: Tracer, mode: str) -> Tracer:
    """sum_k x[i+k]*w[k], over x with the zeros around it that NumPy's mode asks for."""
    if mode not in ("valid", "same", "full"):
        raise refusal(f"unknown mode {mode!r}", "use 'valid', 'same' or 'full'")
    taps = w.shape[0]
    if mode != "valid":
        x = np.pad(x, taps - 1 if mode == "full" else (taps // 2, (taps - 1) // 2))
    return _matmul(np.lib.stride_tricks.sliding_window_view(x, taps), w)


@implements(np.linalg.cholesky)
def _cholesky(a: Tracer) -> Tracer:
    """From the lower triangle. A matrix that is not positive definite gives NaN."""
    if a.ndim != 2 or a.owner.agree(*a.extents) is None:
        raise mismatch(f"a traced np.linalg.cholesky takes one square matrix, not shape {a.example().shape}")
    factor = notation.declare(a.shape, complex if a.kind is Kind.COMPLEX else float)

    def element(i: Tracer, j: Tracer) -> Tracer:
        rest = a[i, j] - notation.reduction(Reduction.SUM, lambda k: factor[i, k] * factor[j, k].conj(), shape=j)
        return where(j > i, 0.0, where(i == j, np.sqrt(rest.real), rest / factor[j, j]))

    return factor.define(element)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Tracer, n: int) -> Tracer:
    if n < 1:
        raise refusal("np.linalg.matrix_power can be traced only with a positive exponent")
    half = a if n < 4 else _matrix_power(a, n // 2)
    return a if n == 1 else _matmul(_matmul(half, half), a) if n % 2 else _matmul(half, half)


register(
    {
        np.inner: lambda a, b: _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b),
        np.outer: lambda a, b: np.ravel(traced(a))[:, None] * np.ravel(traced(b)),
        np.vdot: lambda a, b: _matmul(np.conj(np.ravel(traced(a))), np.ravel(traced(b))),
        np.linalg.multi_dot: lambda arrays: functools.reduce(_matmul, arrays),
        "vecdot": lambda a, b: _matmul(np.conj(traced(a))[..., None, :], traced(b)[..., None])[..., 0, 0],
        "matvec": lambda a, b: _matmul(a, traced(b)[..., None])[..., 0],
    }
)
