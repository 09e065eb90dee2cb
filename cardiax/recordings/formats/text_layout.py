"""Detection of a text table's layout: separator, decimal mark, data rows and footer."""

import csv
import re
from dataclasses import dataclass

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.units import is_known_unit, split_label

NUMBER_TEMPLATE = r"[-+]?(?:(?:\d+(?:{mark}\d*)?|{mark}\d+)(?:e[-+]?\d+)?|nan|inf)"
NUMBER_PATTERNS = {
    mark: re.compile(NUMBER_TEMPLATE.format(mark=re.escape(mark)), re.IGNORECASE) for mark in ".,"
}
# Also matches malformed numbers, such as "1,000.5" or "3 mV", but not dates such as "01.02.2024".
NUMBER_LIKE_PATTERN = r"(?!\d+\.\d+\.\d)[-+(]?\d[\d.,' ]*([eE][-+]?\d+)?[-)]? ?[^\W\d]{0,2}"
SPREADSHEET_ERRORS = ("N/A", "DIV/0!", "VALUE!", "REF!", "NUM!", "NULL!", "NAME?")  # after "#"
MISSING_WORDS = frozenset(
    [*SPREADSHEET_ERRORS, "NaN", "nan", "NAN", "-nan", "NA", "n/a", "NULL", "null", "None"]
)
MISSING_SYMBOLS = frozenset(["", "-", "--", "---", "."])  # a header may have these too
LABEL_HASH_PATTERN = re.compile(r"#(?:(?<=[^\W\d]#)|(?<=[^\W\d] #))")  # as in "cell #3"
DECIMAL_COMMA_PATTERN = re.compile(r",(?<=\d,)(?:\d\d?|\d{4,})\b")  # "1,000" may be an integer
APD_HEADER_PATTERN = re.compile(r"(?i)(?=.*apd)(?=.*(cl|cycle))[^,;|\t]+,[^,;|\t]+")
SEPARATORS = "\t;|, "
DIALECT_SAMPLE_LINE_COUNT = 200
DIALECT_SAMPLE_LINE_LENGTH = 400
MAX_QUOTED_LENGTH = 30


@dataclass(frozen=True)
class Dialect:
    """The punctuation of a table.

    Attributes:
        separator: The character between cells. A space stands for any run of whitespace.
        decimal_mark: "." or ",".
    """

    separator: str
    decimal_mark: str

    def split_line(self, line: str) -> list[str]:
        if self.separator == " ":
            line = " ".join(line.split())
        line = line.lstrip(" ")  # a line of spaces has no cells
        try:
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        except csv.Error:  # a cell exceeds the field size limit
            cells = [line]
        return [cell.strip() for cell in cells]

    def split_row(self, line: str) -> list[str]:
        """Split a line without its comment and its ending."""
        return self.split_line(_strip_comment(line))

    def is_number(self, cell: str) -> bool:
        """Return whether a cell is a number, or a word that stands for a missing one."""
        return cell in MISSING_WORDS or bool(NUMBER_PATTERNS[self.decimal_mark].fullmatch(cell))

    def count_numbers(self, cells: list[str]) -> int:
        return sum(map(self.is_number, cells))


def mask_label_hashes(text: str) -> str:
    """Replace each "#" that follows a word, because it does not start a comment.

    Args:
        text: Rows of a table.
    """
    return LABEL_HASH_PATTERN.sub("_", text) if "#" in text else text


def is_quantity_label(cell: str) -> bool:
    """Return whether a cell is evidently a heading: it names time, or states a known unit.

    Args:
        cell: A cell of a table.
    """
    name, unit = split_label(cell)
    return name.lower() in ("t", "time") or (name[:1].isalpha() and is_known_unit(unit or ""))


def detect_dialect(content: str, lines: list[str], separators: str) -> Dialect:
    """Select the dialect under which most of the text parses as numbers.

    Args:
        content: The table.
        lines: Its leading lines.
        separators: The candidates, in order of priority.
    """
    lines = [_strip_comment(line[:DIALECT_SAMPLE_LINE_LENGTH]) for line in lines]
    sample = [line for line in lines if re.search(r"\d", line)][-DIALECT_SAMPLE_LINE_COUNT:]
    dialects = [Dialect(separator, mark) for separator in separators for mark in ".,"]
    # Commas and spaces also occur within cells, so "1 Mar 2024" must not outscore a tab.
    unambiguous = [
        dialect
        for dialect in dialects
        if dialect.separator not in ", " and _has_numeric_columns(dialect, sample)
    ]
    best = max(unambiguous or dialects, key=lambda dialect: _score_dialect(dialect, sample))
    if not any(best.count_numbers(best.split_line(line)) for line in sample):
        example = f" (one line is {sample[-1][:MAX_QUOTED_LENGTH]!r})" if sample else ""
        raise InputError(
            f"The file has no rows of numbers{example}. Give a table with a column of voltages, "
            "and one plain number in each cell."
        )
    if best.decimal_mark == "," and all(len(best.split_line(line)) == 1 for line in sample):
        # "12,5" is one number, unless the parts before the comma increase from row to row,
        # or the header names cycle lengths and APDs.
        comma_separated = Dialect(",", ".")
        has_apd_header = any(map(APD_HEADER_PATTERN.fullmatch, lines))
        if has_apd_header or _has_increasing_first_column(lines, comma_separated):
            return comma_separated
    # The sample may have only integers, such as the times and the voltage of a model at rest.
    has_point = any(re.search(r"\.\d", line) for line in sample)
    if best.separator != "," and not has_point and DECIMAL_COMMA_PATTERN.search(content):
        is_decimal = content.count(",") > content.count(".")
        return Dialect(best.separator, ",") if is_decimal else best
    return best


