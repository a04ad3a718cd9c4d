"""What emitted NumPy modules need beyond NumPy. Each module gets a copy of the functions that it uses."""

import functools
import itertools
import math

import numpy as np
from scipy import special


def _precision(*arguments):
    """float32 if there are floating arrays and all are single, else float64. Python's own scalars adapt."""
    dtypes = (np.asarray(argument).dtype for argument in arguments if type(argument) not in (float, complex))
    floating = {dtype.char for dtype in dtypes if dtype.kind in "fc"}
    return np.float32 if floating and floating <= {"f", "F"} else np.float64


def _input(name, argument, dtype, rank):
    """An argument as an array of this dtype and rank."""
    array = np.asarray(argument)
    if array.ndim != rank:
        raise ValueError(f"{name} must have rank {rank}, but has shape {array.shape}")
    flags = dtype is np.bool_ and array.dtype.kind in "iu"
    if array.size and not flags and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"{name} must hold {np.dtype(dtype)} values, but has dtype {array.dtype}")
    return array.astype(dtype, copy=False)[()]


def _size(name, value):
    if not isinstance(value, int | np.integer) or value < 0:
        raise ValueError(f"size {name} must be a whole number of at least 0, but is {value!r}")
    return int(value)


def _check_shape(declaration, array, shape):
    if array.shape != shape:
        raise ValueError(f"{declaration} must have shape {shape}, but has shape {array.shape}")


def _out_of_bounds(read, bad, subscript, *sources):
    """The error for the first `bad` subscript. A source is an element that it came from: name, value, position."""
    shape = np.broadcast(bad, subscript, *(part for source in sources for part in source[1:])).shape
    point = np.unravel_index(np.argmax(np.broadcast_to(bad, shape)), shape)

    def there(values):
        return str(np.broadcast_to(values, shape)[point])

    elements = [
        f"{name}[{', '.join(map(there, position))}] = {there(value)}" if position else f"{name} = {there(value)}"
        for name, value, *position in sources
    ]
    cause = f", because {' and '.join(elements)}" if elements else ""
    return IndexError(f"{read} is out of bounds: the subscript is {there(subscript)}{cause}")


def _ends(span):
    """A range is given as a slice, or as its end if it starts at 0."""
    return (span.start, span.stop) if isinstance(span, slice) else (0, span)


