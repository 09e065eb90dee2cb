"""Classification of the channels of a voltage clamp as recorded current and command."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channel_detection import Trace, is_current, is_voltage
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.options import ReadOptions, format_option
from cardiax.recordings.formats.selected_signals import list_signal_channels, pair_signal_channels
from cardiax.recordings.formats.signal_columns import (
    find_signals,
    is_mostly_constant,
    narrow_candidates,
    pair_simultaneous,
    remove_channels,
    select_long_channels,
)
from cardiax.recordings.formats.voltage_monitor import has_command_range, select_command
from cardiax.recordings.units import MILLIVOLTS_PER_UNIT

# This applies to the last part of a qualified name, such as Myokit's "ikr.IKr".
IONIC_CURRENT_NAME_PATTERN = r"i_?(\d+|[fhm]|(k|na|ca|cl|to|ion|mem|out|herg)\w*)?"
COMMAND_NAME_PATTERN = r".*(cmd|command|protocol).*|(.* )?v ?c(lamp|om)?( ?\d+)?"


def detect_clamp_traces(block: Block, options: ReadOptions, notes: list[str]) -> list[Trace]:
    """Assign roles from the options, then from units and names, then from the values.

    Args:
        block: The channels to classify.
        options: The user's overrides.
        notes: A list to which the source of the command and the unused channels are reported.

    Returns:
        One trace whose voltage is the command, or several if they are the sweeps of a table. An
        unknown command is NaN.

    Raises:
        InputError: If the current is missing, or if it or the command is ambiguous.
    """
    with_outputs = replace(block, channels=[*block.channels, *block.outputs])
    voltages = with_outputs.select_channels(options.column)
    currents = block.select_channels(options.current)
    others = list_signal_channels(block, options.signals)
    remaining, index_columns, sources = find_signals(
        block, {*voltages, *currents, *others} - {*block.outputs}
    )
    all_currents = [*currents, *filter(_is_recorded_current, remaining)]
    all_currents.sort(key=block.indices.__getitem__)
    remaining = remove_channels(remaining, all_currents)
    monitors = list(filter(_is_labeled_voltage, remaining))
    if not voltages and not block.outputs:
        voltages = _select_commands(block, monitors or list(filter(has_command_range, remaining)))
    currents = currents or _select_currents(
        block, all_currents or remove_channels(remaining, [*voltages, *monitors])
    )

    if not voltages:
        command = None
        if block.outputs:
            # As in pCLAMP's default wiring, the n-th output drives the n-th amplifier.
            is_parallel = len(block.outputs) >= len(all_currents) > 0
            index = all_currents.index(currents[0]) if is_parallel else 0
            command = select_command(block, index, monitors, notes)
        commands = {current: command or _build_unknown_command(current) for current in currents}
    elif voltages[0] in block.outputs:
        commands = dict.fromkeys(currents, voltages[0])
    else:
        commands = pair_simultaneous(block, currents, voltages, sources, by_position=False)
    if unpaired := remove_channels(currents, commands):
        raise InputError(
            f"No one voltage has the times of the current {block.format_channels(unpaired)}. "
            f"Choose its command with {format_option('column')}."
        )

    pair = partial(pair_simultaneous, block, currents, sources=sources, by_position=False)
    paired = pair_signal_channels(block, options.signals, currents, pair)
    traces = [Trace(commands[x], sources[x], x, None, paired[x]) for x in currents]
    used = {*index_columns.counters, *index_columns.groups, *others}
    for trace in traces:
        used |= {trace.voltage, trace.current, trace.time_source.column}
    if options.current is None:
        notes.extend(block.describe_unused_channels(used, "current", "current"))
    return traces


def _build_unknown_command(current: Channel) -> Channel:
    return Channel(np.broadcast_to(np.nan, current.values.size), unit="mV")


def _is_labeled_voltage(channel: Channel) -> bool:
    is_command = channel.has_name(COMMAND_NAME_PATTERN) and has_command_range(channel)
    return is_command or is_voltage(channel)


def _is_recorded_current(channel: Channel) -> bool:
    name = (channel.name or "").rpartition(".")[2]
    has_name = re.fullmatch(IONIC_CURRENT_NAME_PATTERN, name, re.IGNORECASE) is not None
    return is_current(channel) or (has_name and channel.unit not in MILLIVOLTS_PER_UNIT)


def _select_currents(block: Block, candidates: list[Channel]) -> list[Channel]:
    """Select an amplifier's first current, or the columns of a table that are one or its sweeps.

    Args:
        block: The block that holds the candidates.
        candidates: The channels that may be the recorded current.
    """
    if not candidates:
        raise InputError(
            "The file has no recorded current, so it is not a voltage clamp. Omit "
            f"{format_option('clamp')}, or name the column with {format_option('current')}."
        )
    if not block.is_table and is_current(candidates[0]):
        return candidates[:1]
    candidates = select_long_channels(candidates)
    if len(candidates) > 1 and not (block.is_table and _has_one_stem(candidates)):
        raise InputError(
            f"Any of these columns could be the current: {block.format_channels(candidates)}. "
            f"Choose one with {format_option('current')}."
        )
    return candidates


def _select_commands(block: Block, candidates: list[Channel]) -> list[Channel]:
    """Select the one channel of the command, the several that are sweeps of a table, or none.

    Args:
        block: The block that holds the candidates.
        candidates: The channels that have the label of a voltage, or else its range.
    """
    criteria: list[Callable[[Channel], bool]] = [
        lambda channel: channel.has_name(COMMAND_NAME_PATTERN)
    ]
    is_series = block.is_table and all(map(_is_labeled_voltage, candidates))
    if not (is_series and _has_one_stem(candidates)):
        criteria += [has_command_range, is_mostly_constant]
    candidates = narrow_candidates(select_long_channels(candidates), criteria)
    is_series = is_series or all(map(is_mostly_constant, candidates))
    if len(candidates) > 1 and not (is_series and _has_one_stem(candidates)):
        raise InputError(
            f"Any of these columns could be the command: {block.format_channels(candidates)}. "
            f"Choose one with {format_option('column')}."
        )
    return candidates


def _has_one_stem(channels: list[Channel]) -> bool:
    return len({channel.stem for channel in channels}) == 1
