"""What the compiler did during a block."""

from contextlib import contextmanager

from tensorad import pipeline


@contextmanager
def stages_run():
    """Gives a list that collects the name of each stage."""
    names = []
    with pipeline.observed(lambda name, result, seconds: names.append(name)):
        yield names
