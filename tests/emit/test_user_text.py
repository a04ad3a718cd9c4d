"""No comment, message, name or path becomes code in anything that is emitted."""

import ast
import re
import subprocess
from pathlib import Path

import pytest

import tensorad as ta

# Each would end a comment or a string in some target, and leave LOOSE outside it.
BREAKERS = ["*/ LOOSE /*", '""" LOOSE """', "''' LOOSE '''", '"]; LOOSE [a="', "}\\LOOSE{", "a\nLOOSE\n", "??/", "\\"]


@pytest.fixture(params=BREAKERS)
def kernel(request, tmp_path):
    line = request.param.replace("\n", " ")
    path = Path(tmp_path, request.param.replace("/", "") + ".tdsl")
    message = line.replace('"', "'")
    path.write_text(f'# {line}\ninput x[N]\nrequire N > 1, "{message} "\ny[i] = 2*x[i]  # {line}\n', encoding="utf-8")
    return ta.load(path)


def test_text_stays_text(kernel):
    code = kernel.source("c")
    assert not re.search(r"\bLOOSE\b", re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', "", code, flags=re.DOTALL))
    subprocess.run(["cc", "-std=c11", "-Werror", "-fsyntax-only", "-xc", "-"], input=code.encode(), check=True)

    names = {node.id for node in ast.walk(ast.parse(kernel.source("numpy"))) if isinstance(node, ast.Name)}
    assert "LOOSE" not in names
    assert "\\LOOSE" not in kernel.source("latex")
    assert not re.search(r"\bLOOSE\b", re.sub(r'"(?:\\.|[^"\\])*"', "", kernel.source("dot"), flags=re.DOTALL))
    assert ta.compile(kernel.source("tdsl"), backend="numpy")([1.0, 2]).tolist() == [2, 4]
