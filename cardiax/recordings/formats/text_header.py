"""The names and units of a text table's columns, from the lines above its data."""

import re

from cardiax.recordings.formats.text_layout import Dialect, is_quantity_label
from cardiax.recordings.units import (
    MILLISECONDS_PER_UNIT,
    is_known_unit,
    normalize_unit,
    split_label,
)

LABEL_PATTERN = r"[^\s\"]+(?: +[(\[][^)\]]*[)\]])?"  # a word, and optionally a bracketed unit
COMMENT_PREFIXES = "#%"


def parse_column_labels(
    preamble: list[str], first_row: list[str], dialect: Dialect
) -> list[tuple[str | None, str | None]]:
    """Parse the name and unit of each column from the header and an optional line of units.

    Args:
        preamble: The lines above the first data row.
        first_row: The cells of the first data row.
        dialect: The dialect of the table.
    """
    headers = []
    has_labels = False
    for line in preamble:
        cells = _split_header(line, first_row, dialect)
        if cells and not (has_labels and _is_remark(line, cells, dialect)):
            headers.append(cells)
            has_labels = any(map(is_quantity_label, cells)) and not _is_comment(line)
    if not headers:
        return [(None, None)] * len(first_row)
    units = _parse_units(headers[-1])
    # Beside a unit of time, other units need not be known, as in "s,V,°C".
    is_unit_line = len(headers) > 1 and (
        _has_only_units(headers[-1])
        or (any(map(is_quantity_label, headers[-2])) and MILLISECONDS_PER_UNIT.keys() & units)
    )
    if not is_unit_line:
        return [split_label(cell) for cell in headers[-1]]
    labels = map(split_label, headers[-2])
    return [
        (name, unit or label_unit) for (name, label_unit), unit in zip(labels, units, strict=True)
    ]


def _parse_units(cells: list[str]) -> list[str]:
    return [normalize_unit(cell.strip("()[]-")) for cell in cells]


def _has_only_units(cells: list[str]) -> bool:
    return all(is_known_unit(unit) or unit.lower() in ("", "a.u.") for unit in _parse_units(cells))


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(tuple(COMMENT_PREFIXES))


def _is_remark(line: str, cells: list[str], dialect: Dialect) -> bool:
    """Return whether a line below the header is a comment or a subtitle.

    Args:
        line: The line.
        cells: Its text, split into one label for each column.
        dialect: The dialect of the table.
    """
    if _has_only_units(cells):
        return False
    is_subtitle = len(cells) > 1 and sum(map(bool, dialect.split_line(line))) == 1
    return _is_comment(line) or (is_subtitle and not any(map(is_quantity_label, cells)))


def _split_header(line: str, first_row: list[str], dialect: Dialect) -> list[str] | None:
    """Split a line into one label for each column, or return None if it is not a header.

    Args:
        line: A line of the preamble. Its separator may differ from that of the data.
        first_row: The cells of the first data row.
        dialect: The dialect of the data.
    """
    line = line.lstrip(f"{COMMENT_PREFIXES} ")
    column_count = len(first_row)
    cells = dialect.split_line(line)
    words = re.findall(LABEL_PATTERN, line)
    phrases = re.split(r"\s{2,}|\t|, *|; *", line.strip())
    for labels in (cells, words, phrases):
        if len(labels) >= column_count and any(labels) and not any(labels[column_count:]):
            return labels[:column_count]
    if len(cells) == column_count - 1 and not first_row[-1]:  # only data rows end in a separator
        return [*cells, ""]
    for labels in (cells, words) if dialect.separator == " " else (cells,):
        if len(labels) == column_count - 1 > 1:  # R and pandas omit the label of their row names
            return ["", *labels]
    # The rows may omit the last columns, such as one for remarks.
    if len(cells) > column_count > 1 and dialect.separator != " ":
        return cells[:column_count] if any(map(is_quantity_label, cells[:column_count])) else None
    return None
