"""The state of runs on disk, as plain arrays, so that they can be resumed."""

import io
import math
import time
import typing
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from types import NoneType
from typing import Any

import jax
import numpy as np

from cardiax._io import hold_lock, write_file
from cardiax.errors import InputError
from cardiax.posterior.storage.checksum import append_checksum, matches_checksum

type Arrays = Mapping[str, np.ndarray]

SAVE_INTERVAL_SECONDS = 10


class Checkpoint:
    """A file with the latest state of each of several runs, such as the two of `hybrid`.

    A run replaces only its own state, which is stored under its digest.

    Args:
        path: The file, which need not exist.
        overwrite: Accept a file that is damaged, or that holds only the runs of other fits.

    Attributes:
        is_complete: Whether the latest run has finished.
    """

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self.is_complete = False
        self._runs: dict[str, dict[str, Any]] = {}
        if zipfile.is_zipfile(path) and matches_checksum(path):
            self._runs = _read_runs(path)
        elif path.exists() and not overwrite:
            raise InputError(
                f"{path} is damaged, or is not a checkpoint of this version of cardiax. Give "
                "another path, or delete the file to start a new fit."
            )
        self._requires_match = bool(self._runs) and not overwrite
        self._is_modified = False
        self._save_time = -math.inf  # The first step is saved, so an unwritable file fails early.

    def start_run(self, digest: str) -> Arrays | None:
        """Return the stored arrays of a run by dotted path, or None if it has none.

        Args:
            digest: The identity of the run. An existing file must hold the first run of a fit.
        """
        if self._requires_match and digest not in self._runs:
            raise InputError(
                f"{self.path} is the checkpoint of a fit with other data, priors, settings or "
                "seed, or other code in its model, distance or summaries. Repeat those to resume "
                "it, or delete the file to start a new fit."
            )
        self._requires_match = False
        self.is_complete = False
        return self._runs.get(digest)

    def update_run(self, digest: str, contents: Mapping[str, Any]) -> None:
        """Replace the state of a run, and save it if `SAVE_INTERVAL_SECONDS` have passed.

        Args:
            digest: The identity of the run.
            contents: Pytrees by name. Each leaf is stored under its dotted path.
        """
        self._runs[digest] = {
            jax.tree_util.keystr(key_path, simple=True, separator="."): leaf
            for key_path, leaf in jax.tree.leaves_with_path(contents)
        }
        self._is_modified = True
        if time.monotonic() > self._save_time + SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        """Replace the file atomically, if a state has changed."""
        if not self._is_modified:
            return
        arrays = {
            f"{digest}/{name}": array
            for digest, run in self._runs.items()
            for name, array in run.items()
        }
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write_file(self.path, append_checksum(buffer.getbuffer()))
        self._is_modified = False
        self._save_time = time.monotonic()


@contextmanager
def open_checkpoint(
    source: str | PathLike[str] | Checkpoint | None, *, overwrite: bool = False
) -> Iterator[Checkpoint | None]:
    """Lock a checkpoint, and delete it if the block ends with a complete run and no exception.

    The block should therefore include whatever makes the result safe.

    Args:
        source: A path. Or None, or a checkpoint that an outer block owns, which is only yielded.
        overwrite: As in `Checkpoint`.
    """
    if not source or isinstance(source, Checkpoint):
        yield source if isinstance(source, Checkpoint) else None
        return
    path = Path(source)
    conflict_message = f"Another fit is using the checkpoint {path}. Give another path."
    with hold_lock(path.parent / f".{path.name}.lock", conflict_message):
        checkpoint = Checkpoint(path, overwrite=overwrite)
        try:
            yield checkpoint
        except BaseException:
            with suppress(OSError):  # On a full disk, the earlier state remains.
                checkpoint.save()
            raise
        if checkpoint.is_complete:
            path.unlink(missing_ok=True)


def restore_value(annotation: Any, name: str, arrays: Arrays) -> Any:
    """Rebuild a value that `Checkpoint.update_run` stored.

    Args:
        annotation: Its type: a number, an array, a list of arrays, `T | None`, or a NamedTuple
            whose fields have such types.
        name: Its dotted path.
        arrays: The result of `Checkpoint.start_run`.
    """
    child_names = [key for key in arrays if key.startswith(f"{name}.")]
    if NoneType in typing.get_args(annotation):
        if name not in arrays and not child_names:
            return None
        annotation = typing.get_args(annotation)[0]
    if hasattr(annotation, "_fields"):
        hints = typing.get_type_hints(annotation, include_extras=True)
        return annotation._make(
            restore_value(hints[field], f"{name}.{field}", arrays) for field in annotation._fields
        )
    if typing.get_origin(annotation) is list:
        return [arrays[key] for key in child_names]
    return arrays[name] if arrays[name].ndim else arrays[name].item()


def _read_runs(path: Path) -> dict[str, dict[str, Any]]:
    runs: dict[str, dict[str, Any]] = {}
    with np.load(path) as file:
        for key, array in file.items():
            digest, _, name = key.partition("/")
            runs.setdefault(digest, {})[name] = array
    return runs
