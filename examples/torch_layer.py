"""Trains a PyTorch model around a custom layer, until it finds the shape with which some images were dilated."""

from pathlib import Path

import numpy as np
import torch
from common import expect, options, panels
from scipy.ndimage import grey_dilation

import tensorad as ta

dilate = ta.to_torch(ta.load(Path(__file__).with_suffix(".tdsl")))


class Dilation(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.shape = torch.nn.Parameter(torch.zeros(width, width))

    def forward(self, images):
        return dilate(images, self.shape)


def main():
    chosen = options(__doc__, 64, "pixels along each side")
    torch.manual_seed(0)
    y, x = np.mgrid[-2:3, -2:3]
    truth = -0.4 * np.abs(np.hypot(x, y) - 1.5) + 0.1 * x  # a tilted ring
    images = torch.randn(64, chosen.size, chosen.size)
    dilated = grey_dilation(images.numpy(), structure=truth[None, ::-1, ::-1])[:, 2:-2, 2:-2]
    targets = torch.tanh(torch.from_numpy(dilated) - 2)

    model = torch.nn.Sequential(Dilation(5), torch.nn.Tanh())
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for epoch in range(41):
        for batch in torch.randperm(len(images)).split(16):
            loss = torch.nn.functional.mse_loss(model(images[batch] - 2), targets[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        if epoch % 10 == 0:
            print(f"epoch {epoch:2}: loss {loss.item():.2e}")
    learnt = model[0].shape.detach().numpy()

    if chosen.picture:
        with panels(chosen.picture, 2, xticks=[], yticks=[]) as axes:
            for panel, title, shape in zip(axes, ("true shape", "learnt shape"), (truth, learnt), strict=True):
                panel.imshow(shape, vmin=truth.min(), vmax=truth.max())
                panel.set_title(title)
    expect(np.abs(learnt - truth).max() < 0.01, "the true shape, to 0.01 in every element")


if __name__ == "__main__":
    main()
