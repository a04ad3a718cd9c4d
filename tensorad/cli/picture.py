"""A coloured pattern as text or as a PNG file. In a large one, each cell stands for a block of entries."""

from __future__ import annotations

import colorsys
import math
import string
import struct
import zlib

import numpy as np

from tensorad.sparse.arrays import Integers, entry_rows
from tensorad.sparse.coloring import Coloring

_TEXT_CELLS, _PIXELS = 50, 1000
_MARKS = string.digits + string.ascii_letters
_HUES = 256
_GOLDEN = (math.sqrt(5) - 1) / 2  # steps of this size round the colour wheel stay far apart


def text(coloring: Coloring) -> str:
    cells, block = _cells(coloring, _TEXT_CELLS)
    lines = [" ".join("." if color < 0 else _MARKS[color % len(_MARKS)] for color in row) for row in cells]
    return "\n".join([*lines, f"(each cell is a block of {block} x {block})"] if block > 1 else lines)


def png(coloring: Coloring) -> bytes:
    cells, _ = _cells(coloring, _PIXELS)
    zoom = _PIXELS // max(cells.shape)
    palette = [*(colorsys.hsv_to_rgb((0.6 + n * _GOLDEN) % 1, 0.8, 0.85 - n % 3 / 6) for n in range(_HUES)), (1, 1, 1)]
    pixels = (255 * np.array(palette)).astype(np.uint8)[np.where(cells < 0, _HUES, cells % _HUES)]
    pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
    height, width, _ = pixels.shape
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),  # 8-bit RGB
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)),
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def _cells(coloring: Coloring, most: int) -> tuple[Integers, int]:
    """The colour of some entry in each square block, or -1; and the side of a block."""
    pattern = coloring.pattern
    block = max(1, -(-max(pattern.shape) // most))
    cells = np.full([max(1, -(-extent // block)) for extent in pattern.shape], -1)
    cells[entry_rows(pattern) // block, pattern.indices // block] = coloring.entry_colors()
    return cells, block
