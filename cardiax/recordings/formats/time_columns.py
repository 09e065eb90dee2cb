"""Detection of the columns that index a table's rows: times, row counters and sweep numbers."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.pairing import group_channels
from cardiax.recordings.sampling import MAX_STATISTIC_SAMPLES, take_subsample
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, is_known_unit

TIME_NAME_PATTERN = r"t|.*\btimes?\b.*|timestamps?|zeit|temps|tiempo"
TIME_WORDS = {"t", "time"}  # as in "t2" or "timeDrug", which is a time only if it increases
INDEX_NAME_PATTERN = (
    r"|#|n|no|nr|id|idx|index|row|(sample|frame|point|slice)s?( ?(no|number|index))?|unnamed.*"
)
GROUP_NAME_PATTERN = r"(sweep|trace|trial|episode|cell)( ?(no|number|id|index))?|cycle ?length|b?cl"
LEADING_COLUMN_COUNT = 3  # a time column without a label is one of these


class IndexColumns(NamedTuple):
    """The columns of a block that are not signals.

    Attributes:
        times: The time columns, in the order of the block.
        counters: The columns that number the rows.
        groups: The columns that say to which sweep each row belongs.
    """

    times: list[Channel]
    counters: list[Channel]
    groups: list[Channel]


def find_index_columns(block: Block, candidates: list[Channel]) -> IndexColumns:
    """Find the index columns among the channels of each container and length.

    Args:
        block: The block. If it states its sample interval, every channel is a signal.
        candidates: Those of its channels that no option selects.
    """
    columns = IndexColumns([], [], [])
    if block.dt:
        return columns
    length_counts = Counter(channel.values.size for channel in block.channels)
    tables = group_channels(candidates, lambda channel: (channel.container, channel.values.size))
    for table in tables.values():
        groups = list(filter(_is_group_column, table))
        eligible = [channel for channel in table if channel not in groups]
        if length_counts[table[0].values.size] == 1:
            # The header of a single column may be a title, such as "Time course".
            eligible = list(filter(_is_labeled_increasing_time, eligible))
        times = _find_time_columns(eligible)
        counters = list(filter(is_counter, eligible[:LEADING_COLUMN_COUNT]))
        columns.times.extend(times)
        columns.counters.extend(channel for channel in counters if channel not in times)
        columns.groups.extend(groups)
    columns.times.sort(key=block.indices.__getitem__)
    return columns


def has_time_label(channel: Channel) -> bool:
    """Return whether a channel has a unit of time, or no unit and the name of a time.

    Args:
        channel: The channel. "T (°C)" is not a time.
    """
    if channel.unit is None:
        return channel.has_name(TIME_NAME_PATTERN)
    return channel.unit in MILLISECONDS_PER_UNIT


def is_counter(channel: Channel) -> bool:
    """Return whether a channel increases by 1 in nearly every row.

    Args:
        channel: The channel.
    """
    steps = np.diff(channel.present_values[:MAX_STATISTIC_SAMPLES])
    return _may_be_time(channel) and bool(np.count_nonzero(steps == 1) > 0.98 * steps.size)


def _find_time_columns(table: list[Channel]) -> list[Channel]:
    """Find the time columns by their labels, or else by their values.

    Args:
        table: Channels of one container and length.
    """
    if times := set(filter(_is_labeled_increasing_time, table)):
        # A damaged column of a series must be reported, and not replaced by its neighbor.
        stems = {time.stem for time in times}
        return [
            channel
            for channel in table
            if channel in times or (channel.stem in stems and has_time_label(channel))
        ]
    if labeled := list(filter(has_time_label, table)):
        return labeled[:1]  # its disorder is reported later

    # An increasing column is time under a label in any language. A counter has the lowest priority.
    increasing = list(filter(_is_mostly_increasing, table))
    if len(increasing) > 1 and len({channel.stem for channel in increasing}) == 1:
        period = len(table) // len(increasing)
        if period > 1 and increasing == table[::period]:  # as in time, voltage, time, voltage
            return increasing
    leading = [
        channel
        for channel in table[:LEADING_COLUMN_COUNT]
        if channel in increasing
        and not (is_counter(channel) and channel.has_name(INDEX_NAME_PATTERN))
    ]
    return sorted(leading, key=is_counter)[:1]


def _may_be_time(channel: Channel) -> bool:
    return channel.unit in MILLISECONDS_PER_UNIT or not is_known_unit(channel.unit or "")


def _is_labeled_increasing_time(channel: Channel) -> bool:
    is_labeled = (
        has_time_label(channel)
        or channel.has_name(TIME_NAME_PATTERN)
        or not TIME_WORDS.isdisjoint(channel.words)
    )
    return is_labeled and _is_mostly_increasing(channel)


def _is_mostly_increasing(channel: Channel) -> bool:
    # The margins admit a few unordered rows, and timestamps that repeat because of rounding.
    steps = np.diff(take_subsample(channel.present_values))
    return bool(
        _may_be_time(channel)
        and np.count_nonzero(steps < 0) < 0.02 * steps.size
        and np.count_nonzero(steps > 0) > 0.3 * steps.size
    )


def _is_group_column(channel: Channel) -> bool:
    if not channel.has_name(GROUP_NAME_PATTERN):
        return False
    values = channel.present_values[:MAX_STATISTIC_SAMPLES]
    level_count = np.unique(values).size
    # The rows of a sweep are either adjacent, or interleaved with those of every other sweep.
    return any(
        np.count_nonzero(values[lag:] == values[:-lag]) > 0.9 * (values.size - 1)
        for lag in (1, level_count)
        if lag
    )
