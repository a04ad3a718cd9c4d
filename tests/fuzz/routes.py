"""The public routes to a derivative that have passes of their own, each with its reference from the interpreter.

A route takes a kernel, its program, a point and the sizes. It gives what it got and what it should have, or None.
"""

import numpy as np
from support.differences import is_floating, random_like
from support.interpreter import evaluate

import tensorad as ta
from tensorad import autodiff


def _keywords(program, sizes):
    return {size.name: sizes[size.name] for size in program.sizes if size.keyword}


def _listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def _with_gaps(values, like):
    """None where an integer has no derivative."""
    remaining = iter(values)
    return tuple(next(remaining) if is_floating(each) else None for each in like)


def pullback(kernel, program, point, sizes, rng):
    out, pull = ta.vjp(kernel, *point, **_keywords(program, sizes))
    seeds = random_like(rng, _listed(out))
    whole = _with_gaps(seeds, _listed(out))
    got = [each for each in pull(whole if isinstance(out, tuple) else whole[0]) if each is not None]
    return got, evaluate(autodiff.lower(autodiff.vjp(program)), [*point, *seeds], sizes)


def pushforward(kernel, program, point, sizes, rng):
    out, push = ta.linearize(kernel, *point, **_keywords(program, sizes))
    direction = random_like(rng, point)
    tangents = _listed(push(*_with_gaps(direction, point)))
    got = [tangent for tangent, value in zip(tangents, _listed(out), strict=True) if is_floating(value)]
    return got, evaluate(autodiff.lower(autodiff.jvp(program, value=False)), [*point, *direction], sizes)


def sparse(kernel, program, point, sizes, rng):
    """Of a scalar, the Hessian. The matrix is compared through its product with a vector."""
    keywords = _keywords(program, sizes)
    outputs = evaluate(program, point, sizes)
    if any(map(np.iscomplexobj, [*point, *outputs])) or not all(map(is_floating, outputs)):
        return None
    argnums = tuple(n for n, each in enumerate(point) if is_floating(each))
    is_scalar = [np.ndim(each) for each in outputs] == [0]
    transform, product = (ta.sparse_hessian, autodiff.hvp) if is_scalar else (ta.sparse_jacobian, _tangents)
    options = ({}, {"method": "compressed"}, {"local": True})[rng.integers(3)]
    matrix, direction = transform(kernel, argnums, **options)(*point, **keywords), random_like(rng, point)
    expected = evaluate(autodiff.lower(product(program)), [*point, *direction], sizes)
    return [matrix @ _flat(direction)], [_flat(expected)]


def _tangents(program):
    return autodiff.jvp(program, value=False)


def _flat(arrays):
    return np.concatenate([np.ravel(each) for each in arrays])


ROUTES = (pullback, sparse, pushforward, sparse)
