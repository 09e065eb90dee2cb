"""Removal of the lines of a text table that follow its first data row and are not data."""

import re
from collections.abc import Iterator

from cardiax.recordings.formats.text_layout import MAX_QUOTED_LENGTH, Dialect, is_footer_row

MAX_FOOTER_LENGTH = 1 << 16
MAX_FOOTER_LINES = 100
MAX_REPEATED_HEADER_LINES = 3  # a title, the names and the units
MAX_BLOCK_SEPARATOR_LINES = 2
LINE_PATTERN = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


def iterate_lines(content: str, start: int = 0) -> Iterator[str]:
    """Yield each line with its ending.

    Args:
        content: A text whose lines end in LF, CR or both.
        start: The offset at which to start.
    """
    return (match[0] for match in LINE_PATTERN.finditer(content, start))


def remove_footer(
    body: str, first_row: list[str], row_width: int, dialect: Dialect, notes: list[str]
) -> str:
    """Remove what follows the last data row.

    Args:
        body: The table from its first data row on.
        first_row: The cells of that row.
        row_width: The most common number of cells in a row.
        dialect: The dialect of the table.
        notes: A list to which any removed text is reported.
    """
    stop = len(body)
    excerpt = None
    # The first line of the tail is either the first data row or incomplete.
    tail = list(iterate_lines(body, max(0, stop - MAX_FOOTER_LENGTH)))[1:]
    for footer_line_count, line in enumerate(reversed(tail)):
        if excerpt and footer_line_count > MAX_FOOTER_LINES:  # data, such as rows with a text label
            return body
        row = dialect.split_row(line)
        # A row that lacks both cells and a line ending may stop within a number.
        is_truncated = len(row) < row_width and not line.endswith(("\n", "\r"))
        if not (is_truncated or is_footer_row(row, first_row, dialect)):
            break
        stop -= len(line)
        if any(row):
            excerpt = line.strip()[:MAX_QUOTED_LENGTH]
    if excerpt:
        notes.append(
            f"The end of the file is not a row of data, and is left out from {excerpt!r} on."
        )
    return body[:stop]


def remove_repeated_header(body: str, preamble: list[str], notes: list[str]) -> str:
    """Remove the copies of the header from tables that were concatenated.

    Args:
        body: The data rows.
        preamble: The lines above them.
        notes: A list to which a removal is reported.
    """
    header_lines = [line for line in preamble if any(map(str.isalpha, line))]
    original_length = len(body)
    for line in header_lines[-MAX_REPEATED_HEADER_LINES:]:
        if line in body:
            body = re.sub(rf"(?<=[\r\n])\ufeff?{re.escape(line)}(?=[\r\n])", "", body)
    if len(body) < original_length:
        notes.append("The header is repeated among the rows, which are read as one table.")
    return body


def remove_spacing(body: str, notes: list[str]) -> str:
    """Remove the blank lines of a single column that are layout. The others are missing samples.

    Blank lines are layout if they follow every row, or if one or two of them divide the column
    into two blocks, or into several of one length.

    Args:
        body: The data rows.
        notes: A list to which the joining of blocks is reported.
    """
    body = body.replace("\r\n", "\n").replace("\r", "\n")
    if " \n" in body or "\t\n" in body:
        body = re.sub(r"\n[ \t]+(?=\n)", "\n", body)
    body = body.rstrip("\n")
    for spacing in range(1, MAX_BLOCK_SEPARATOR_LINES + 2):
        if re.search(rf"\n(?<!\n\n)\n{{{spacing - 1}}}(?!\n)", body):
            body = body.replace("\n" * spacing, "\n")
            break
    if "\n\n" not in body or "\n" * (MAX_BLOCK_SEPARATOR_LINES + 2) in body:
        return body
    blocks = re.split(r"\n\n+", body)
    if len(blocks) > 2 and len({block.count("\n") for block in blocks}) > 1:
        return body
    notes.append(
        f"Blank lines divide the column into {len(blocks)} blocks, which are joined. If they are "
        "missing samples, write NaN there."
    )
    return "\n".join(blocks)
