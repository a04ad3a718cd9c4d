"""The examples in docs/python.md do what it says, and the functions that it lists can be traced."""

import doctest
import operator
import re
from pathlib import Path

import numpy as np

from tensorad.frontend.tracer.value import IMPLEMENTATIONS

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples(monkeypatch):
    monkeypatch.setenv("TENSORAD_BACKEND", "numpy")
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert attempted and not failed


def test_the_listed_numpy_functions():
    rows = re.findall(r"^\| (?:reductions|products|rearranging) \| `(.*)` \|", PAGE.read_text(encoding="utf-8"), re.M)
    assert len(rows) == 3
    for name in " ".join(rows).split():
        assert name in IMPLEMENTATIONS or operator.attrgetter(name)(np) in IMPLEMENTATIONS, name
