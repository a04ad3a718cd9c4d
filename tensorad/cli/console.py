"""Tables on stdout, and progress on stderr."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

_PATIENCE_ON_A_TERMINAL, _PATIENCE_IN_A_LOG = 0.5, 10.0  # seconds before any progress shows


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> None:
    """The columns named in `right` are aligned to the right."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        columns = zip(header, row, widths, strict=True)
        print("  ".join(cell.rjust(n) if title in right else cell.ljust(n) for title, cell, n in columns).rstrip())


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def duration_text(seconds: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if seconds >= 0.9995 * s), (1e-6, "us"))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Says what is going on if the block takes long: as a running clock on a terminal, and otherwise in one line."""
    stream, finished, start = sys.stderr, threading.Event(), time.monotonic()

    def show() -> None:
        if not stream.isatty():
            if not finished.wait(_PATIENCE_IN_A_LOG):
                print(f"{activity} ...", file=stream, flush=True)
        elif not finished.wait(_PATIENCE_ON_A_TERMINAL):
            for spinner in itertools.cycle("|/-\\"):
                print(f"\r{spinner} {activity}, {time.monotonic() - start:.0f} s", end="", file=stream, flush=True)
                if finished.wait(0.2):
                    break
            print("\r\x1b[K", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
