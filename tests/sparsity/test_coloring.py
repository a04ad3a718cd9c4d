"""Colourings against their definitions, checked by brute force."""

import itertools

import numpy as np
import pytest
import scipy.sparse

from tensorad.errors import OptionError, ShapeError
from tensorad.sparse import greedy
from tensorad.sparse.coloring import KINDS, color


def separates_columns(dense, colors):
    return all(len(set(colors[row])) == row.sum() for row in dense)


def edges(dense):
    return [(i, j) for i, j in zip(*np.nonzero(dense), strict=True) if i != j]


def is_proper(dense, colors):
    return all(colors[i] != colors[j] for i, j in edges(dense))


def is_star(dense, colors):
    paths = (
        (a, b, c, d)
        for b, c in edges(dense)
        for a in np.flatnonzero(dense[b])
        for d in np.flatnonzero(dense[c])
        if len({a, b, c, d}) == 4
    )
    return is_proper(dense, colors) and all(len(set(colors[list(path)])) > 2 for path in paths)


def is_acyclic(dense, colors):
    for pair in itertools.combinations(set(colors), 2):
        members = np.isin(colors, pair)
        graph = (dense & ~np.eye(len(dense), dtype=bool))[members][:, members]
        while len(graph) and (inner := graph.sum(axis=0) > 1).sum() < len(graph):
            graph = graph[inner][:, inner]
        if len(graph):
            return False
    return is_proper(dense, colors)


def is_bicoloring(dense, columns, rows):
    return all(
        (columns[j] >= 0 and (columns[dense[i]] == columns[j]).sum() == 1)
        or (rows[i] >= 0 and (rows[dense[:, j]] == rows[i]).sum() == 1)
        for i, j in zip(*np.nonzero(dense), strict=True)
    )


VALIDATORS = {
    "column": lambda dense, coloring: separates_columns(dense, coloring.colors),
    "row": lambda dense, coloring: separates_columns(dense.T, coloring.colors),
    "star": lambda dense, coloring: is_star(dense, coloring.colors),
    "acyclic": lambda dense, coloring: is_acyclic(dense, coloring.colors),
    "bi": lambda dense, coloring: is_bicoloring(dense, coloring.column_colors, coloring.row_colors),
}


def random_matrix(rng, symmetric):
    rows, columns = rng.integers(0, 22, 2)
    shape = (rows, rows if symmetric else columns)
    present = rng.random(shape) < rng.choice([0.03, 0.1, 0.3])
    present[rng.random(shape[0]) < 0.05] = True
    present[:, rng.random(shape[1]) < 0.05] = True
    matrix = present * rng.uniform(1, 2, shape)
    return matrix + matrix.T if symmetric else matrix


def recovered(coloring, matrix):
    forward, reverse = matrix @ coloring.column_seeds(), coloring.row_seeds() @ matrix
    return coloring.decompress(*{"row": [reverse], "bi": [forward, reverse]}.get(coloring.kind, [forward]))


