from pathlib import Path

import numpy as np
import pytest

from tensorad.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which has a convolution and arguments for it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TENSORAD_DEBUG", raising=False)
    Path("conv.tdsl").write_text("input X[N], W[K]\nY[i] = sum_k X[i+k]*W[k]\n")
    np.save("x.npy", [1.0, 2, 4, 8])
    np.save("w.npy", [1.0, 10])
    return tmp_path


@pytest.fixture
def tensorad(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*words):
        status = main(words)
        output, errors = capsys.readouterr()
        assert (status, errors) == (0, "")
        return output

    return run


@pytest.fixture
def refused(capsys, folder):
    """Runs a command that must fail cleanly and change no file, and gives its message."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    def run(*words):
        before = contents()
        status = main(words)
        errors = capsys.readouterr().err
        assert status in (1, 2), errors
        assert "Traceback" not in errors
        assert contents() == before
        return errors

    return run
