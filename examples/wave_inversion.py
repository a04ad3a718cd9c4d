"""Finds the wave speed along a ring from a few sensors' recordings, by differentiating through the simulation."""

from pathlib import Path

import numpy as np
from common import expect, options, panels
from scipy.optimize import minimize

import tensorad as ta

simulate = ta.load(Path(__file__).with_suffix(".tdsl"))


@ta.value_and_grad
def misfit(speed, pulse, sensors, observed):
    return ta.sum((simulate(speed, pulse, sensors, T=observed.shape[0]) - observed) ** 2)


def main():
    chosen = options(__doc__, 200, "cells in the ring")
    x = np.arange(chosen.size) / chosen.size

    def bump(centre, width):
        return np.exp(-(((x - centre) / width) ** 2))

    truth, guess = 0.5 + 0.08 * bump(0.3, 0.06) - 0.06 * bump(0.7, 0.09), np.full(chosen.size, 0.5)
    pulse, sensors = bump(0.5, 0.03), np.arange(8) * chosen.size // 8
    observed = simulate(truth, pulse, sensors, T=3 * chosen.size)
    stable = [(0.2, 0.9)] * chosen.size
    limits = {"maxiter": 300, "ftol": 1e-14}
    fit = minimize(misfit, guess, (pulse, sensors, observed), "L-BFGS-B", jac=True, bounds=stable, options=limits)
    before, after = (np.abs(speed / truth - 1).max() for speed in (guess, fit.x))
    print(f"largest error in the speed: {before:.2%} before, {after:.2%} after {fit.nfev} simulations")

    if chosen.picture:
        with panels(chosen.picture, 2, width=5) as (recordings, speeds):
            recordings.plot(np.arange(len(sensors)) + observed, color="black", linewidth=1)
            recordings.set(title="recordings", xlabel="step", ylabel="sensor")
            speeds.plot(x, truth, color="lightgray", linewidth=6, label="true")
            speeds.plot(x, guess, ":", label="first guess")
            speeds.plot(x, fit.x, label="found")
            speeds.set(title="wave speed", xlabel="position")
            speeds.legend()
    expect(after < 0.01, "the true speed, to 1% in every cell")


if __name__ == "__main__":
    main()
