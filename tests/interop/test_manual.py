import re

import pytest
from support import pages


@pytest.mark.integration
@pytest.mark.parametrize("package", ["torch", "jax", "scipy", "dask"])
def test_the_example_runs(package, monkeypatch):
    pytest.importorskip(package)
    monkeypatch.setenv("TENSORAD_BACKEND", "numpy")
    blocks = pages.blocks("frameworks.md", "python")
    (block,) = [block for block in blocks if re.search(rf"^(import|from) {package}", block, re.MULTILINE)]
    exec(block, {})
