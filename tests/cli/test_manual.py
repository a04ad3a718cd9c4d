"""The commands in docs/cli.md print what it says, where `...` stands for anything."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"


def test_the_manual(tensorad):
    sessions = "".join(re.findall(r"```console\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL))
    steps = [step.partition("\n") for step in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:]]
    assert len(steps) > 8
    for command, _, expected in steps:
        program, *words = shlex.split(command)
        if program == "tensorad":
            output = tensorad(*words)
        elif program == "python":
            output = subprocess.check_output([sys.executable, *words], text=True)
        else:
            output = subprocess.check_output(command, shell=True, text=True)
        assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), f"$ {command}\n{output}"
