"""Recovers an image from a shaken, noisy photograph of it, by L-BFGS on a generated gradient."""

import time
from pathlib import Path

import numpy as np
from common import expect, options, panels
from scipy.optimize import minimize
from scipy.signal import correlate2d

import tensorad as ta

loss = ta.load(Path(__file__).with_suffix(".tdsl"))
value_and_grad = ta.value_and_grad(loss, argnums="U")


def test_card(size):
    """A disc, a ring, a chessboard, and bars that grow finer."""
    y, x = np.mgrid[:size, :size] / size
    image = 0.15 + 0.2 * y
    image[np.hypot(x - 0.27, y - 0.27) < 0.18] = 0.9
    image[np.abs(np.hypot(x - 0.27, y - 0.27) - 0.08) < 0.02] = 0.3
    image[(np.abs(x - 0.73) < 0.18) & (np.abs(y - 0.27) < 0.18) & ((x // 0.045 + y // 0.045) % 2 == 0)] = 1
    image[(np.abs(x - 0.5) < 0.42) & (np.abs(y - 0.73) < 0.17) & (np.sin(100 * x**2) > 0)] = 0.8
    return image


def camera_shake(width=13):
    """The point spread function of a camera that moves along an arc."""
    angle = np.linspace(0.3, 3.6, 500)
    psf = np.histogram2d(np.sin(angle) * angle / 3, np.cos(angle), width, [(-1, 1), (-1, 1)])[0]
    return psf / psf.sum()


def psnr(image, truth):
    return -10 * np.log10(np.mean((image - truth) ** 2))


def main():
    chosen = options(__doc__, 256, "pixels along each side")
    truth, psf = test_card(chosen.size), camera_shake()
    photograph = correlate2d(truth, psf, "same") + np.random.default_rng(0).normal(0, 0.01, truth.shape)

    def objective(pixels):
        value, gradient = value_and_grad(pixels.reshape(truth.shape), photograph, psf, weight=0.003)
        return value, gradient.ravel()

    began = time.perf_counter()
    objective(photograph)
    print(Path(__file__).with_suffix(".tdsl").read_text())
    backend = loss.stage(truth, photograph, psf, 0.0).staged.executable.backend
    print(f"differentiated, and built for the {backend.upper()} back end, in {time.perf_counter() - began:.1f} s")

    began = time.perf_counter()
    fit = minimize(objective, photograph.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 150})
    restored = fit.x.reshape(truth.shape)
    print(f"fitted {truth.size} pixels with {fit.nfev} gradients in {time.perf_counter() - began:.1f} s")
    before, after = psnr(photograph, truth), psnr(restored, truth)
    print(f"peak signal to noise: {before:.1f} dB before, {after:.1f} dB after")

    if chosen.picture:
        images = {"original": truth, f"photograph, {before:.1f} dB": photograph, f"restored, {after:.1f} dB": restored}
        with panels(chosen.picture, 3, xticks=[], yticks=[]) as axes:
            for panel, (title, image) in zip(axes, images.items(), strict=True):
                panel.imshow(image, cmap="gray", vmin=0, vmax=1)
                panel.set_title(title)
    expect(after > 30, "the original, to better than 30 dB")


if __name__ == "__main__":
    main()
