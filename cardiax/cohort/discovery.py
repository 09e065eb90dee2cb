"""Finding the cells of a cohort, in a directory or in a mapping."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cardiax.cohort import store
from cardiax.errors import InputError
from cardiax.posterior.storage.result_files import CHECKPOINT_FILE, POSTERIOR_FILE, RESULT_FILES
from cardiax.recordings.formats.natural_sort import get_natural_sort_key
from cardiax.recordings.read import BINARY_LOADERS

MAX_DIRECTORY_ENTRIES = 100_000
NON_RECORDING_NAME = re.compile(
    r".*(~|\.(md|rst|pdf|docx?|rtf|odt|pptx?|html?|tex"  # documents
    r"|log|bak|tmp|db|ini|lnk"  # temporary and system files
    r"|png|jpe?g|gif|svg|eps|bmp|tiff?|fig"  # images
    r"|py|pyc|ipynb|m|r|sh|toml|ya?ml|json|xml|cellml|mmt|nc|pro|rsv))",  # code, settings, results
    re.IGNORECASE,
)
DOCUMENTATION_STEM = re.compile(
    r"(.*[^a-z])?(read_?me|notes|licen[cs]e|metadata)([^a-z].*)?|note|info|log|comments|manifest",
    re.IGNORECASE,
)
HIDDEN_PREFIXES = (".", "~$", "__MACOSX", "__pycache__", "@eaDir")


class DiscoveryResult(NamedTuple):
    """The cells that were found.

    Attributes:
        cells: Each cell's data by its name, or the error that prevented listing its files.
        skipped: The relative paths of the entries that are not recordings.
    """

    cells: dict[str, Any]
    skipped: tuple[str, ...] = ()


def find_cells(
    cells: str | os.PathLike[str] | Mapping[str, Any], pattern: str | None
) -> DiscoveryResult:
    """Find the cells of a cohort.

    Args:
        cells: A directory with a subdirectory or a file for each cell, or data by cell name.
        pattern: A case-insensitive glob that selects the recordings in a directory.
    """
    if isinstance(cells, str | os.PathLike):
        return _scan_directory(Path(cells), pattern)
    if not isinstance(cells, Mapping) or not cells:
        raise InputError(
            "cells must be a directory, or a dict from each cell's name to its data, not "
            f"{'an empty dict' if isinstance(cells, Mapping) else type(cells).__name__}."
        )
    for name in cells:
        if not isinstance(name, str) or not name:
            raise InputError(f"cells must be a dict with non-empty strings as keys, not {name!r}.")
    if pattern is not None:
        raise InputError(
            f"pattern={pattern!r} selects files in a directory, but cells is a dict. Omit pattern."
        )
    return DiscoveryResult(dict(cells))


def _scan_directory(directory: Path, pattern: str | None) -> DiscoveryResult:
    if not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory. Give one that holds a subdirectory or a file for "
            "each cell."
        )
    data_by_entry: dict[Path, Any] = {}
    skipped: list[Path] = []
    for entry in _list_entries(directory):
        try:
            candidates = _list_entries(entry) if entry.is_dir() else [entry]
        except OSError as error:
            data_by_entry[entry] = InputError(f"Its directory cannot be listed: {error.strerror}.")
            continue
        recordings = [path for path in candidates if _is_recording(path, pattern)]
        if recordings:
            data_by_entry[entry] = recordings
            skipped += [path for path in candidates if path not in recordings]
        elif candidates or not store.is_cohort_directory(entry):
            skipped.append(entry)

    if not data_by_entry:
        restriction = f" that match {pattern}" if pattern else ""
        raise InputError(
            f"{directory} holds no recordings{restriction}. Give the directory that holds a "
            "subdirectory or a file for each cell; deeper levels are not searched."
        )
    names = _assign_cell_names(data_by_entry)
    return DiscoveryResult(
        {names[entry]: data for entry, data in data_by_entry.items()},
        tuple(_escape_filename(str(path.relative_to(directory))) for path in skipped),
    )


def _assign_cell_names(entries: Collection[Path]) -> dict[Path, str]:
    """Name each cell after its entry. A file's extension is dropped unless names would collide.

    Args:
        entries: The file or subdirectory of every cell.
    """
    stems = {path: path.name if path.is_dir() else path.stem for path in entries}
    use_counts = Counter(name for path, stem in stems.items() for name in {stem, path.name})
    return {
        path: _escape_filename(stem if use_counts[stem] == 1 else path.name)
        for path, stem in stems.items()
    }


def _list_entries(directory: Path) -> list[Path]:
    """List a directory in natural order, without hidden entries and the output of cardiax."""
    paths = [path for path in directory.iterdir() if not path.name.startswith(HIDDEN_PREFIXES)]
    if len(paths) > MAX_DIRECTORY_ENTRIES:
        raise InputError(
            f"{directory} holds {len(paths):,} entries, and the maximum is "
            f"{MAX_DIRECTORY_ENTRIES:,}. Split the cohort."
        )
    output_names: set[str] = set()
    if store.is_cohort_directory(directory):
        output_names.update(store.COHORT_ENTRIES)
    if (directory / POSTERIOR_FILE).exists() or (directory / CHECKPOINT_FILE).exists():
        output_names.update([*RESULT_FILES, CHECKPOINT_FILE])
    return sorted(
        (path for path in paths if path.name not in output_names),
        key=lambda path: (get_natural_sort_key(path.name), path.name),
    )


def _is_recording(path: Path, pattern: str | None) -> bool:
    """Decide by the file name alone, so that a damaged recording is reported and not skipped.

    Args:
        path: An entry of a directory.
        pattern: A glob that replaces the default rules, or None.
    """
    if path.is_dir():
        return False
    if pattern is not None:
        return fnmatch.fnmatchcase(path.name.lower(), pattern.lower())
    if path.suffix.lower() in BINARY_LOADERS:
        return True
    return not (NON_RECORDING_NAME.fullmatch(path.name) or DOCUMENTATION_STEM.fullmatch(path.stem))


def _escape_filename(name: str) -> str:
    """Replace the bytes of a file name that are not UTF-8 by backslash escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")
