import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import processes

from tensorad import pipeline
from tensorad.cli import COMMANDS, console, main
from tensorad.version import __version__

TENSORAD = [sys.executable, "-m", "tensorad"]


def test_version():
    assert subprocess.check_output([*TENSORAD, "--version"], text=True) == f"tensorad {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(tensorad, command):
    assert command in tensorad("--help")
    assert f"examples:\n  tensorad {command}" in tensorad(command, "--help")


def test_help_loads_no_library():
    script = """
        import sys
        from tensorad.cli import main
        main(["--help"]), main(["compile", "--help"])
        print("loaded", sorted({"numpy", "scipy", "sympy", "islpy", "lark", "jinja2"} & set(sys.modules)))
    """
    assert processes.run(script).endswith("loaded []")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "usage: tensorad"),
        (["frob"], "invalid choice"),
        (["diff"], "required"),
        (["diff", "missing.tdsl"], "missing.tdsl"),
        (["diff", "."], "directory"),
        (["diff", "x.npy"], "UTF-8"),
        (["diff", "conv.tdsl", "--wrt", "Z"], "there is no input 'Z'; the choices are: X, W"),
        (["diff", "conv.tdsl", "--wrt", "X,"], "empty item"),
        (["check", "conv.tdsl", "--size", "M=3"], "there is no size 'M'"),
        (["check", "conv.tdsl", "--size", "N=3", "--size", "N=4"], "both 3 and 4"),
        *((["check", "conv.tdsl", "--size", bad], "whole number") for bad in ("N", "N=-1", "N=1.5", "N=nan", "N=1e99")),
    ],
)
def test_bad_usage(refused, words, message):
    assert message in refused(*words)


@pytest.mark.parametrize("command", ["compile", "diff", "run", "check", "bench"])
def test_a_mistake_in_the_formula_is_shown_with_its_place(refused, command):
    Path("blur.tdsl").write_text("\nY[i] = X[i-1] + X[i]\n")
    message = refused(command, "blur.tdsl")
    assert message.startswith("blur.tdsl:2:8: ")
    assert "^^^" in message


@pytest.mark.parametrize(
    ("error", "status", "message"), [(KeyboardInterrupt, 130, ""), (KeyError, 70, "tensorad: int")]
)
def test_an_interrupt_or_a_fault_leaves_no_traceback(monkeypatch, capsys, error, status, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(pipeline, "c_library", fail)
    assert main(["compile", "conv.tdsl", "-o", "build"]) == status
    assert capsys.readouterr().err[:13] == message
    assert not Path("build").exists()


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*TENSORAD, "diff", "conv.tdsl"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_closed_stdout_is_no_error(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["diff", "conv.tdsl"]) == 0


def test_long_work_reports_progress(monkeypatch):
    monkeypatch.setattr(console, "_PATIENCE_ON_A_TERMINAL", 0)
    screen, terminal = os.openpty()
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        with console.progress("compiling"):
            assert b"compiling, 0 s" in shown.read(100)


def test_the_cache_is_shown_and_cleared(tensorad, monkeypatch, folder):
    monkeypatch.setenv("TENSORAD_CACHE_DIR", str(folder / "store"))
    tensorad("diff", "conv.tdsl")
    assert ": 2 entries" in tensorad("cache")
    assert tensorad("cache", "clear").startswith("removed 2 entries")
    assert ": 0 entries" in tensorad("cache", "show")
