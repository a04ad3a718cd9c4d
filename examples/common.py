"""What the examples share: their options, their pictures, and the check of their answers."""

import argparse
from contextlib import contextmanager
from pathlib import Path


def options(description, size, meaning, choices=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=size, choices=choices, help=f"{meaning} (default: {size})")
    parser.add_argument("--picture", type=Path, metavar="FILE", help="draw the result; needs Matplotlib")
    return parser.parse_args()


@contextmanager
def panels(path, count, width=4, **options):
    """Axes side by side, which are saved when the block ends."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width * count, 4), layout="constrained")
    yield figure.subplots(1, count, subplot_kw=options)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    print(f"wrote {path}")


def expect(holds, answer):
    if not holds:
        raise SystemExit(f"not reached: {answer}")
    print(f"reached: {answer}")
