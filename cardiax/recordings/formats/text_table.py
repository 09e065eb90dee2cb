"""Parsing of a delimited table into numeric columns."""

import itertools
import re
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.limits import MAX_PREAMBLE_LINES, require_sample_counts
from cardiax.recordings.formats.text_cells import convert_cells, has_numbers, read_frame
from cardiax.recordings.formats.text_header import parse_column_labels
from cardiax.recordings.formats.text_layout import (
    MAX_QUOTED_LENGTH,
    SEPARATORS,
    SPREADSHEET_ERRORS,
    Dialect,
    detect_dialect,
    find_first_data_row,
    is_quantity_label,
)
from cardiax.recordings.formats.text_rows import (
    iterate_lines,
    remove_footer,
    remove_repeated_header,
    remove_spacing,
)

WIDE_COLUMN_COUNT = 40  # a table with more columns than this and than rows has traces in rows
WINDOWS_NAN_PATTERN = re.compile(r"-?1[.,]#(?:QNAN|SNAN|IND|INF)0*")  # from the C runtime's printf
SPREADSHEET_ERROR_PATTERN = re.compile(f"#({'|'.join(map(re.escape, SPREADSHEET_ERRORS))})")
QUOTED_CELL_PATTERN = re.compile(r'(?<![^\s,;|])"(?:[^"]|""){0,400}"(?![^\s,;|])')


def parse_table(content: str, separators: str = SEPARATORS) -> tuple[Block, list[str]]:
    """Parse a table of any supported layout.

    Args:
        content: The text of the table.
        separators: The characters that may separate its cells.

    Returns:
        A block of at least one numeric column, and the lines above the first data row.
    """
    content = _normalize_symbols(content)
    lines = _read_leading_lines(content)
    dialect = detect_dialect(content, lines, separators)
    require_sample_counts([max(line.count(dialect.separator) for line in lines)])
    rows = [dialect.split_row(line) for line in lines]
    if _has_traces_in_rows(rows, dialect):
        return _parse_transposed_table(rows, dialect, content.endswith(("\n", "\r")))

    first_index = find_first_data_row(rows, dialect)
    header = next(filter(any, reversed(rows[:first_index])), [])
    data_rows = [row for row in rows[first_index:] if any(row) and row != header]
    if not data_rows:
        raise InputError(
            "The file has a header but no numbers. Give a table with a column of voltages."
        )
    preamble = [line.rstrip("\r\n") for line in lines[:first_index]]
    row_width = statistics.mode(map(len, data_rows))
    _reject_decimal_commas(header, data_rows, dialect)
    first_row = _resize_first_row(header, data_rows, row_width, dialect)

    notes: list[str] = []
    start = sum(map(len, lines[:first_index]))
    body = remove_footer(content[start:], first_row, row_width, dialect, notes)
    if len(first_row) > 1:
        body = remove_repeated_header(body, preamble, notes)
    else:
        body = remove_spacing(body, notes)
        if len(header) == 1 and re.search(r"(?<!\w)\d", header[0]):
            notes.append(f"{header[0][:MAX_QUOTED_LENGTH]!r} is read as a heading, not a sample.")
    frame = read_frame(body, dialect, len(first_row))

    channels = []
    for index, (name, unit) in enumerate(parse_column_labels(preamble, first_row, dialect)):
        cells = frame[index]
        if has_numbers(cells) or (dialect.is_number(first_row[index]) and cells.isna().all()):
            channels.append(_build_channel(cells, dialect, index + 1, name, unit))
        elif name and cells.isna().all():
            notes.append(f"The column {name!r} is empty.")
    if not channels:
        raise InputError("No column is all numbers. Give a table with a column of voltages.")
    if dialect.separator == " " and len(channels) > 2:
        _reject_short_rows(body, channels, dialect)
    return Block(channels, is_table=True, notes=tuple(notes)), preamble


def _normalize_symbols(content: str) -> str:
    content = content.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
    if "#" in content:  # "#N/A" is a missing value, and not the start of a comment
        content = SPREADSHEET_ERROR_PATTERN.sub(r"\1", content)
        if any(f"1{mark}#" in content for mark in ".,"):
            content = WINDOWS_NAN_PATTERN.sub("NaN", content)
    return content


def _read_leading_lines(content: str) -> list[str]:
    """Return the lines from which the layout is detected, with their endings.

    Args:
        content: The table. Line breaks in quoted cells become spaces, which preserves all offsets.
    """
    lines = list(itertools.islice(iterate_lines(content), MAX_PREAMBLE_LINES))
    if all(line.count('"') % 2 == 0 for line in lines):
        return lines
    text = QUOTED_CELL_PATTERN.sub(lambda cell: re.sub(r"[\r\n]", " ", cell[0]), "".join(lines))
    return list(iterate_lines(text))


