"""An empty disk cache for each test."""

import pytest


@pytest.fixture(autouse=True)
def entry_directory(tmp_path, monkeypatch):
    """The directory of the cache's entries, which does not exist yet."""
    monkeypatch.setenv("CARDIAX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "entries"
