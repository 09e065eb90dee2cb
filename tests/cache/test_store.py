"""The directory of entries: its location, permissions, size limit and failures."""

import errno
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cardiax
from cardiax._cache.store import open_cache


def test_entry_is_specific_to_key_namespace_and_version(monkeypatch):
    open_cache("first").put("key", b"value")
    assert open_cache("first").get("key") == b"value"
    assert open_cache("first").get("other") is None
    assert open_cache("second").get("key") is None
    monkeypatch.setattr(cardiax, "__version__", "99.0")
    assert open_cache("first").get("key") is None


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies to Linux")
def test_default_directory_is_in_user_cache_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("CARDIAX_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert open_cache("test").directory == tmp_path / "cardiax" / "entries"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_directory_is_private_or_unused(entry_directory, caplog):
    assert open_cache("test") is not None
    assert stat.S_IMODE(entry_directory.stat().st_mode) == 0o700
    entry_directory.chmod(0o770)
    assert open_cache("test") is None
    assert open_cache("test") is None
    assert caplog.text.count("Other users can access") == 1


@pytest.mark.parametrize(("max_size_mb", "is_invalid"), [("0", False), ("2 GB", True)])
def test_zero_or_invalid_size_disables_cache(
    entry_directory, monkeypatch, caplog, max_size_mb, is_invalid
):
    monkeypatch.setenv("CARDIAX_CACHE_MAX_MB", max_size_mb)
    assert open_cache("test") is None
    assert not entry_directory.parent.exists()
    assert ("CARDIAX_CACHE_MAX_MB must be" in caplog.text) == is_invalid


def test_eviction_bounds_size_and_keeps_recently_used_entries(entry_directory, monkeypatch):
    monkeypatch.setenv("CARDIAX_CACHE_MAX_MB", "1")
    disk_cache = open_cache("test")
    unrelated_path = entry_directory / "notes.txt"
    unrelated_path.touch()
    value = bytes(40_000)
    disk_cache.put("used", value)
    for index in range(40):
        for path in entry_directory.iterdir():  # The clock may not advance between iterations.
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert disk_cache.get("used") == value
        disk_cache.put(str(index), value)
        assert sum(path.stat().st_size for path in entry_directory.iterdir()) <= 10**6
    disk_cache.put("oversized", bytes(10**6))
    assert disk_cache.get("oversized") is None
    assert disk_cache.get("0") is None
    assert disk_cache.get("39") == value
    assert unrelated_path.exists()


def test_full_disk_leaves_no_partial_entry(entry_directory, monkeypatch):
    def write_partially(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    open_cache("test").put("key", b"value")
    assert list(entry_directory.iterdir()) == []


def test_concurrent_writers_leave_complete_entries():
    values = [bytes([index]) * 100_000 for index in range(16)]

    def write_and_read(value):
        open_cache("test").put("key", value)
        return open_cache("test").get("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, values)) <= set(values)
