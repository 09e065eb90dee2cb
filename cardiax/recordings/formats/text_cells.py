"""Conversion of the data rows of a delimited table into columns of numbers."""

import io
import warnings
from typing import Any

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.text_layout import (
    MISSING_SYMBOLS,
    MISSING_WORDS,
    NUMBER_LIKE_PATTERN,
    Dialect,
    mask_label_hashes,
)

TYPE_SAMPLE_CELL_COUNT = 2000  # whether a column is numeric is decided from this many cells


class _TextStream(io.TextIOBase):
    """A stream over a string. `io.StringIO` would copy it at four bytes a character."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0

    def read(self, size: int | None = -1, /) -> str:
        start = self._position
        self._position = len(self._text) if size is None or size < 0 else start + size
        return self._text[start : self._position]


def read_frame(body: str, dialect: Dialect, column_count: int) -> Any:
    """Read data rows into a `pandas.DataFrame` with integer column names.

    Args:
        body: The data rows.
        dialect: The dialect of the table.
        column_count: The number of columns. If it is 1, a blank line is a missing value.
    """
    import pandas as pd

    try:
        with warnings.catch_warnings(action="ignore"):  # about mixed types and extra cells
            frame = pd.read_csv(
                _TextStream(mask_label_hashes(body)),
                sep=r"\s+" if dialect.separator == " " else dialect.separator,
                decimal=dialect.decimal_mark,
                header=None,
                names=range(column_count + 1),  # one more for a trailing separator
                index_col=False,
                comment="#",
                skipinitialspace=True,
                skip_blank_lines=column_count > 1,
                keep_default_na=False,
                na_values=MISSING_WORDS | MISSING_SYMBOLS,
            )
    except ValueError as error:
        reason = str(error).split("error: ")[-1].strip()
        raise InputError(
            f"The rows of numbers differ ({reason}). Give each the same columns."
        ) from error
    extra_values, _ = convert_cells(frame.pop(column_count), dialect)
    if (is_number := np.isfinite(extra_values)).any():
        row_number = np.argmax(is_number) + 1
        raise InputError(f"Row {row_number} of the numbers has an extra cell. Remove it.")
    return frame


def has_numbers(cells: Any) -> bool:
    """Return whether a column is mostly numbers, which may be malformed, and not empty or text.

    Args:
        cells: A `pandas.Series`.
    """
    if cells.dtype.kind in "fiu":
        return bool(cells.notna().any())
    texts = cells.dropna()[:TYPE_SAMPLE_CELL_COUNT].astype(str)
    return bool(texts.str.strip().str.fullmatch(NUMBER_LIKE_PATTERN).mean() > 0.5)


def convert_cells(cells: Any, dialect: Dialect) -> tuple[np.ndarray, int | None]:
    """Convert a column to numbers.

    Args:
        cells: A `pandas.Series`.
        dialect: The dialect of the table.

    Returns:
        The values, with NaN for missing and invalid cells, and the index of the first invalid one.
    """
    import pandas as pd

    if cells.dtype.kind in "fiu":
        return cells.to_numpy(dtype=float), None
    numbers = cells.map(lambda cell: _normalize_decimal_mark(cell, dialect.decimal_mark))
    values = pd.to_numeric(numbers, errors="coerce").to_numpy(dtype=float)
    unparsed_indices = np.flatnonzero(np.isnan(values) & cells.notna().to_numpy())
    texts = cells.iloc[unparsed_indices].astype(str).str.strip()
    invalid_indices = unparsed_indices[~texts.isin(MISSING_WORDS | MISSING_SYMBOLS).to_numpy()]
    return values, int(invalid_indices[0]) if invalid_indices.size else None


def _normalize_decimal_mark(cell: object, decimal_mark: str) -> object:
    if isinstance(cell, str) and decimal_mark == ",":
        # A point may be a thousands separator here, so "?" makes such a cell unparsable.
        return cell.replace(".", "?").replace(",", ".")
    return cell
