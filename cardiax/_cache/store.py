"""A size-bounded directory of checksummed entries, which threads and processes share.

An entry is replaced atomically and verified when it is read, so no lock is needed, and network
file systems work. An I/O error or a corrupt entry is a cache miss.
"""

import hashlib
import logging
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

import cardiax
from cardiax._io import write_atomically

DIRECTORY_VARIABLE = "CARDIAX_CACHE_DIR"
MAX_SIZE_VARIABLE = "CARDIAX_CACHE_MAX_MB"
DEFAULT_MAX_SIZE_MB = 500
BYTES_PER_MB = 10**6
HEADROOM_FRACTION = 0.1
"""Eviction frees this fraction of the size limit, so that few writes have to list the directory."""
ENTRY_SUFFIX = ".entry"
CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class DiskCache:
    """A mapping from strings to bytes, with the interface of JAX's compilation caches.

    Attributes:
        directory: The directory of the entries, which only this user can access.
        max_bytes: The limit on their total size. The least recently used are evicted first.
        namespace: What all values depend on. Other namespaces' entries are never returned.
    """

    directory: Path
    max_bytes: int
    namespace: str

    def get(self, key: str) -> bytes | None:
        """Return the stored value, or None.

        Args:
            key: What the value depends on, apart from `namespace`.
        """
        path = self._get_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        value = content[CHECKSUM_BYTES:]
        if content[:CHECKSUM_BYTES] != _compute_checksum(path, value):
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, key: str, value: bytes) -> None:
        """Store a value if it fits and the directory is writable.

        Args:
            key: As in `get`.
            value: The value, which replaces any earlier one.
        """
        path = self._get_path(key)
        content = _compute_checksum(path, value) + value
        if len(content) > self.max_bytes:
            return
        with suppress(OSError):
            self._reserve_space(len(content))
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)

    def _get_path(self, key: str) -> Path:
        digest = hashlib.sha256(f"{self.namespace} {key}".encode()).hexdigest()
        return self.directory / f"{digest}{ENTRY_SUFFIX}"

    def _reserve_space(self, size: int) -> None:
        """Evict entries if this process has used up the headroom of its last eviction.

        Args:
            size: The size of a new entry, in bytes.
        """
        headroom = _headroom_bytes.get((self.directory, self.max_bytes), 0) - size
        if headroom < 0:
            headroom = min(int(HEADROOM_FRACTION * self.max_bytes), self.max_bytes - size)
            self._evict_entries(self.max_bytes - size - headroom)
        _headroom_bytes[self.directory, self.max_bytes] = headroom

    def _evict_entries(self, target_bytes: int) -> None:
        statuses = {}
        # The pattern also matches the temporary files that a killed process leaves.
        for path in self.directory.glob(f"*{ENTRY_SUFFIX}*"):
            with suppress(FileNotFoundError):
                statuses[path] = path.stat()
        total_bytes = 0
        for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True):
            total_bytes += statuses[path].st_size
            if total_bytes > target_bytes:
                path.unlink(missing_ok=True)


_headroom_bytes: dict[tuple[Path, int], int] = {}
"""By directory and size limit: how much this process may write before its next eviction."""


def open_cache(namespace: str) -> DiskCache | None:
    """Return the cache that the environment variables select, or None if it is off or unusable.

    Args:
        namespace: What all values depend on, apart from the version of cardiax.
    """
    max_size_mb = os.environ.get(MAX_SIZE_VARIABLE, "").strip() or str(DEFAULT_MAX_SIZE_MB)
    if not max_size_mb.isdecimal():
        _warn_once(f"{MAX_SIZE_VARIABLE} must be a non-negative integer, not {max_size_mb!r}.")
        return None
    if int(max_size_mb) == 0:
        return None
    try:
        root = os.environ.get(DIRECTORY_VARIABLE) or platformdirs.user_cache_dir("cardiax", False)
        directory = Path(root).expanduser() / "entries"
        _create_private_directory(directory)
    except (OSError, RuntimeError) as error:  # RuntimeError: the user has no home directory.
        _warn_once(f"{error}. Set {DIRECTORY_VARIABLE} to another directory.")
        return None
    return DiskCache(
        directory, int(max_size_mb) * BYTES_PER_MB, f"{cardiax.__version__} {namespace}"
    )


def _create_private_directory(directory: Path) -> None:
    # Entries hold machine code, so whoever can write them can run code as this user.
    directory.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    if os.name == "posix":
        status = directory.stat()
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise PermissionError(f"Other users can access {directory}")


def _compute_checksum(path: Path, value: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + value).digest()


@cache
def _warn_once(reason: str) -> None:
    # Logged, because a warnings filter could turn a warning into an exception.
    logging.getLogger(__name__).warning("cardiax runs without its disk cache: %s", reason)