def check_random_matrices(kind, order, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        matrix = random_matrix(rng, kind in ("star", "acyclic"))
        coloring = color(scipy.sparse.coo_array(matrix), kind, order)
        assert VALIDATORS[kind](matrix != 0, coloring)
        assert set(coloring.colors) - ({-1} if kind == "bi" else set()) == set(range(coloring.count))
        np.testing.assert_allclose(recovered(coloring, matrix).toarray(), matrix)


def arrow(n, hub=0):
    everyone, hubs = np.arange(n), np.full(n, hub)
    pairs = np.concatenate([everyone, everyone, hubs]), np.concatenate([everyone, hubs, everyone])
    return scipy.sparse.csr_array((np.ones(3 * n), pairs))


def band(n, width):
    return scipy.sparse.diags_array([1.0] * (2 * width + 1), offsets=range(-width, width + 1), shape=(n, n))


def test_validators_reject_bad_colorings():
    path, cycle = band(4, 1).toarray() != 0, np.roll(np.eye(4, dtype=bool), 1, 0)
    alternating = np.array([0, 1, 0, 1])
    assert is_acyclic(path, alternating)
    assert not is_star(path, alternating)
    assert not is_acyclic(cycle | cycle.T, alternating)
    assert not separates_columns(path, alternating)
    assert not is_bicoloring(path, alternating, np.full(4, -1))


@pytest.mark.parametrize("order", [*greedy.ORDERS, None])
@pytest.mark.parametrize("kind", KINDS)
def test_colorings_are_valid_and_decompress(kind, order):
    check_random_matrices(kind, order, 20)


@pytest.mark.parametrize("kind", KINDS)
def test_coloring_works_without_a_compiler(kind, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    check_random_matrices(kind, "smallest-last", 8)


def test_long_rows_get_the_first_free_color(monkeypatch):
    rng = np.random.default_rng(1)
    dense = rng.random((60, 700)) < rng.choice([0.005, 0.1, 0.6], (60, 1), p=[0.8, 0.15, 0.05])
    assert all(separates_columns(dense, color(dense, order=order).colors) for order in greedy.ORDERS)
    compiled = color(dense, order="natural").colors
    monkeypatch.setenv("CC", "no-such-compiler")
    np.testing.assert_array_equal(compiled, color(dense).colors)


def test_orders_follow_their_definitions():
    dense = np.random.default_rng(2).random((30, 40)) < 0.08
    graph = (dense.T @ dense) & ~np.eye(40, dtype=bool)
    first, last, incidence = (greedy.column_order(scipy.sparse.csr_array(dense), each) for each in greedy.ORDERS[1:])
    assert all(sorted(order) == list(range(40)) for order in (first, last, incidence))
    assert (np.diff(graph.sum(axis=0)[first]) <= 0).all()
    for n in range(40):
        remaining = graph[np.ix_(last[: n + 1], last[: n + 1])].sum(axis=0)
        assert remaining[-1] == remaining.min()
        placed = graph[np.ix_(incidence[:n], incidence[n:])].sum(axis=0)
        assert placed[0] == placed.max()


@pytest.mark.parametrize(("n", "hub"), [(6, 0), (6, 5), (50, 20), (200_000, 0)])
def test_an_arrow_needs_few_products(n, hub):
    counts = {kind: color(arrow(n, hub), kind).count for kind in KINDS}
    assert counts == {"column": n, "row": n, "star": 2, "acyclic": 2, "bi": 3}


def test_substitution_saves_colors_on_a_band():
    matrix = band(3000, 3)
    assert [color(matrix, kind).count for kind in ("column", "star", "acyclic")] == [7, 7, 4]
    assert abs(recovered(color(matrix, "acyclic"), matrix) - matrix).max() < 1e-9


def test_stored_zeros_count_and_the_argument_is_left_alone():
    matrix = scipy.sparse.csr_matrix(([0.0, 1.0, -1.0], [1, 0, 0], [0, 3]), (1, 2))
    assert color(matrix).count == 2
    assert matrix.indices.tolist() == [1, 0, 0]


@pytest.mark.parametrize("kind", ["star", "acyclic"])
def test_symmetric_colorings_refuse_other_patterns(kind):
    with pytest.raises(ShapeError, match=r"symmetric.*\(0, 1\)"):
        color(np.triu(np.ones((3, 3))), kind)
    with pytest.raises(ShapeError, match="square"):
        color(np.ones((2, 3)), kind)


def test_bad_arguments_are_named():
    with pytest.raises(OptionError, match="column, row"):
        color(np.eye(2), "columns")
    with pytest.raises(OptionError, match="smallest_last"):
        color(np.eye(2), order="random")
    with pytest.raises(ShapeError, match="matrix"):
        color([1, 0])
    with pytest.raises(ShapeError, match="valid"):
        color(scipy.sparse.csr_array(([1.0], [7], [0, 1]), (1, 2)))
    with pytest.raises(ShapeError, match=r"\(2, 1\)"):
        color(np.eye(2)).decompress(np.eye(2))
