"""Tables of action potential durations: a column of cycle lengths, and one for each level."""

import re

import numpy as np

from cardiax._validation import require_count
from cardiax.errors import InputError
from cardiax.recordings.durations import Durations
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.units import MILLISECONDS_PER_UNIT

CYCLE_LENGTH_NAME_PATTERN = r"[bp]?cl|(basic |pacing )?cycle ?length"
APD_NAME_PATTERN = r"apd.*"
APD_LEVEL_PATTERN = re.compile(r"apd[ _]?(\d+(\.\d+)?)", re.IGNORECASE)
MAX_ROW_COUNT = 1000


def is_duration_table(block: Block) -> bool:
    """Return whether `block` has nothing but columns of cycle lengths and of APDs."""
    patterns = APD_NAME_PATTERN, CYCLE_LENGTH_NAME_PATTERN
    counts = [len(_find_columns(block, pattern)) for pattern in patterns]
    return all(counts) and sum(counts) == len(block.channels)


def build_durations(block: Block) -> list[Durations]:
    """Return the APDs of each level in `block`. Two at one cycle length are successive beats."""
    cycle_columns = _find_columns(block, CYCLE_LENGTH_NAME_PATTERN)
    apd_columns = _find_columns(block, APD_NAME_PATTERN)
    if len(cycle_columns) != 1 or not apd_columns:
        raise InputError(
            "A table of APDs needs one column named cycle_length, and one for each level, such as "
            f"apd90. Its columns are: {block.format_channels(block.channels)}."
        )
    cycle_lengths = _convert_to_milliseconds(cycle_columns[0])
    require_count("The number of rows", len(cycle_lengths), 1, MAX_ROW_COUNT)

    apds_by_level: dict[float, dict[float, list[float]]] = {}
    for column in apd_columns:
        apds = apds_by_level.setdefault(_parse_level(column), {})
        values = _convert_to_milliseconds(column)
        for index in np.flatnonzero(~np.isnan(values)):
            if index >= len(cycle_lengths) or np.isnan(cycle_lengths[index]):
                raise InputError(f"The {column.name} of {values[index]:g} has no cycle length.")
            apds.setdefault(float(cycle_lengths[index]), []).append(float(values[index]))
    return [Durations(apds, percent) for percent, apds in apds_by_level.items()]


def _find_columns(block: Block, pattern: str) -> list[Channel]:
    return [channel for channel in block.channels if channel.has_name(pattern)]


def _parse_level(column: Channel) -> float:
    match = APD_LEVEL_PATTERN.fullmatch(column.name or "")
    if match is None:
        raise InputError(
            f"The column {column.name!r} is not named after a percentage of repolarization alone. "
            "Name it like apd90, or remove it."
        )
    return float(match[1])


def _convert_to_milliseconds(column: Channel) -> np.ndarray:
    column.require_numbers()
    unit = column.unit or "ms"
    if unit not in MILLISECONDS_PER_UNIT:
        raise InputError(f"The column {column.name!r} is in {unit}. Give it in ms or s.")
    return column.values * MILLISECONDS_PER_UNIT[unit]
