"""Relaxes a shaken cluster of Lennard-Jones atoms by Newton's method, with generated Hessian-vector products."""

import itertools
from pathlib import Path

import numpy as np
from common import expect, options, panels
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

import tensorad as ta

energy = ta.load(Path(__file__).with_suffix(".tdsl"))

LOWEST_ENERGIES = {13: -44.326801, 55: -279.248470, 147: -876.461207}  # each is that of a Mackay icosahedron


@ta.kernel
def objective(coordinates):
    return energy(coordinates.reshape(-1, 3))


def icosahedron(shells):
    """Atoms on the faces of nested icosahedra, about one bond apart."""
    golden = (1 + 5**0.5) / 2
    corners = np.array([np.roll([0, a, b], turn) for a in (-1, 1) for b in (-golden, golden) for turn in range(3)])
    faces = [face for face in itertools.combinations(corners, 3) if np.allclose(pdist(face), 2)]
    steps = np.array([each for each in itertools.product(range(shells + 1), repeat=3) if sum(each) <= shells])
    return 0.56 * np.unique(np.concatenate([steps @ face for face in faces]).round(9), axis=0)


def main():
    chosen = options(__doc__, 3, "shells around the central atom", choices=(1, 2, 3))
    start = icosahedron(chosen.size)
    start += np.random.default_rng(0).normal(0, 0.08, start.shape)
    fit = minimize(ta.value_and_grad(objective), start.ravel(), jac=True, hessp=ta.hvp(objective), method="trust-ncg")
    relaxed, known = fit.x.reshape(-1, 3), LOWEST_ENERGIES[len(start)]
    print(f"{len(start)} atoms: energy {energy(start):.6f} before, {fit.fun:.6f} after {fit.nit} Newton steps")

    if chosen.picture:
        with panels(chosen.picture, 2, projection="3d") as axes:
            for panel, title, atoms in zip(axes, ("shaken", "relaxed"), (start, relaxed), strict=True):
                panel.scatter(*atoms.T, s=200, c=np.linalg.norm(atoms, axis=1), edgecolors="black")
                panel.set(title=f"{title}, energy {energy(atoms):.2f}", aspect="equal")
                panel.set_axis_off()
    expect(abs(fit.fun - known) < 1e-5, f"the lowest known energy, {known}")


if __name__ == "__main__":
    main()
