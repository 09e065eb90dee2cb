"""The signals of a block, their times and their pairing, whatever roles they are given."""

from collections.abc import Callable, Collection, Iterable

import numpy as np

from cardiax.recordings.formats.channels import Block, Channel, Interval
from cardiax.recordings.formats.pairing import Pairs, group_channels, pair_channels
from cardiax.recordings.formats.sweep_rows import MIN_SWEEP_SAMPLES
from cardiax.recordings.formats.time_axis import TimeSource
from cardiax.recordings.formats.time_columns import IndexColumns, find_index_columns, has_time_label

MIN_RELATIVE_LENGTH = 0.1  # a shorter array or column holds parameters or results, not a trace


def find_signals(
    block: Block, selected: Collection[Channel]
) -> tuple[list[Channel], IndexColumns, dict[Channel, TimeSource]]:
    """Separate the signals from the columns that index them.

    Args:
        block: The block.
        selected: The channels to which an option gives a role.

    Returns:
        The other signals, the index columns, and the source of the times of every signal.
    """
    remaining = [
        channel
        for channel in block.channels
        if channel not in selected and (channel.present_values.size or channel.defect)
    ]
    index_columns = find_index_columns(block, remaining)
    indexing = {channel for channels in index_columns for channel in channels}
    if index_columns.times:
        indexing.update(filter(has_time_label, remaining))
    remaining = remove_channels(remaining, indexing)
    sources = _find_time_sources(block, index_columns, [*remaining, *selected])
    return remaining, index_columns, sources


def narrow_candidates(
    candidates: list[Channel], criteria: Iterable[Callable[[Channel], bool]]
) -> list[Channel]:
    """Keep the candidates that meet each criterion, and skip a criterion that none meets.

    Args:
        candidates: The channels that could have some role.
        criteria: The criteria, in order of priority.
    """
    for criterion in criteria:
        if len(candidates) > 1:
            candidates = list(filter(criterion, candidates)) or candidates
    return candidates


def select_long_channels(candidates: list[Channel]) -> list[Channel]:
    """Keep the channels that are long enough for traces, if any is.

    Args:
        candidates: The channels that could have some role.
    """
    max_count = max((channel.present_values.size for channel in candidates), default=0)
    long_stems = {
        channel.stem
        for channel in candidates
        if channel.defect or channel.present_values.size >= MIN_RELATIVE_LENGTH * max_count
    }
    criteria: list[Callable[[Channel], bool]] = [
        lambda channel: channel.stem in long_stems,
        lambda channel: bool(channel.defect) or channel.present_values.size >= MIN_SWEEP_SAMPLES,
    ]
    return narrow_candidates(candidates, criteria)


def is_mostly_constant(channel: Channel) -> bool:
    """Return whether most samples equal the previous one, as in a protocol of steps.

    Args:
        channel: The channel.
    """
    changes = np.diff(channel.present_values)
    return bool(2 * np.count_nonzero(changes) < changes.size)


def remove_channels(channels: list[Channel], removed: Iterable[Channel]) -> list[Channel]:
    """Return the other channels, in their order.

    Args:
        channels: The channels.
        removed: Those to leave out.
    """
    removed_set = set(removed)
    return [channel for channel in channels if channel not in removed_set]


def _find_time_sources(
    block: Block, index_columns: IndexColumns, signals: list[Channel]
) -> dict[Channel, TimeSource]:
    signals = sorted(signals, key=block.indices.__getitem__)
    time_columns = pair_channels(block, signals, index_columns.times)
    groups = group_channels(
        index_columns.groups, lambda channel: (channel.container, channel.values.size)
    )
    return {
        signal: TimeSource(
            signal.values.size,
            time_columns.get(signal),
            Interval(block.dt, "ms") if block.dt else signal.interval,
            tuple(groups.get((signal.container, signal.values.size), ())),
        )
        for signal in signals
    }


def pair_simultaneous(
    block: Block,
    signals: list[Channel],
    partners: list[Channel],
    sources: dict[Channel, TimeSource],
    by_position: bool,
) -> Pairs:
    """Pair each signal with a current or a marker that has the same times.

    Args:
        block, signals, partners, by_position: As in `pair_channels`.
        sources: The source of each channel's times.
    """

    def has_equal_times(first: TimeSource, second: TimeSource) -> bool:
        if first.column is None or second.column is None or first.column is second.column:
            return (first.column, first.interval) == (second.column, second.interval)
        return np.array_equal(first.column.values, second.column.values, equal_nan=True)

    pairs = pair_channels(
        block,
        signals,
        partners,
        get_scope=lambda channel: (channel.container, sources[channel].column),
        by_position=by_position,
    )
    return {
        signal: partner
        for signal, partner in pairs.items()
        if has_equal_times(sources[signal], sources[partner])
    }
