"""Tables with one row for each spike, in memory or in a delimited text file."""

import io
import re
import warnings
from collections.abc import Hashable, Iterable
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cardiax._text import decode_text
from cardiax._validation import require_known, to_finite_vector
from cardiax.errors import InputError
from cardiax.recordings.formats.limits import require_file_size
from cardiax.recordings.formats.text_header import LABEL_PATTERN
from cardiax.recordings.formats.text_layout import Dialect
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, normalize_unit, split_label

MAX_PREAMBLE_LINES = 200
MAX_HEADER_LENGTH = 10_000
SEPARATORS = "\t;|, "
# The labels of each column in order of preference, in lower case and without punctuation.
LABEL_PATTERNS = {
    "time": ("time", "(spike)?(times?|timestamps?)|t"),
    "channel": ("channel", "(channels?|chan|ch|electrodes?)(id|label|name|number|index)?"),
}
SUMMARY_PATTERN = r"(total|sum|mean|average|count):? *"  # In place of a channel, below the spikes.
INTEGER_PATTERN = r"(0|-?[1-9]\d{0,17})([.,]0+)?"  # "01" is a name.
GROUP_SEPARATORS = {".": ",", ",": "."}  # The thousands separator, by decimal mark.
NUMBER_TEMPLATE = (
    r"[-+]?(\d+|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+|(?=[{mark}]\d))([{mark}]\d*)?([eE][-+]?\d+)?"
)


class Spikes(NamedTuple):
    """The time of each spike in ms, its index into `electrodes`, and the electrodes' names."""

    times: Float[np.ndarray, " spike"]
    columns: Int[np.ndarray, " spike"]
    electrodes: list[Hashable]


def has_spike_columns(labels: Iterable[Hashable]) -> bool:
    """Return whether the labels are those of a spike table.

    Args:
        labels: The cells of a header, or the keys of a mapping.
    """
    labels = list(labels)
    return all(_find_columns(labels, role) for role in LABEL_PATTERNS)


def parse_spike_table(table: Any, time_unit: str, prefers_decimal_comma: bool = False) -> Spikes:
    """Extract the spikes of a table. Rows with neither a time nor a channel are skipped.

    Args:
        table: A `pandas.DataFrame`. Its index identifies a row in error messages.
        time_unit: The unit of the times, unless their label or the first row gives one.
        prefers_decimal_comma: Whether the text "1,234" is a fraction. If not, it is ambiguous.
    """
    import pandas as pd

    labels = list(table.columns)
    time_index = _select_column(labels, "time")
    time_unit = split_label(str(labels[time_index]))[1] or time_unit
    if len(table):
        first_cell = normalize_unit(str(table.iloc[0, time_index]).strip("()[] "))
        if first_cell in MILLISECONDS_PER_UNIT:  # A row of units.
            time_unit = first_cell
            table = table.iloc[1:]
    time_cells = _strip_cells(table.iloc[:, time_index])
    channels = _strip_cells(table.iloc[:, _select_column(labels, "channel")])
    require_known("time unit", time_unit, MILLISECONDS_PER_UNIT)

    has_time = time_cells.notna().to_numpy()
    is_incomplete = has_time != channels.notna().to_numpy()
    if is_incomplete.any():
        raise InputError(
            f"Every spike needs a channel and a time, but row {table.index[is_incomplete][0]} has "
            "only one. Fill it in, or drop that row."
        )
    time_cells = time_cells[has_time]
    if time_cells.dtype.kind in "mM":
        raise InputError(f"The time column has the type {time_cells.dtype}. Give numbers of ms.")
    if time_cells.dtype.kind not in "fiu":
        time_cells = _parse_numbers(time_cells.astype(str), prefers_decimal_comma)
    times = to_finite_vector("The time column", time_cells) * MILLISECONDS_PER_UNIT[time_unit]
    columns, names = pd.factorize(channels[has_time], sort=True)
    return Spikes(times, columns, names.tolist())


def read_spike_table(path: Path, time_unit: str) -> Spikes:
    """Read a delimited text file. Its rows are numbered by line in error messages.

    Args:
        path: The file. Lines above its header are ignored, as are comments that start with "# ".
        time_unit: As for `parse_spike_table`.
    """
    try:
        require_file_size(path)
        text = decode_text(path.read_bytes()).replace("\N{MINUS SIGN}", "-")
        text = re.sub(r"\r+\n?", "\n", text)
        line_number, separator, labels = _find_header(text)
        table = _read_rows(text, line_number, separator, labels)
        spikes = parse_spike_table(table, time_unit, prefers_decimal_comma=separator == ";")
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from error
    names = [re.fullmatch(INTEGER_PATTERN, str(name)) for name in spikes.electrodes]
    if not all(names):
        return spikes
    numbers, ranks = np.unique([int(name[1]) for name in names if name], return_inverse=True)
    return Spikes(spikes.times, ranks[spikes.columns], numbers.tolist())


