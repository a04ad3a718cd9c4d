import os


def pytest_configure(config):
    """Tests keep what they compile between runs, but out of the user's own cache."""
    if hasattr(config, "cache"):
        os.environ.setdefault("TENSORAD_CACHE_DIR", str(config.cache.mkdir("tensorad")))
