"""The Smith form and Fourier–Motzkin elimination, beside brute force on seeded random systems."""

import itertools
import random

import numpy as np
import pytest

from tensorad.integer.fourier_motzkin import eliminate
from tensorad.integer.smith import smith_form


def random_matrix(rng):
    """Every third one is rank-deficient, and every other one has a common factor that forces divisibility."""
    rows, columns = rng.randint(1, 3), rng.randint(1, 3)
    matrix = np.array([[rng.randint(-4, 4) for _ in range(columns)] for _ in range(rows)])
    if rows > 1 and rng.random() < 1 / 3:
        matrix[-1] = rng.randint(-2, 2) * matrix[0]
    return matrix * rng.choice([1, 1, 2, 3])


@pytest.mark.parametrize("seed", range(60))
def test_smith_form_gives_exactly_the_solutions(seed):
    rng = random.Random(seed)
    matrix = random_matrix(rng)
    form = smith_form(matrix.tolist())
    left, right, rank = np.array(form.left), np.array(form.right), form.rank
    diagonal = np.zeros_like(matrix)
    diagonal[range(rank), range(rank)] = form.divisors
    assert (left @ matrix @ right == diagonal).all()
    assert rank == np.linalg.matrix_rank(matrix)
    assert round(abs(np.linalg.det(left))) == round(abs(np.linalg.det(right))) == 1

    points = np.array(list(itertools.product(range(-3, 4), repeat=matrix.shape[1])))
    coordinates = np.rint(np.linalg.solve(right, points.T)).astype(int)
    for nudge in range(8):
        beta = matrix @ points[rng.randrange(len(points))] + [nudge % 2 * rng.randint(-1, 1) for _ in matrix]
        turned, divisors = left @ beta, np.array(form.divisors, int)
        solvable = not (turned[:rank] % divisors).any() and not turned[rank:].any()
        on_lattice = solvable & (turned[:rank] // divisors == coordinates[:rank].T).all(axis=1)
        assert (on_lattice == (points @ matrix.T == beta).all(axis=1)).all()
        if solvable:
            assert (matrix @ right[:, :rank] @ (turned[:rank] // divisors) == beta).all()


@pytest.mark.parametrize("seed", range(60))
def test_elimination_is_the_shadow(seed):
    """It loses no integer point; and with unit coefficients on the eliminated variable it adds none."""
    rng, exact = random.Random(seed), seed % 2
    rows = [(0, 0, 1, 4), (0, 0, -1, 4)]
    for _ in range(rng.randint(1, 4)):
        last = rng.randint(-1, 1) if exact else rng.randint(-3, 3)
        rows.append((rng.randint(-3, 3), rng.randint(-3, 3), last, rng.randint(-2, 6)))
    shadow = eliminate(rows, 2)
    assert not any(row[2] for row in shadow)

    def holds(system, point):
        return all(np.dot(row, (*point, 1)) >= 0 for row in system)

    for point in itertools.product(range(-4, 5), repeat=2):
        covered = any(holds(rows, (*point, z)) for z in range(-4, 5))
        assert holds(shadow, (*point, 0)) == covered or (not exact and not covered)