def _find_header(text: str) -> tuple[int, str, list[str]]:
    """Return the header's line number from 1, its separator, and its labels."""
    matches = islice(re.finditer(r"(?m)^.*", text), MAX_PREAMBLE_LINES)
    lines = [match[0][:MAX_HEADER_LENGTH].lstrip("#% ") for match in matches]
    # Spaces come last, because they would split a title such as "Spike times by channel".
    for separator, (line_number, line) in product(SEPARATORS, enumerate(lines, 1)):
        if separator == " ":
            labels = re.findall(LABEL_PATTERN, line)
        else:
            labels = Dialect(separator, ".").split_line(line)
        if has_spike_columns(labels):
            return line_number, separator, labels
    raise InputError(
        "The file has no header with the columns time and channel. Give a delimited text file "
        "that has one, or load the table with pandas and pass the DataFrame."
    )


def _read_rows(text: str, header_line_number: int, separator: str, labels: list[str]) -> Any:
    """Return the rows below the header as a `pandas.DataFrame`, indexed by line number."""
    import pandas as pd

    channel_index = _select_column(labels, "channel")
    rows = text.split("\n", header_line_number)[header_line_number:]
    content = re.sub(r"(?m)^#+( .*)?$", "", "".join(rows)).encode()
    try:
        with warnings.catch_warnings(action="ignore"):  # About mixed types and extra cells.
            table = pd.read_csv(
                io.BytesIO(content),
                sep=r"\s+" if separator == " " else separator,
                names=range(len(labels) + 1),  # One more for a trailing separator.
                index_col=False,
                dtype={channel_index: str},
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                float_precision="round_trip",
            )
    except ValueError as error:
        raise InputError(f"The rows do not match the header ({str(error).strip()}).") from error
    table.index += header_line_number + 1
    extra_cells = _strip_cells(table.pop(len(labels))).dropna()
    if len(extra_cells):
        raise InputError(
            f"Row {extra_cells.index[0]} has more cells than the header. Label every column, and "
            "quote any cell that contains the separator."
        )
    is_summary = table[channel_index].str.fullmatch(SUMMARY_PATTERN, case=False, na=False)
    return table[~is_summary].set_axis(labels, axis="columns")


def _find_columns(labels: list[Any], role: str) -> list[int]:
    """Return the indices of the labels that match the first of a role's patterns to match any."""
    names = [re.sub(r"[\W_]", "", split_label(str(label))[0]).casefold() for label in labels]
    for pattern in LABEL_PATTERNS[role]:
        if indices := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return indices
    return []


def _select_column(labels: list[Any], role: str) -> int:
    indices = _find_columns(labels, role)
    if len(indices) != 1:
        raise InputError(
            f"The table has {len(indices)} {role} columns among {labels}. Pass a table with one "
            "each of the columns time and channel."
        )
    return indices[0]


def _strip_cells(cells: Any) -> Any:
    """Strip the whitespace around text in a `pandas.Series`, and make blank cells missing."""
    if cells.dtype.kind != "O":
        return cells
    return cells.map(lambda cell: (cell.strip() or None) if isinstance(cell, str) else cell)


def _parse_numbers(cells: Any, prefers_decimal_comma: bool) -> Any:
    """Convert a `pandas.Series` of text, under the decimal mark that fits all of it."""
    cells = cells.str.normalize("NFKC")
    is_valid = {
        mark: cells.str.fullmatch(NUMBER_TEMPLATE.format(mark=mark, group=group))
        for mark, group in GROUP_SEPARATORS.items()
    }
    mark = max(",." if prefers_decimal_comma else ".,", key=lambda mark: is_valid[mark].sum())
    if not is_valid[mark].all():
        invalid_cells = cells[~is_valid[mark]]
        raise InputError(
            f"The time in row {invalid_cells.index[0]} is {invalid_cells.iloc[0][:40]!r}, which "
            f"is no number with the decimal mark {mark!r}. Correct it, or drop that row."
        )
    comma_cells = cells[cells.str.contains(",")]
    if mark == "." and is_valid[","].all() and len(comma_cells):
        raise InputError(
            f"The comma of the time {comma_cells.iloc[0]!r} in row {comma_cells.index[0]} may be a "
            "decimal mark or a thousands separator. Use a decimal point, and no separator."
        )
    digits = cells.str.replace(f"[{GROUP_SEPARATORS[mark]}' ]", "", regex=True)
    return digits.str.replace(mark, ".").astype(float)
