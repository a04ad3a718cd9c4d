"""Runs every example in docs/language.md, and holds its tables to the code."""

import re

import numpy as np
import pytest
from support import pages

import tensorad as ta
from tensorad.ir.functions import FUNCTIONS, OPERATORS

PAGE = pages.text_of("language.md")
EXAMPLES = pages.blocks("language.md", "tdsl")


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
