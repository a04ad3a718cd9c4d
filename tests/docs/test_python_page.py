"""The examples in docs/python.md do what it says, and the functions that it lists can be traced."""

import operator
import re

import numpy as np
from support import pages

from tensorad.frontend.tracer.value import IMPLEMENTATIONS


def test_the_examples(monkeypatch):
    monkeypatch.setenv("TENSORAD_BACKEND", "numpy")
    pages.check_python("python.md")


def test_the_listed_numpy_functions():
    rows = re.findall(r"^\| (?:reductions|products|rearranging) \| `(.*)` \|", pages.text_of("python.md"), re.M)
    assert len(rows) == 3
    for name in " ".join(rows).split():
        assert name in IMPLEMENTATIONS or operator.attrgetter(name)(np) in IMPLEMENTATIONS, name
