import pickle

import numpy as np
import pytest
from support import processes

import tensorad as ta


def test_kernels_and_derivatives_display_as_mathematics():
    traced = ta.kernel(lambda x: ta.sum(lambda i: x[i] ** 2), backend="numpy")
    assert traced._repr_latex_() is None  # Jupyter then shows its repr
    traced(np.ones(2))
    text = ta.compile("L = sum_i sqrt(x[i])")
    for kernel, part in [(traced, r"\sum"), (text, r"\sqrt"), (ta.grad(text), r"\sqrt")]:
        latex = kernel._repr_latex_()
        assert latex.startswith("$$") and latex.endswith("$$") and part in latex


def test_a_derivative_of_a_closure_runs_in_another_process(tmp_path):
    scale = np.array([1.0, 2.0])
    (tmp_path / "kernel").write_bytes(pickle.dumps(ta.grad(lambda x: ta.sum(scale * x**2))))
    script = f"""
        import pickle, numpy
        with open({str(tmp_path / "kernel")!r}, "rb") as file:
            print(pickle.load(file)(numpy.ones(2)))
    """
    assert processes.run(script, TENSORAD_BACKEND="numpy") == "[2. 4.]"


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"needs torch.*\[torch\] extra"):
        ta.to_torch(ta.compile("y = x"))
