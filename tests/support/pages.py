"""The pages of the manual, and running their examples."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tensorad.cli import main

DOCS = Path(__file__).parents[2] / "docs"


def text_of(page):
    return (DOCS / page).read_text(encoding="utf-8")


def blocks(page, language):
    """The contents of each block of code in that language."""
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def check_python(page):
    """That its `>>>` lines give what it says."""
    failed, attempted = doctest.testfile(str(DOCS / page), module_relative=False, encoding="utf-8")
    assert attempted and not failed


def check_console(page, capsys):
    """That its `$` lines, run in the current folder, print what it says, where `...` stands for anything."""
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    assert steps
    for command, _, expected in (step.partition("\n") for step in steps):
        program, *words = shlex.split(command)
        if program == "tensorad":
            status = main(words)
            output, errors = capsys.readouterr()
            assert (status, errors) == (0, ""), f"$ {command}\n{errors}"
        elif program == "python":
            output = subprocess.check_output([sys.executable, *words], text=True)
        else:
            output = subprocess.check_output(command, shell=True, text=True)
        assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), f"$ {command}\n{output}"