def find_first_data_row(rows: list[list[str]], dialect: Dialect) -> int:
    """Find the first row that has the most common layout of numbers and text.

    Args:
        rows: The cells of the leading lines of a table.
        dialect: The dialect of the table.

    Returns:
        The index of that row, or `len(rows)` if no row holds data.
    """
    number_counts = [0 if _is_key_value_row(row) else dialect.count_numbers(row) for row in rows]
    nonzero_counts = [count for count in number_counts if count]
    if not nonzero_counts:
        return len(rows)
    modal_count = max(set(nonzero_counts), key=nonzero_counts.count)
    text_counts = [
        sum(map(bool, row)) - count for row, count in zip(rows, number_counts, strict=True)
    ]
    indices = range(len(rows))
    text_column_count = min(
        text_counts[index] for index in indices if number_counts[index] == modal_count
    )
    first = next(
        index
        for index in indices
        if number_counts[index] >= modal_count and text_counts[index] <= text_column_count
    )
    # Preceding rows with an invalid or a missing cell are data too.
    numeric_indices = {index for index, cell in enumerate(rows[first]) if dialect.is_number(cell)}
    width = len(rows[first])
    for index in reversed(range(first)):
        row = rows[index]
        if row == [""] and width == 1:  # a quoted empty cell
            first = index
        elif any(row):
            count = sum(
                dialect.is_number(cell)
                for column_index, cell in enumerate(row)
                if column_index in numeric_indices
            )
            is_header = _is_key_value_row(row) or _is_numbered_header(row, dialect)
            if is_header or count < (1 if len(row) == width else 2):
                break
            first = index
    return first + 1 if _is_pandas_default_header(rows[first]) else first


def is_footer_row(row: list[str], first_row: list[str], dialect: Dialect) -> bool:
    """Return whether a row at the end of a table is a remark or a total, and not data.

    Args:
        row: The cells of the row.
        first_row: The cells of the first data row.
        dialect: The dialect of the table.
    """
    index = next((index for index, cell in enumerate(first_row) if dialect.is_number(cell)), 0)
    if len(row) <= index:
        return True
    cell = row[index]
    if dialect.is_number(cell) or re.fullmatch(NUMBER_LIKE_PATTERN, cell):
        return False
    return cell not in MISSING_SYMBOLS or dialect.count_numbers(row) == 0


def _strip_comment(line: str) -> str:
    return mask_label_hashes(line).partition("#")[0].rstrip("\r\n")


def _score_dialect(dialect: Dialect, lines: list[str]) -> int:
    # Commas do not count, so "12,5" scores the same as one number and as two.
    score = 0
    for line in lines:
        for cell in dialect.split_line(line):
            if dialect.is_number(cell):
                score += len(cell.replace(",", ""))
            elif cell:
                score -= 1
    return score


def _has_numeric_columns(dialect: Dialect, lines: list[str]) -> bool:
    rows = (dialect.split_line(line) for line in lines if dialect.separator in line)
    return 2 * sum(dialect.count_numbers(row) > 1 for row in rows) > len(lines)


def _has_increasing_first_column(lines: list[str], dialect: Dialect) -> bool:
    rows = map(dialect.split_line, lines)
    is_float = NUMBER_PATTERNS[dialect.decimal_mark].fullmatch
    values = [float(row[0]) for row in rows if len(row) == 2 and is_float(row[0])]
    return len(values) > 1 and bool((np.diff(values) > 0).all())


def _is_key_value_row(row: list[str]) -> bool:
    return bool(row) and "=" in row[0]


def _is_numbered_header(row: list[str], dialect: Dialect) -> bool:
    # A header such as "time,1,2,3" starts with text and numbers its other columns.
    numbers = filter(dialect.is_number, row)
    return is_quantity_label(row[0]) or (
        not dialect.is_number(row[0]) and all(map(str.isdecimal, numbers))
    )


def _is_pandas_default_header(row: list[str]) -> bool:
    # pandas writes "0,1,2" or ",0,1" for unnamed columns. A bare "0,1" is more likely data.
    cells = [cell for cell in row if cell]
    is_range = bool(cells) and cells == [str(index) for index in range(len(cells))]
    return is_range and (len(cells) > 2 or row[0] == "")
