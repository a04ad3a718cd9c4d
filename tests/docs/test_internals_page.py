"""The examples in docs/internals.md do what it says, and its map is that of the code."""

import re
from pathlib import Path

from support import pages, processes

import tensorad

PAGE = "internals.md"

WITH_NEW_FUNCTION = """
import numpy as np
from tensorad.emit import prelude
from tensorad.ir import functions

exec({row!r}, vars(functions))
prelude.HEADERS += ({header!r},)

import tensorad as ta

x = np.linspace(-3, 3, 41)
for backend in ("c", "numpy"):
    kernel = ta.compile("y[i] = softsign(x[i] + 1) + softsign(c)", backend)
    np.testing.assert_allclose(kernel(x, 1.0), (x + 1) / (1 + abs(x + 1)) + 0.5)
ta.check_grads(ta.kernel(lambda x: ta.softsign(x), "numpy"), (x + 0.05,), order=2)
assert all("softsign" in kernel.source(target) for target in ("tdsl", "latex", "dot"))
"""


def test_the_worked_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pages.check_console(PAGE, capsys)


def test_the_stages():
    pages.check_python(PAGE)


def test_a_scalar_function_is_one_row_and_its_c(tmp_path):
    (row,) = [block for block in pages.blocks(PAGE, "python") if "_row(" in block]
    header = tmp_path / "softsign.h"
    header.write_text(*pages.blocks(PAGE, "c"))
    processes.run(WITH_NEW_FUNCTION.format(row=row, header=str(header)))


def test_the_map_lists_every_part():
    cells = re.findall(r"^\| (`.*?) \|", pages.text_of(PAGE), re.MULTILINE)
    parts = {path.stem for path in Path(tensorad.__file__).parent.iterdir() if path.suffix in ("", ".py")}
    assert set(re.findall(r"\w+", " ".join(cells))) == {part for part in parts if part[0] != "_"} - {"templates"}
