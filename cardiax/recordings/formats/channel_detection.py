"""Classification of the channels of a block as voltage, current and stimulus marker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cardiax._current_units import CURRENT_UNITS
from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.options import ReadOptions, format_option
from cardiax.recordings.formats.selected_signals import list_signal_channels, pair_signal_channels
from cardiax.recordings.formats.signal_columns import (
    find_signals,
    narrow_candidates,
    pair_simultaneous,
    remove_channels,
    select_long_channels,
)
from cardiax.recordings.formats.time_axis import TimeSource
from cardiax.recordings.sampling import take_subsample
from cardiax.recordings.units import MILLIVOLTS_PER_UNIT, infer_voltage_unit

VOLTAGE_NAME_PATTERN = r"(v|v ?m|u|em|ap|membrane v)( ?\d+)?|.*(volt|potential|\bvm).*"
CURRENT_NAME_PATTERN = r"i|i ?(m|inj|app|stim|cmd)|(?!.*clamp).*current.*"
MARKER_NAME_PATTERN = r".*(stim|trig|ttl|marker).*|pac(e|er|ing)"
GENERIC_NAMES = {"", "ch", "chan", "channel", "col", "column", "in", "var", "data"}


@dataclass(frozen=True, eq=False)
class Trace:
    """A voltage, and the channels that belong to it.

    Attributes:
        voltage: The channel of one sweep, or of several in successive rows.
        time_source: The source of its times.
        current: The recorded current.
        marker: The channel whose pulses mark the stimuli.
        signals: The channels of `ReadOptions.signals`, by name.
    """

    voltage: Channel
    time_source: TimeSource
    current: Channel | None
    marker: Channel | None
    signals: dict[str, Channel] = field(default_factory=dict)


def detect_traces(block: Block, options: ReadOptions, notes: list[str]) -> list[Trace]:
    """Assign roles from the options, then from units and names, then from the values.

    Args:
        block: The channels to classify.
        options: The user's overrides.
        notes: A list to which the channels without a role are reported.

    Returns:
        One trace, or several if they are the sweeps of a table. If the block has only currents,
        the first is returned as the voltage, for `reject_voltage_clamp` to report.

    Raises:
        InputError: If the voltage is ambiguous or missing.
    """
    voltages = block.select_channels(options.column)
    currents = block.select_channels(options.current)
    markers = block.select_channels(options.stimulus)
    others = list_signal_channels(block, options.signals)
    remaining, index_columns, sources = find_signals(
        block, {*voltages, *currents, *markers, *others}
    )

    currents = currents or list(filter(is_current, remaining))
    remaining = remove_channels(remaining, currents)
    if not markers and (voltages or len(remaining) > 1):
        markers = list(filter(_is_marker, remaining))
    remaining = remove_channels(remaining, markers)
    signals = sorted([*remaining, *voltages], key=block.indices.__getitem__)
    voltages = voltages or _select_voltages(block, remaining) or currents[:1]
    if not voltages:
        raise InputError("The file has times but no voltages. Give a table with a column of each.")

    current_pairs = pair_simultaneous(block, signals, currents, sources, by_position=False)
    marker_pairs = pair_simultaneous(block, signals, markers, sources, by_position=True)
    for option, pairs in (("current", current_pairs), ("stimulus", marker_pairs)):
        if getattr(options, option) is not None and pairs.keys().isdisjoint(voltages):
            raise InputError(
                f"{format_option(option)} must select one column with the same times as the "
                f"voltage, {block.format_channels(voltages)}."
            )
    pair = partial(pair_simultaneous, block, signals, sources=sources, by_position=False)
    paired = pair_signal_channels(block, options.signals, voltages, pair)
    traces = [
        Trace(x, sources[x], current_pairs.get(x), marker_pairs.get(x), paired[x]) for x in voltages
    ]
    if len(currents) > 1 and not block.command and current_pairs.keys().isdisjoint(voltages):
        notes.append(
            f"Of several currents, none is used. Choose one with {format_option('current')}."
        )
    if options.column is None:
        used = {*index_columns.counters, *index_columns.groups, *others}
        for trace in traces:
            used |= {trace.voltage, trace.time_source.column, trace.current, trace.marker}
        notes.extend(block.describe_unused_channels(used))
    if len({voltage.container for voltage in voltages}) > 1:
        notes.append(
            f"The sweeps are these columns, in order: {block.format_channels(voltages)}. To read "
            f"only some, use {format_option('sweep')}."
        )
    return traces


def is_current(channel: Channel) -> bool:
    """Return whether a channel has the unit of a current, or else its name.

    Args:
        channel: The channel.
    """
    if channel.unit in CURRENT_UNITS:
        return True
    return channel.unit not in MILLIVOLTS_PER_UNIT and channel.has_name(CURRENT_NAME_PATTERN)


def is_voltage(channel: Channel) -> bool:
    """Return whether a channel has the unit or the name of a voltage.

    Args:
        channel: The channel.
    """
    return channel.unit in MILLIVOLTS_PER_UNIT or channel.has_name(VOLTAGE_NAME_PATTERN)


def _is_marker(channel: Channel) -> bool:
    return channel.has_name(MARKER_NAME_PATTERN) and _has_discrete_levels(channel)


def _has_discrete_levels(channel: Channel) -> bool:
    # A trigger or a command has over 95% of its samples at no more than three levels.
    samples = take_subsample(channel.present_values)
    counts, _ = np.histogram(samples, bins=50)
    return bool(np.sort(counts)[-3:].sum() > 0.95 * samples.size)


def _has_membrane_potential_range(channel: Channel) -> bool:
    millivolts = channel.present_values * MILLIVOLTS_PER_UNIT.get(channel.unit or "mV", 1)
    return millivolts.size > 0 and infer_voltage_unit([millivolts]) == "mV"


def _select_voltages(block: Block, candidates: list[Channel]) -> list[Channel]:
    """Select the one channel of membrane potential, or the several that are sweeps of a table.

    Args:
        block: The block that holds the candidates.
        candidates: The channels that have no other role.
    """
    criteria: list[Callable[[Channel], bool]] = [
        is_voltage,
        lambda channel: bool(channel.defect) or np.ptp(channel.present_values) > 0,
    ]
    if not block.is_table:
        criteria += [_has_membrane_potential_range, lambda channel: channel.unit == "mV"]
    candidates = narrow_candidates(select_long_channels(candidates), criteria)
    if len(candidates) > 1 and not (block.is_table and _is_sweep_series(candidates)):
        raise InputError(
            f"Any of these columns could be the voltage: {block.format_channels(candidates)}. "
            f"Choose one with {format_option('column')}."
        )
    return candidates


def _is_sweep_series(channels: list[Channel]) -> bool:
    """Return whether columns are numbered under one name, or are unnamed and of similar range.

    Args:
        channels: At least two columns of a table.
    """
    stems = {channel.stem for channel in channels}
    units = {"mV" if channel.unit in MILLIVOLTS_PER_UNIT else channel.unit for channel in channels}
    if len(stems) > 1 or len(units) > 1:
        return False
    if stems - GENERIC_NAMES or all(map(_has_membrane_potential_range, channels)):
        return True
    for channel in channels:
        channel.require_numbers()
    percentiles = [np.percentile(channel.present_values, [1, 99]) for channel in channels]
    lower, upper = np.transpose(percentiles)
    ranges = upper - lower
    has_similar_ranges = lower.max() < upper.min() and ranges.max() < 5 * ranges.min()
    return bool(has_similar_ranges) and not any(
        _has_discrete_levels(channel) or _has_membrane_potential_range(channel)
        for channel in channels
    )
