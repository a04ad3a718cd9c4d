"""What the compiler did during a block."""

from contextlib import contextmanager

from tensorad import pipeline


@contextmanager
def stages_run():
    """Gives a list that collects the name of each stage but tracing, which may well give a known program."""
    names = []
    with pipeline.observed(lambda name, result, seconds: name == "trace" or names.append(name)):
        yield names
