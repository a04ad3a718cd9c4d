"""What the compiler did during a block."""

import sys
from contextlib import contextmanager

from tensorad import pipeline


@contextmanager
def stages_run():
    """Gives a list that collects the name of each stage but tracing, which may well give a known program."""
    names = []
    with pipeline.observed(lambda name, result, seconds: name == "trace" or names.append(name)):
        yield names


def calls_made(function, *arguments):
    """A measure of work that does not depend on the machine's load."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return count