def _blocks(*ranges, for_blas=False):
    """Cuts a box into tuples of slices, so that temporaries stay in cache.

    NumPy is slow along short innermost axes, so where there is enough other work those go one element at a time.
    """
    ranges = list(map(_ends, ranges))
    lengths = [max(int(stop - start), 0) for start, stop in ranges]
    room, steps, thin = (1 << 17 if for_blas else 1 << 16), [], not for_blas
    for axis, length in reversed(list(enumerate(lengths))):
        outer = max(math.prod(lengths[:axis]), 1)
        thin = thin and length <= 16 and outer >= 4096
        widest = room if for_blas else min(room, max(512, room // outer))  # squarer blocks cross fewer diagonals
        steps.insert(0, 1 if thin else max(min(length, widest), 1))
        room //= steps[0]
    cuts = [
        [slice(at, min(at + step, stop)) for at in range(start, stop, step)]
        for (start, stop), step in zip(ranges, steps, strict=True)
    ]
    return itertools.product(*cuts)


def _ragged(start, stop, *outer, block=1 << 15):
    """Flattens `for outer: for p in range(start, stop)` into blocks of equally long arrays (p, *outer)."""
    start, stop, *outer = (array.ravel() for array in np.broadcast_arrays(start, stop, *outer))
    counts = np.clip(stop.astype(np.float64) - start, 0, 2**62 // max(start.size, 1)).astype(np.int64)
    ends = np.cumsum(counts)
    begins, total = ends - counts, int(counts.sum())
    for first in range(0, total, block):
        last = min(first + block, total)
        rows = slice(np.searchsorted(ends, first, "right"), np.searchsorted(begins, last))
        taken = np.minimum(ends[rows], last) - np.maximum(begins[rows], first)
        inner = np.arange(first, last) + np.repeat(start[rows] - begins[rows], taken)
        yield inner, *(np.repeat(array[rows], taken) for array in outer)


def _within(subscript, extent):
    if not isinstance(subscript, np.ndarray):
        return 0 <= subscript < extent
    return subscript.size == 0 or (subscript.min() >= 0 and subscript.max() < extent)


def _gather(array, *subscripts, axis=0):
    """`array[subscripts]`, from this axis on, with 0 wherever a subscript is out of bounds."""
    before, extents = (slice(None),) * axis, array.shape[axis : axis + len(subscripts)]
    if all(map(_within, subscripts, extents)):
        return array.take(subscripts[0], axis) if len(subscripts) == 1 else array[before + subscripts]
    inside = np.True_
    for subscript, extent in zip(subscripts, extents, strict=True):
        inside = inside & (subscript >= 0) & (subscript < extent)
    after = array.shape[axis + len(subscripts) :]
    if not inside.any():
        return np.zeros(array.shape[:axis] + inside.shape + after, array.dtype)[()]
    values = array[before + tuple(np.clip(s, 0, extent - 1) for s, extent in zip(subscripts, extents, strict=True))]
    return np.where(inside.reshape(inside.shape + (1,) * len(after)), values, array.dtype.type(0))


def _scatter(ufunc, array, subscripts, values):
    """`ufunc.at(array, subscripts, values)`, but faster, and without the subscripts that are out of bounds."""
    if not all(map(_within, subscripts, array.shape)):
        values, *subscripts = np.broadcast_arrays(values, *subscripts)
        inside = np.all([(s >= 0) & (s < extent) for s, extent in zip(subscripts, array.shape, strict=True)], axis=0)
        values, subscripts = values[inside], tuple(subscript[inside] for subscript in subscripts)
    if not array.flags.c_contiguous:
        return ufunc.at(array, subscripts, values)
    flat = subscripts[0]
    for subscript, extent in zip(subscripts[1:], array.shape[1:], strict=True):
        flat = flat * extent + subscript
    flat, values = (each.ravel() for each in np.broadcast_arrays(flat, values))
    if ufunc is np.add and array.dtype == np.float32 and flat.size >= 8 * array.size:
        array += np.bincount(flat, values, array.size).reshape(array.shape)  # long sums need its double precision
        return None
    return ufunc.at(array.reshape(-1), flat, values.astype(array.dtype, copy=False))


def _strided(array, offsets, *axes):
    """The view `array[offsets + i*steps + ...]`, with an axis for each (range of i, steps)."""
    origin, lowest, highest = (np.array(offsets) for _ in range(3))
    shape, strides = [], []
    for span, steps in axes:
        start, stop = _ends(span)
        first, last = np.multiply(steps, start), np.multiply(steps, stop - 1)
        origin, lowest, highest = origin + first, lowest + np.minimum(first, last), highest + np.maximum(first, last)
        shape.append(stop - start)
        strides.append(np.dot(steps, array.strides))
    if lowest.min() < 0 or (highest >= array.shape).any():
        raise ValueError("a strided view must lie within its array")
    corner = array[tuple(slice(start, None) for start in origin)]
    return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=False)


def _select(mask, values, otherwise):
    """`np.where` for a mask that is often all true, and has no axis that the values lack."""
    return values if mask.all() else np.where(mask, values, otherwise)


def _running(ufunc, values, axis, counts, identity):
    """The reductions of the first `counts` values along an axis, which the axes of `counts` replace."""
    shape = (*values.shape[:axis], 1, *values.shape[axis + 1 :])
    padded = np.concatenate([np.full(shape, identity, values.dtype), values], axis)
    wide = np.promote_types(values.dtype, np.float64) if values.dtype.kind in "fc" else None
    return ufunc.accumulate(padded, axis, wide).astype(values.dtype, copy=False).take(counts, axis, mode="clip")


def _contract(spec, *operands, masks=0):
    """`np.einsum`, pair by pair and through BLAS. The last `masks` operands are conditions that select terms."""
    inputs, output = spec.split("->")
    terms = list(zip(inputs.split(","), operands, strict=True))
    extents = {label: extent for labels, array in terms for label, extent in zip(labels, array.shape, strict=True)}
    if 0 in extents.values():  # an empty sum is 0, whatever its other factors hold
        return np.zeros([extents[label] for label in output], np.result_type(*operands))[()]

    terms, conditions = terms[: len(terms) - masks], terms[len(terms) - masks :]
    for labels, mask in conditions:
        if hosts := [n for n, term in enumerate(terms) if set(labels) <= set(term[0])]:
            host = min(hosts, key=lambda n: terms[n][1].size)
            terms[host] = terms[host][0], _select(_aligned(labels, mask, terms[host][0]), terms[host][1], 0)
        else:
            terms.append((labels, mask.astype(operands[0].dtype)))

    def needed(pair):
        elsewhere = output + "".join(labels for n, (labels, _) in enumerate(terms) if n not in pair)
        return {label for n in pair for label in terms[n][0] if label in elsewhere}

    def growth(pair):
        return math.prod(extents[label] for label in needed(pair)) - sum(terms[n][1].size for n in pair)

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=growth) if len(terms) > 2 else (0, 1)
        product = _contract_pair(*terms[pair[0]], *terms[pair[1]], needed(pair), extents)
        terms = [term for n, term in enumerate(terms) if n not in pair] + [product]
    labels, result = _reduced(*terms[0], output)
    result = result.transpose([labels.index(label) for label in output])
    if masks and not np.isfinite(result).all():  # perhaps 0 * inf, from a term that is not selected
        result = _sum_selected(inputs.split(","), output, operands, masks, extents)
    return result[()]


def _contract_pair(a_labels, a, b_labels, b, needed, extents):
    """The product of two labelled arrays, summed over every label that is not needed."""
    (a_labels, a), (b_labels, b) = (
        _reduced(a_labels, a, {*needed, *b_labels}),
        _reduced(b_labels, b, {*needed, *a_labels}),
    )
    if a.size < b.size:
        a_labels, a, b_labels, b = b_labels, b, a_labels, a
    batch = [label for label in a_labels if label in b_labels and label in needed]
    inner = [label for label in a_labels if label in b_labels and label not in needed]
    rows, columns = [n for n in a_labels if n not in b_labels], [n for n in b_labels if n not in a_labels]
    labels = "".join(batch + rows + columns)
    height, depth, width = (math.prod(extents[label] for label in group) for group in (rows, inner, columns))
    # Of the ways to add up a long dot product, only `sum` works pairwise, which single precision needs.
    if depth == 1 or (height * width == 1 and depth > 4096 and np.result_type(a, b).char in "fF"):
        whole = labels + "".join(inner)
        product = _aligned(a_labels, a, whole) * _aligned(b_labels, b, whole)
        summed = product if depth == 1 else product.sum(tuple(range(len(labels), len(whole))))
        return labels, summed.reshape([extents[label] for label in labels])
    if height * width == 1 and (batch or not (a.flags.c_contiguous and b.flags.c_contiguous)):
        return labels, np.einsum(f"{a_labels},{b_labels}->{labels}", a, b)
    product = _matrices(a_labels, a, batch, rows, inner) @ _matrices(b_labels, b, batch, inner, columns)
    return labels, product.reshape([extents[label] for label in labels])


def _reduced(labels, array, wanted):
    """A labelled array summed over the labels that are not wanted, with the rest in the order of its memory."""
    if alone := tuple(axis for axis, label in enumerate(labels) if label not in wanted):
        labels, array = [label for label in labels if label in wanted], array.sum(alone)
    order = sorted(range(array.ndim), key=lambda axis: (-abs(array.strides[axis]), array.shape[axis]))
    return "".join(labels[axis] for axis in order), array.transpose(order)


def _aligned(labels, array, whole):
    """A labelled array, ready to broadcast over the labels of `whole`."""
    array = array.transpose([labels.index(label) for label in whole if label in labels])
    return array[tuple(slice(None) if label in labels else None for label in whole)]


def _matrices(labels, array, batch, rows, columns):
    """A labelled array as a stack of matrices that BLAS can read. A copy, if one is needed, moves the longest runs."""
    if rows and (not columns or labels.index(rows[-1]) > labels.index(columns[-1])):
        return _matrices(labels, array, batch, columns, rows).swapaxes(-1, -2)
    array = array.transpose([labels.index(label) for label in batch + rows + columns])
    first, second = len(batch), len(batch) + len(rows)
    height, width = math.prod(array.shape[first:second]), math.prod(array.shape[second:])
    if rows and array.shape[-1] < min(array.shape[second - 1], 8) and not array.flags.c_contiguous:
        flipped = np.moveaxis(array, range(first, second), range(-len(rows), 0))
        return np.ascontiguousarray(flipped).reshape(*array.shape[:first], width, height).swapaxes(-1, -2)
    stack = array.reshape(*array.shape[:first], height, width)
    readable = stack.strides[-1] == stack.itemsize and (height == 1 or stack.strides[-2] >= width * stack.itemsize)
    return stack if readable else np.ascontiguousarray(stack)


def _sum_selected(inputs, output, operands, masks, extents):
    """The slow twin of `_contract`, which forms every term and so can select among them."""
    whole = output + "".join(label for label in extents if label not in output)
    shape = [extents[label] for label in whole]
    arrays = [np.broadcast_to(_aligned(*term, whole), shape) for term in zip(inputs, operands, strict=True)]
    result = np.zeros(shape[: len(output)], np.result_type(*operands))
    for block in _blocks(*shape):
        parts = [array[block] for array in arrays]
        terms = np.where(np.all(parts[-masks:], axis=0), functools.reduce(np.multiply, parts[:-masks]), 0)
        result[block[: len(output)]] += terms.sum(tuple(range(len(output), len(whole))))
    return result


def _to_int(x):
    """A whole real as an integer; the least one, on every machine, if it does not fit or is NaN."""
    return np.where(np.abs(x) < 2.0**63, x, -(2.0**63)).astype(np.int64)[()]


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _polygamma(n, x):
    return special.polygamma(n, x).astype(np.result_type(n, x))[()]
