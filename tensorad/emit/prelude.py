"""Select the part of the C prelude that a piece of emitted code needs.

The headers in `templates/` are read as paragraphs, separated by blank lines. C defines before it uses, so a
`ta_` or `TA_` name belongs to the first paragraph whose code mentions it, and later mentions are dependencies.
"""

import re
from collections.abc import Collection
from functools import cache

from tensorad.templating import template

HEADERS = (
    "vector.h",
    "vector_memory.h",
    "math_integer.h",
    "chunks.h",
    "math_coefficients.h",
    "math_basic.h",
    "math_exp.h",
    "math_trig.h",
    "math_special.h",
)

_NAME = re.compile(r"\b(?:ta|TA)_\w+")
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


def prelude(code: str, outlined: Collection[str] = ()) -> str:
    """The definitions of the prelude's names in `code`, with all that they use, in a valid order.

    The text always holds `ta_real` and the standard headers, and expects `TA_SINGLE` to be defined before it.
    The vector forms of the `outlined` functions are called, where they would be inlined.
    """
    paragraphs, mentions, home = _index()
    needed: set[int] = set()
    pending = ["ta_real", *["TA_OUTLINE"] * bool(outlined), *set(_NAME.findall(code))]
    while pending:
        position = home.get(pending.pop())
        if position is not None and position not in needed:
            needed.add(position)
            pending += mentions[position]
    text = "\n\n".join(paragraphs[position] for position in sorted(needed)) + "\n"
    for name in outlined:
        text = text.replace(f"TA_INLINE ta_vec ta_v{name}(", f"TA_OUTLINE ta_vec ta_v{name}(")
    return text


@cache
def _index() -> tuple[list[str], list[list[str]], dict[str, int]]:
    """The paragraphs, the names that each one mentions, and the paragraph that defines each name."""
    paragraphs = [paragraph for header in HEADERS for paragraph in template(header).strip().split("\n\n")]
    mentions = [_NAME.findall(_COMMENT.sub("", paragraph)) for paragraph in paragraphs]
    home: dict[str, int] = {}
    for position, names in enumerate(mentions):
        for name in names:
            home.setdefault(name, position)
    return paragraphs, mentions, home
