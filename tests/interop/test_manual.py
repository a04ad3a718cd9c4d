import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text(encoding="utf-8")


@pytest.mark.integration
@pytest.mark.parametrize("package", ["torch", "jax", "scipy", "dask"])
def test_the_example_runs(package, monkeypatch):
    pytest.importorskip(package)
    monkeypatch.setenv("TENSORAD_BACKEND", "numpy")
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (block,) = [block for block in blocks if re.search(rf"^(import|from) {package}", block, re.MULTILINE)]
    exec(block, {})
