"""Prepared tables: the columns `cycle_length`, `time` and `u`, with one sweep per cycle length."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channel_detection import VOLTAGE_NAME_PATTERN
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.options import ReadOptions, format_option
from cardiax.recordings.formats.pairing import pair_channels
from cardiax.recordings.formats.selected_signals import (
    list_signal_channels,
    pair_signal_channels,
    read_signals,
)
from cardiax.recordings.formats.sweep_rows import group_rows
from cardiax.recordings.formats.time_axis import select_timed_rows
from cardiax.recordings.formats.time_columns import is_counter
from cardiax.recordings.missing import describe_missing_samples, select_distinct_rows
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep, build_sweep_with_gaps
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, MILLIVOLTS_PER_UNIT, normalize_unit
from cardiax.simulation.protocols import Pacing

RAW_OPTIONS = ("dt", "current", "stimulus", "current_unit")
DIMENSIONLESS_RANGE = (-0.5, 2.0)  # of the voltage of a model that runs from 0 to 1, with noise
TYPICAL_CYCLE_LENGTH_MS = 500
# Without a stated unit, a table is taken to be in ms only within these bounds.
CYCLE_LENGTH_RANGE_MS = (10, 60_000)
DURATION_RANGE_CYCLES = (0.02, 200)


class PreparedColumns(NamedTuple):
    """The three columns of a prepared table."""

    cycle_length: Channel
    time: Channel
    voltage: Channel


def find_prepared_columns(block: Block, options: ReadOptions) -> list[PreparedColumns]:
    """Find the three columns, in any order, case and punctuation.

    The voltage may have another name than `u`, if the values show that the table is not raw.

    Args:
        block: The first block of a file.
        options: The user's overrides.

    Returns:
        The columns of each sheet or struct that has them, or nothing if the block is raw.
    """
    cycle_lengths = _find_named_columns(block, "cyclelength")
    times = _find_named_columns(block, "time")
    if not cycle_lengths or not times:
        return []
    assigned = (*cycle_lengths, *times, *list_signal_channels(block, options.signals))
    signals = [channel for channel in block.channels if channel not in assigned]
    u_columns = _find_named_columns(block, "u")
    voltages = (
        block.select_channels(options.column)
        or u_columns
        or [channel for channel in signals if channel.has_name(VOLTAGE_NAME_PATTERN)]
        or [channel for channel in signals if not is_counter(channel)]
    )
    paired_cycle_lengths = pair_channels(block, signals, cycle_lengths)
    paired_times = pair_channels(block, signals, times)
    tables = [
        PreparedColumns(paired_cycle_lengths[voltage], paired_times[voltage], voltage)
        for voltage in voltages
        if voltage in paired_cycle_lengths and voltage in paired_times
    ]
    has_one_name = len({table.voltage.name for table in tables}) == 1
    if u_columns or (has_one_name and all(_is_model_output(table, options) for table in tables)):
        return tables
    return []


def build_prepared_recording(
    block: Block, tables: list[PreparedColumns], options: ReadOptions, name: str
) -> Recording:
    """Build one paced sweep for each cycle length, in order of first appearance.

    Args:
        block: The first block of a file.
        tables: The result of `find_prepared_columns`.
        options: The user's overrides.
        name: The name of the recording.
    """
    for option in RAW_OPTIONS:
        if getattr(options, option) is not None:
            raise InputError(
                f"{option} is for raw recordings, and this is a prepared table, which states its "
                f"times and its pacing. Omit {format_option(option)}."
            )
    notes = list(block.notes)
    if not _find_named_columns(block, "u"):
        notes.append(
            "The table is taken to be prepared, from its range and its times. If it is raw, rename "
            "its column of cycle lengths to CL."
        )
    if options.column is None:
        used = {channel for table in tables for channel in table}
        notes += block.describe_unused_channels(
            {*used, *list_signal_channels(block, options.signals)}
        )
    voltages = [table.voltage for table in tables]
    pair = partial(pair_channels, block, voltages)
    paired = pair_signal_channels(block, options.signals, voltages, pair)
    loaded = [item for x in tables for item in _load_table(x, paired[x.voltage], options, notes)]
    sweeps, missing_counts = zip(*loaded, strict=True)
    notes += describe_missing_samples(missing_counts)

    for sweep in sweeps:
        if options.cycle_length and not math.isclose(sweep.cycle_length, options.cycle_length):
            raise InputError(
                f"The table has the cycle length {sweep.cycle_length:g}, not only the given "
                f"{options.cycle_length:g}. Omit {format_option('cycle_length')}, and choose "
                f"sweeps with {format_option('sweep')}."
            )
    unit = "mV" if sweeps[0].unit in MILLIVOLTS_PER_UNIT else sweeps[0].unit
    return Recording(sweeps, name, unit, notes=tuple(dict.fromkeys(notes)))


def _find_named_columns(block: Block, name: str) -> list[Channel]:
    return [
        channel
        for channel in block.channels
        if re.sub(r"[\W_]", "", channel.name or "").lower() == name
    ]


def _is_model_output(table: PreparedColumns, options: ReadOptions) -> bool:
    """Return whether a voltage runs from about 0 to 1, and has no sample in the first cycle."""
    cycle_length_scale, time_scale = _get_scales(table, options)
    is_in_first_cycle = (
        table.time.values * time_scale < table.cycle_length.values * cycle_length_scale
    )
    lower, upper = DIMENSIONLESS_RANGE
    is_out_of_range = (table.voltage.values < lower) | (table.voltage.values > upper)
    is_electrical = table.voltage.unit in MILLIVOLTS_PER_UNIT
    return not (is_electrical or is_in_first_cycle.any() or is_out_of_range.any())


def _get_scales(table: PreparedColumns, options: ReadOptions) -> tuple[float, float]:
    """Return the factors that convert the cycle lengths and the times to ms.

    Cycle lengths without a unit are in ms or in the unit of time, whichever is the more typical.

    Args:
        table: The columns.
        options: The user's overrides.
    """
    time_unit = normalize_unit(options.time_unit or table.time.unit or "ms")
    time_scale = MILLISECONDS_PER_UNIT.get(time_unit, 1.0)
    if table.cycle_length.unit in MILLISECONDS_PER_UNIT:
        return MILLISECONDS_PER_UNIT[table.cycle_length.unit], time_scale
    longest = table.cycle_length.present_values.max(initial=np.finfo(float).tiny)
    log_ratio = math.log(longest / TYPICAL_CYCLE_LENGTH_MS)
    return min(1.0, time_scale, key=lambda scale: abs(log_ratio + math.log(scale))), time_scale


def _load_table(
    table: PreparedColumns, signals: dict[str, Channel], options: ReadOptions, notes: list[str]
) -> list[tuple[Sweep, int]]:
    """Build the sweeps of one table, and count the missing samples of each.

    Args:
        table: The columns.
        signals: Those of its further signals, by name.
        options: The user's overrides.
        notes: A list to which removed rows are reported.
    """
    for channel in table:
        channel.require_numbers()
    if not table.voltage.present_values.size:
        raise InputError(f"The column {table.voltage.label} has no numbers. Fill it in.")
    timed_rows = select_timed_rows(table.time, [table.voltage], notes)
    cycle_length_scale, time_scale = _get_scales(table, options)
    cycle_lengths = table.cycle_length.values[timed_rows] * cycle_length_scale
    if unlabeled_count := np.count_nonzero(~np.isfinite(cycle_lengths)):
        raise InputError(
            f"The cycle length is missing in {unlabeled_count:,} of the rows. Give it in each."
        )
    if table.cycle_length.unit is None:
        _require_plausible_cycle_lengths(cycle_lengths)
    times = table.time.values[timed_rows] * time_scale
    voltages = table.voltage.values[timed_rows]
    unit = normalize_unit(options.unit) if options.unit else table.voltage.unit

    row_indices = np.arange(table.time.values.size)[timed_rows]
    loaded = []
    for rows in group_rows([cycle_lengths]):
        rows = rows[select_distinct_rows(times[rows], [voltages[rows]], notes)]
        cycle_length = float(cycle_lengths[rows[0]])
        try:
            sweep = build_sweep_with_gaps(
                times[rows], voltages[rows], None, cycle_length=cycle_length, unit=unit
            )
            # The tolerance keeps a sample at the exact end of a cycle from adding a beat.
            beat_count = max(1, math.ceil(sweep.time[-1] / cycle_length - 1e-9))
            samples = read_signals(signals, row_indices[rows], times[rows])
            sweep = replace(sweep, protocol=Pacing(cycle_length, beat_count), signals=samples)
        except InputError as error:
            raise InputError(f"At cycle length {cycle_length:g}: {error}") from error
        loaded.append((sweep, rows.size - sweep.time.size))
    if options.time_unit is None and table.time.unit not in MILLISECONDS_PER_UNIT:
        _require_plausible_times([sweep.time for sweep, _ in loaded], cycle_lengths.min())
    return loaded


def _require_plausible_times(times: Sequence[np.ndarray], cycle_length: float) -> None:
    """Reject times that cover far less than one cycle, or very many.

    Args:
        times: The times of each sweep, taken to be in ms.
        cycle_length: The shortest cycle length.
    """
    duration = max(float(np.ptp(time)) for time in times)
    lower, upper = np.multiply(DURATION_RANGE_CYCLES, cycle_length)
    if 0 < duration < lower or duration > upper:
        raise InputError(
            f"Times that span {duration:g} at a cycle length of {cycle_length:g} look like "
            f"{'s' if duration < lower else 'us'}, not ms. Give the unit with "
            f"{format_option('time_unit')}."
        )


def _require_plausible_cycle_lengths(cycle_lengths: np.ndarray) -> None:
    lower, upper = CYCLE_LENGTH_RANGE_MS
    if 0 < cycle_lengths.max() < lower or cycle_lengths.min() > upper:
        raise InputError(
            f"A cycle length of {cycle_lengths[0]:g} does not look like ms. Give the unit of the "
            f"table with {format_option('time_unit')}, or in a heading such as 'cycle_length (s)'."
        )
