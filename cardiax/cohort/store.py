"""The output directory of a cohort. Only the files named here are written, and none is deleted."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cardiax._io import lock_output_directory, require_absent, write_file, write_files
from cardiax.cohort.outcome import CellOutcome, CellSummary
from cardiax.inference.identity import compute_digest, compute_file_digest
from cardiax.posterior.storage.migration import is_superseded
from cardiax.posterior.storage.result_files import POSTERIOR_FILE, SUMMARY_FILE

MARKER_FILE = ".cardiax-cohort"
TABLE_FILE = "cohort.csv"
FIGURE_FILE = "cohort.png"
FITS_DIRECTORY = "fits"
COHORT_ENTRIES = (MARKER_FILE, TABLE_FILE, FIGURE_FILE, FITS_DIRECTORY)
RECORD_FILE = "record.json"

MAX_STEM_LENGTH = 60
NAME_DIGEST_LENGTH = 10


class FitIdentity(NamedTuple):
    """The digests of what a cell is fitted from.

    Attributes:
        key: Of the configuration, the seed and the data.
        settings: Of the configuration and the seed. Records of release 0.1.0 have none.
    """

    key: str
    settings: str | None


class StoredFit(NamedTuple):
    """A cell's fit in the output directory."""

    identity: FitIdentity
    summary: CellSummary


def is_cohort_directory(directory: Path) -> bool:
    """Return whether a path is marked as the output directory of a cohort.

    Args:
        directory: Any path, which need not exist.
    """
    return (directory / MARKER_FILE).is_file()


@contextmanager
def lock_cohort_directory(directory: Path) -> Iterator[None]:
    """Create, lock and mark the output directory of a cohort.

    Args:
        directory: It may exist. Unless it is marked, it must hold none of `COHORT_ENTRIES`.
    """
    conflict_messages = {
        name: f"{directory / name} is not from a cohort of cardiax, and would be replaced. Move "
        "it, or choose another output directory (out, --out)."
        for name in COHORT_ENTRIES
    }
    marker_text = f"cardiax writes {TABLE_FILE}, {FIGURE_FILE} and {FITS_DIRECTORY}/ here.\n"
    with lock_output_directory(directory):
        if not is_cohort_directory(directory):
            require_absent(directory, conflict_messages)
            write_file(directory / MARKER_FILE, marker_text.encode())
        yield


def get_cell_directory(output_directory: Path, cell: str) -> Path:
    """Return the directory of a cell's fit, which is unique on case-insensitive file systems too.

    Args:
        output_directory: The output directory of the cohort.
        cell: The cell's name, which may hold any character.
    """
    name = re.sub(r"[^A-Za-z0-9_-]", "_", cell)[:MAX_STEM_LENGTH]
    if name.lower() != cell:
        name += f".{compute_digest(cell)[:NAME_DIGEST_LENGTH]}"
    return output_directory / FITS_DIRECTORY / name


def load_fit(output_directory: Path, cell: str) -> StoredFit | None:
    """Load the record of a cell's fit.

    Args:
        output_directory: The output directory of the cohort.
        cell: The cell's name.

    Returns:
        None if the fit is missing, incomplete, damaged or superseded.
    """
    directory = get_cell_directory(output_directory, cell)
    try:
        record = json.loads((directory / RECORD_FILE).read_bytes())
        is_valid = (
            record["posterior"] == compute_file_digest(directory / POSTERIOR_FILE)
            and (directory / SUMMARY_FILE).exists()
            and not is_superseded(directory / POSTERIOR_FILE)
        )
        identity = FitIdentity(record["key"], record.get("settings"))
        return StoredFit(identity, CellSummary.from_row(dict(record["row"]))) if is_valid else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def save_outcome(
    output_directory: Path, cell: str, identity: FitIdentity, outcome: CellOutcome
) -> None:
    """Store a cell's fit.

    `record.json` holds the SHA-256 of `posterior.nc`, so an incomplete write is detected.

    Args:
        output_directory: The output directory of the cohort.
        cell: The cell's name.
        identity: What the cell was fitted from.
        outcome: An outcome that has a posterior.
    """
    record = {
        "cell": cell,
        "key": identity.key,
        "settings": identity.settings,
        "posterior": hashlib.sha256(outcome.files[POSTERIOR_FILE]).hexdigest(),
        "row": outcome.summary.to_row(),
    }
    # A worker's file names are not used as paths.
    contents = {
        POSTERIOR_FILE: outcome.files[POSTERIOR_FILE],
        SUMMARY_FILE: outcome.files[SUMMARY_FILE],
        RECORD_FILE: json.dumps(record, indent=1).encode(),
    }
    write_files(get_cell_directory(output_directory, cell), contents)


def find_orphaned_results(output_directory: Path, cells: Iterable[str]) -> list[str]:
    """List the relative paths of stored fits whose cells are no longer in the cohort.

    Args:
        output_directory: The output directory of the cohort.
        cells: The names of the current cells.
    """
    current = {get_cell_directory(output_directory, cell) for cell in cells}
    stored = {path.parent for path in (output_directory / FITS_DIRECTORY).glob(f"*/{RECORD_FILE}")}
    return sorted(f"{FITS_DIRECTORY}/{directory.name}" for directory in stored - current)
