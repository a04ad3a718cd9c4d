"""Source text as people save and paste it."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

from tensorad.errors import CompileError, Span

MAX_SOURCE = 1_000_000
"""The most characters that one kernel may have."""

# Each stands for one character, so that columns stay as the user sees them.
_LOOK_ALIKES = {
    "-": "−–—‐‑‒―⁃˗﹣－",
    "*": "×✕⨯·⋅∙∗•",
    "/": "÷∕⁄",
    "^": "ˆ",
    "|": "∣",
    "≤": "⩽≦",
    "≥": "⩾≧",
    "Σ": "∑",
    "Π": "∏",
    "Δ": "∆",
}
_PLAIN = {ord(fancy): plain for plain, group in _LOOK_ALIKES.items() for fancy in group}
_PLAIN |= {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # the full-width forms of ASCII

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]|\x1a\\Z")
_LINE_END = re.compile("\r{0,2}\n|[\r\x85\u2028\u2029]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def read_source(path: str | os.PathLike[str]) -> str:
    """The text of a UTF-8 file. Any other encoding is a `CompileError` that says so."""
    with Path(path).open("rb") as file:
        data = file.read(4 * MAX_SOURCE + 1)
    if len(data) > 4 * MAX_SOURCE:
        raise _too_long(os.fspath(path))
    hint = "save the file as UTF-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
        raise CompileError(f"{path} is not UTF-8 text: it is UTF-16, UTF-32 or binary", hint=hint)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        before = Source(data[: error.start].decode("utf-8"), os.fspath(path)).lines
        span = Source(data.decode("utf-8", "replace"), os.fspath(path)).span(len(before), len(before[-1]) + 1, 1)
        raise CompileError(f"the file's encoding is not UTF-8 (byte 0x{data[error.start]:02x})", span, hint) from None


def _too_long(file: str) -> CompileError:
    return CompileError(f"{file} has more than {MAX_SOURCE:,} characters", hint="split it into several kernels")


class Source:
    """`lines` are what messages show. `plain` is what the lexer reads, with the same lines and columns."""

    def __init__(self, text: str, file: str) -> None:
        if len(text) > MAX_SOURCE:
            raise _too_long(file)
        text = _LINE_END.sub("\n", _INVISIBLE.sub("", text))
        self.file, self.plain = file, text.translate(_PLAIN)
        self.lines = _UNPRINTABLE.sub("\ufffd", text).split("\n")

    def span(self, line: int, column: int, length: int) -> Span:
        return Span(self.file, line, column, length, self.lines[line - 1])
