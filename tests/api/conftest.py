import pytest


@pytest.fixture(autouse=True)
def numpy_by_default(monkeypatch):
    """What is tested here is the same for both back ends, and NumPy builds nothing. Tests of C ask for it."""
    monkeypatch.setenv("TENSORAD_BACKEND", "numpy")
