"""Excel and OpenDocument workbooks, through Calamine."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block
from cardiax.recordings.formats.limits import require_archive_size
from cardiax.recordings.formats.text_table import parse_table

WORKBOOK_SUFFIXES = (".ods", ".xls", ".xlsb", ".xlsm", ".xlsx")


def load_workbook(path: Path) -> list[Block]:
    """Load the columns of every sheet into one block. Formulas give their stored values.

    Args:
        path: A workbook. Each sheet may have any layout that a text table may have.
    """
    import python_calamine

    require_archive_size(path)
    with python_calamine.load_workbook(path) as workbook:
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                preserve_errors=True
            )
            for name in workbook.sheet_names
        }
    sheets = {name: rows for name, rows in sheets.items() if rows}
    channels = []
    notes = []
    for name, rows in sheets.items():
        try:
            table = _parse_sheet(rows)
        except InputError as error:
            notes.append(f"The sheet {name!r} is left out: {error}")
            continue
        container = name if len(sheets) > 1 else ""
        channels += [replace(channel, container=container) for channel in table.channels]
        notes += table.notes
    if not channels:
        raise InputError(" ".join(["The workbook has no table of numbers.", *notes[:1]]))
    return [Block(channels, is_table=True, notes=tuple(notes))]


def _parse_sheet(rows: list[list[Any]]) -> Block:
    """Parse the cells of a sheet as the text that a spreadsheet would export.

    Args:
        rows: At least one row. All have one length.
    """
    cells = ([_format_cell(cell) for cell in row] for row in rows)
    if len(rows[0]) == 1:  # it may hold the lines of a text file that was not split into columns
        return parse_table("".join(f"{line}\n" for (line,) in cells))[0]
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(cells)
    return parse_table(text.getvalue(), separators="\t")[0]


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):  # a heading such as 1 is stored as a float too
        return repr(cell).removesuffix(".0")
    text = getattr(cell, "value", cell)  # a `CellError` holds its text, such as "#N/A"
    return " ".join(str(text).splitlines())
