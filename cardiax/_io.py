"""Atomic writes, locks and output directories."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cardiax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

DIRECTORY_LOCK_FILE = ".cardiax-lock"
FORMULA_PREFIXES = ("=", "+", "-", "@")
"""A spreadsheet evaluates a text field that begins with one of these."""


@contextmanager
def hold_lock(lock_path: Path, conflict_message: str) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases if the process dies.

    Args:
        lock_path: The lock file, which exists during the block. Its parent directories are created.
        conflict_message: The message of the `InputError` if the lock is already held.
    """
    import filelock

    try:
        acquired_lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(conflict_message) from error
    with acquired_lock:
        try:
            yield
        finally:
            # `filelock` never grants a lock on an unlinked file. On Windows it unlinks on release.
            with suppress(OSError):
                lock_path.unlink()


def lock_output_directory(directory: Path) -> AbstractContextManager[None]:
    """Create an output directory, and exclude other runs from it during a `with` block.

    Args:
        directory: The output directory, which may exist. It must be writable.
    """
    return hold_lock(
        directory / DIRECTORY_LOCK_FILE,
        f"Another run is writing to {directory}. Wait for it to end, or choose another output "
        "directory (out, --out).",
    )


def require_absent(directory: Path, conflict_messages: Mapping[str, str]) -> None:
    """Raise `InputError` if a directory holds an entry that a run would replace.

    Args:
        directory: The locked output directory.
        conflict_messages: From the name of each entry that must not exist in `directory` to the
            error message if it does. Entries are checked in this order.
    """
    for name, message in conflict_messages.items():
        if (directory / name).exists(follow_symlinks=False):
            raise InputError(message)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block raises no exception.

    Args:
        path: The destination. Its parent directories are created.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield temporary_path
        _sync_file(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # A failed write() names no file.
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write files that belong together. None is replaced until all are on disk.

    Args:
        directory: Their directory, which is created.
        contents: The content of each file, by name.
    """
    with ExitStack() as stack:
        for name, content in contents.items():
            temporary_path = stack.enter_context(write_atomically(directory / name))
            temporary_path.write_bytes(content)
            _sync_file(temporary_path)


def write_file(path: Path, content: bytes) -> None:
    """Write one file atomically.

    Args:
        path: The destination.
        content: Its new content.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def encode_csv(table: "pd.DataFrame") -> bytes:
    """Return `table` as CSV, escaping text and labels that a spreadsheet takes for formulas."""
    escaped = table.rename(index=_escape_formula, columns=_escape_formula)
    for column in escaped.select_dtypes(exclude="number"):
        escaped[column] = escaped[column].map(_escape_formula)
    return escaped.to_csv(lineterminator="\r\n").encode(errors="backslashreplace")


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write a CSV file atomically.

    Args:
        table: As in `encode_csv`.
        path: The destination.
    """
    write_file(path, encode_csv(table))


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _escape_formula(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value