def _reject_decimal_commas(header: list[str], data_rows: list[list[str]], dialect: Dialect) -> None:
    """Reject a table in which commas both separate the cells and mark the decimals.

    Args:
        header, data_rows, dialect: As in `_resize_first_row`.
    """
    if dialect.separator != "," or len(header) < 2 or not any(map(is_quantity_label, header)):
        return
    extra_counts = [dialect.count_numbers(row[len(header) :]) for row in data_rows]
    has_only_integers = not any("." in cell for row in data_rows for cell in row)
    if has_only_integers and 2 * np.count_nonzero(extra_counts) > len(data_rows):
        raise InputError(
            f"The rows have more integers than the {len(header)} cells of the header, so commas "
            "may also be decimal commas. Use decimal points, or name every column."
        )


def _resize_first_row(
    header: list[str], data_rows: list[list[str]], row_width: int, dialect: Dialect
) -> list[str]:
    """Return the first data row with one cell for each column, including those that start later.

    Args:
        header: The cells of the last line above the data that has any.
        data_rows: The cells of the leading data rows.
        row_width: Their most common number of cells.
        dialect: The dialect of the table.
    """
    first_row = data_rows[0]
    if len(header) == max(map(len, data_rows)):
        width = len(header)
    elif dialect.count_numbers(first_row[row_width:]):
        width = len(first_row)
    else:  # any further cell is a remark
        width = row_width
    return (first_row + [""] * width)[:width]


def _build_channel(
    cells: Any, dialect: Dialect, column_number: int, name: str | None, unit: str | None
) -> Channel:
    """Convert a numeric column.

    Args:
        cells: A `pandas.Series`.
        dialect: The dialect of the table.
        column_number: The position of the column from 1, for error messages.
        name, unit: Its label.
    """
    values, invalid_index = convert_cells(cells, dialect)
    defect = None
    if invalid_index is not None:
        defect = (
            f"Column {column_number} is {str(cells.iloc[invalid_index])[:MAX_QUOTED_LENGTH]!r} in "
            f"row {invalid_index + 1} of the numbers. Write plain numbers, with one decimal mark "
            "throughout, or leave the cell empty."
        )
    return Channel(values, name, unit, defect=defect)


def _reject_short_rows(body: str, channels: list[Channel], dialect: Dialect) -> None:
    """Reject rows of a space-separated table in which it is unknown which cell is missing.

    Args:
        body: The data rows, of which the last may be incomplete.
        channels: Their numeric columns, in which a short row lacks the last value.
        dialect: The dialect of the table.
    """
    if np.isfinite(channels[-1].values[:-1]).all():
        return
    rows = filter(None, map(dialect.split_row, iterate_lines(body)))
    for number, (row, _) in enumerate(itertools.pairwise(rows), 1):
        if len(row) < len(channels):
            raise InputError(
                f"Row {number} of the numbers has {len(row)} of {len(channels)} cells, and spaces "
                "do not show which is missing. Write NaN there, or separate the cells with commas."
            )


def _has_traces_in_rows(rows: list[list[str]], dialect: Dialect) -> bool:
    widths = [len(row) for row in rows if _is_trace_row(row, dialect)]
    is_whole_file = len(rows) < MAX_PREAMBLE_LINES
    return is_whole_file and max(widths, default=0) > len(widths) + 1


def _is_trace_row(row: list[str], dialect: Dialect) -> bool:
    if len(row) <= WIDE_COLUMN_COUNT:
        return False
    cells = list(itertools.islice(filter(None, row), 2 * WIDE_COLUMN_COUNT))
    return dialect.count_numbers(cells) > WIDE_COLUMN_COUNT


def _parse_transposed_table(
    rows: list[list[str]], dialect: Dialect, has_final_newline: bool
) -> tuple[Block, list[str]]:
    """Parse a table with a trace in each row, as `parse_table` does one with columns.

    Args:
        rows: The cells of every line.
        dialect: The dialect of the table.
        has_final_newline: Whether the last line is known to be complete.
    """
    indices = [index for index, row in enumerate(rows) if _is_trace_row(row, dialect)]
    traces = [rows[index] for index in indices]
    if (
        not has_final_newline
        and len(traces) > 1
        and len(traces[-1]) < min(map(len, traces[:-1])) - 1
    ):
        raise InputError(
            f"The last row stops after {len(traces[-1])} of {len(traces[0])} cells, so the file "
            "may be truncated. If the row is complete, end it with a line break."
        )
    columns = itertools.zip_longest(*traces, fillvalue="")
    table, preamble = parse_table("\n".join(map("\t".join, columns)), "\t")
    notes = table.notes
    if short_count := sum(map(any, rows[indices[0] :])) - len(indices):
        notes += (f"Rows that are too short for a trace are left out: {short_count}.",)
    return replace(table, notes=notes), preamble
