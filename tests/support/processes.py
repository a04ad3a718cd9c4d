"""Running Python in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def start(script, **environment):
    """A process that runs the script, with `support` importable and these variables set."""
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)}
    variables.update({name: str(value) for name, value in environment.items()})
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    """What it printed, once it has ended cleanly and with nothing on stderr."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output.strip()


def run(script, **environment):
    return finish(start(script, **environment))
