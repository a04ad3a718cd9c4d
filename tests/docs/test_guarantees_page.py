"""Holds the tables in docs/guarantees.md to the code."""

import re
from pathlib import Path

import tensorad
from tensorad.frontend import draft, ranges, resolve, scopes, source, syntax
from tensorad.integer import presburger
from tensorad.runtime import toolchain

PAGE = (Path(__file__).parents[2] / "docs" / "guarantees.md").read_text(encoding="utf-8")


def test_the_limits_are_those_of_the_code():
    stated = re.findall(r"\| ([\d,]+) \| `\w+Error`", PAGE)
    limits = [
        *(source.MAX_SOURCE, syntax.MAX_NESTING, draft.MAX_INDICES, scopes.MAX_GUARDS, resolve.MAX_INLINED),
        *(ranges.MAX_EXTENT_DEPTH, ranges.MAX_HALVINGS, presburger.MAX_OPERATIONS, presburger.MAX_UNANSWERED),
        *(toolchain.MAX_SOURCE_MB, toolchain.MAX_BUILD_SECONDS),
    ]
    assert stated == [f"{limit:,}" for limit in limits]


def test_every_environment_variable_is_listed():
    code = "".join(path.read_text(encoding="utf-8") for path in Path(tensorad.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'"(TENSORAD_\w+)"', code)) == set(re.findall(r"^\| `(TENSORAD_\w+)`", PAGE, re.MULTILINE))
