"""Fits a mixture of Gaussians with full covariances by maximum likelihood."""

from pathlib import Path

import numpy as np
from common import expect, options, panels
from scipy.optimize import minimize
from scipy.special import softmax

import tensorad as ta

value_and_grad = ta.value_and_grad(ta.load(Path(__file__).with_suffix(".tdsl")), argnums=("logit", "centre", "Q"))

WEIGHTS = np.array([0.5, 0.3, 0.2])
CENTRES = np.array([[-2.0, 0.0], [1.0, 2.0], [2.0, -1.5]])
COVARIANCES = np.array([[[1.0, 0.6], [0.6, 0.8]], [[0.9, -0.4], [-0.4, 0.4]], [[0.3, 0.0], [0.0, 0.6]]])


def unpack(parameters):
    logit, centre, q = np.split(parameters, [3, 9])
    return logit, centre.reshape(3, 2), q.reshape(3, 2, 2)


def main():
    chosen, rng = options(__doc__, 20000, "points"), np.random.default_rng(0)
    counts = rng.multinomial(chosen.size, WEIGHTS)
    points = np.concatenate(list(map(rng.multivariate_normal, CENTRES, COVARIANCES, counts)))

    def objective(parameters):
        value, gradients = value_and_grad(*unpack(parameters), points)
        return value, np.concatenate(gradients, axis=None)

    start = np.concatenate([np.zeros(3), [-1, 0, 0, 1, 1, -1], np.zeros(12)])
    fit = minimize(objective, start, jac=True, method="BFGS")
    logit, centres, q = unpack(fit.x)
    roots = np.linalg.inv(np.tril(q, -1) + np.exp(q) * np.eye(2))
    found = softmax(logit), centres, roots @ roots.mT
    print(f"negative log-likelihood: {objective(start)[0]:.4f} before, {fit.fun:.4f} after {fit.nfev} gradients")
    for weight, centre, covariance in zip(*found, strict=True):
        print(f"weight {weight:.2f}, centre {centre.round(2).tolist()}, covariance {covariance.round(2).tolist()}")

    if chosen.picture:
        angle = np.linspace(0, 2 * np.pi, 100)
        with panels(chosen.picture, 1, width=5, aspect="equal", title="two standard deviations") as panel:
            panel.plot(*points.T, ".", color="gray", markersize=1)
            for centre, root in zip(centres, roots, strict=True):
                panel.plot(*(centre[:, None] + 2 * root @ [np.cos(angle), np.sin(angle)]))
    error = max(np.abs(a - b).max() for a, b in zip(found, (WEIGHTS, CENTRES, COVARIANCES), strict=True))
    expect(error < 8 / np.sqrt(chosen.size), "the mixture that drew the points, within sampling error")


if __name__ == "__main__":
    main()
