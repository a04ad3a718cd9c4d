"""Runs every example in docs/language.md, and holds its tables to the code."""

import re
from pathlib import Path

import numpy as np
import pytest

import tensorad as ta
from tensorad.frontend import draft, ranges, resolve, source, syntax
from tensorad.ir.functions import FUNCTIONS, OPERATORS

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```tdsl\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.splitlines()[0])
def test_example(example):
    if error := re.search(r"^# error: (.*)", example, re.MULTILINE):
        with pytest.raises(ta.CompileError, match=re.escape(error[1])):
            ta.compile(example, backend="numpy")
        return
    kernel = ta.compile(example, backend="numpy")
    calls = re.findall(r"^# >>> (.*)\n# (.*)", example, re.MULTILINE)
    assert calls
    for arguments, outcome in calls:
        keywords = eval(f"dict({arguments})")
        if failure := re.match(r"(\w+Error): (.*)", outcome):
            with pytest.raises(getattr(ta, failure[1]), match=re.escape(failure[2])):
                kernel(**keywords)
            continue
        results = kernel(**keywords)
        for result, expected in zip(
            results if isinstance(results, tuple) else [results], eval(f"[{outcome}]"), strict=True
        ):
            assert np.shape(result) == np.shape(expected)
            np.testing.assert_allclose(result, expected)


def test_every_function_is_listed():
    table = PAGE[PAGE.index("| Group | Functions |") :].split("\n\n")[0]
    assert set(FUNCTIONS) - OPERATORS <= set(re.findall(r"\w+", table))


def test_the_limits_are_those_of_the_code():
    stated = re.findall(r"\| ([\d,]+) \|", PAGE[PAGE.index("| Limit | Value |") :])
    limits = [source.MAX_SOURCE, syntax.MAX_NESTING, draft.MAX_INDICES, resolve.MAX_INLINED, ranges.MAX_EXTENT_DEPTH]
    assert stated == [f"{limit:,}" for limit in limits]
