"""Sample times in ms, from a stated interval or from a column in a stated or inferred unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Channel, Interval
from cardiax.recordings.formats.options import ReadOptions, format_option
from cardiax.recordings.formats.sweep_rows import Rows, compose_rows, find_sweep_rows, group_rows
from cardiax.recordings.formats.time_columns import is_counter
from cardiax.recordings.formats.time_units import DT_RELATIVE_TOLERANCE, infer_time_unit
from cardiax.recordings.missing import measure_repeat_differences, select_distinct_rows
from cardiax.recordings.sampling import estimate_sample_interval
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, normalize_unit


class TimeSource(NamedTuple):
    """What a file says about the times of a signal. Signals with equal sources share their times.

    Attributes:
        row_count: The length of the signal.
        column: Its time column.
        interval: Its stated sample interval.
        groups: The columns that say to which sweep each row belongs.
    """

    row_count: int
    column: Channel | None
    interval: Interval | None
    groups: tuple[Channel, ...]


class SweepAxis(NamedTuple):
    """The rows of one sweep, and the time of each."""

    rows: Rows
    time: Values


def build_sweep_axes(
    source: TimeSource, voltages: Sequence[Channel], options: ReadOptions, notes: list[str]
) -> list[SweepAxis]:
    """Divide the rows of some signals into sweeps, and determine their times in ms.

    Args:
        source: The source of their times.
        voltages: The signals.
        options: The user's overrides.
        notes: A list to which inferences and removed rows are reported.
    """
    if source.column is None:
        dt = _get_stated_dt(source, voltages[0], options, notes)
        indices = np.arange(source.row_count)
        groups = [group.values for group in source.groups]
        return [
            SweepAxis(rows, indices[: indices[rows].size] * dt)
            for rows in (group_rows(groups) if groups else [slice(None)])
        ]

    column = source.column
    timed_rows = select_timed_rows(column, voltages, notes)
    groups = [group.values[timed_rows] for group in source.groups]
    axes = [
        _resolve_repeats(column, compose_rows(timed_rows, rows, source.row_count), voltages, notes)
        for rows in find_sweep_rows(column.present_values, groups)
    ]
    file_dt = _convert_interval(source.interval)
    unit = options.time_unit or (column.unit if column.unit in MILLISECONDS_PER_UNIT else None)
    dt = options.dt or file_dt
    if unit is None and dt and is_counter(column):
        return [SweepAxis(rows, (time - column.present_values[0]) * dt) for rows, time in axes]

    first_time = axes[0].time
    step = estimate_sample_interval(first_time) if first_time.size > 1 else 0
    if not step > 0:
        raise InputError(
            f"The times do not increase: their typical step is {step:g}. Sort the rows by time "
            "and drop repeats."
        )
    unit = unit or infer_time_unit(step, np.ptp(first_time), voltages[0], dt, notes)
    scale = MILLISECONDS_PER_UNIT[normalize_unit(unit)]
    _require_matching_dt(step * scale, options.dt)
    return [SweepAxis(rows, time * scale) for rows, time in axes]


def select_timed_rows(column: Channel, voltages: Sequence[Channel], notes: list[str]) -> Rows:
    """Select the rows that have a time.

    Args:
        column: A time column.
        voltages: The signals that share it.
        notes: A list to which the rows that have a voltage but no time are reported.
    """
    column.require_numbers()
    if column.present_values.size == column.values.size:
        return slice(None)
    is_timed = np.isfinite(column.values)
    has_voltage = np.any([np.isfinite(voltage.values) for voltage in voltages], axis=0)
    untimed_count = np.count_nonzero(has_voltage & ~is_timed)
    if 2 * untimed_count >= np.count_nonzero(has_voltage):
        raise InputError(
            f"{untimed_count:,} rows have a voltage but no time. Fill in the time column, or "
            f"remove it and use {format_option('dt')}."
        )
    if untimed_count:
        notes.append(f"Rows with a voltage but no time are left out: {untimed_count:,}.")
    return np.flatnonzero(is_timed)


def _convert_interval(interval: Interval | None) -> float | None:
    if interval is None or interval.unit is None:
        return None
    return interval.value * MILLISECONDS_PER_UNIT[interval.unit]


def _get_stated_dt(
    source: TimeSource, voltage: Channel, options: ReadOptions, notes: list[str]
) -> float:
    """Return the sample interval in ms of a signal that has no time column."""
    file_dt = _convert_interval(source.interval)
    if source.interval is not None and file_dt is None:
        step = source.interval.value
        unit = options.time_unit or infer_time_unit(
            step, step * (source.row_count - 1), voltage, options.dt, notes
        )
        file_dt = _convert_interval(Interval(step, normalize_unit(unit)))
    _require_matching_dt(file_dt, options.dt)
    dt = file_dt or options.dt
    if dt is None:
        raise InputError(
            f"The file gives no sample interval{f' for {voltage.path}' if voltage.path else ''}. "
            f"Pass it in ms with {format_option('dt')}."
        )
    return dt


def _resolve_repeats(
    column: Channel, rows: Rows, voltages: Sequence[Channel], notes: list[str]
) -> SweepAxis:
    """Repair or remove the repeated times of one sweep, which stays in the unit of `column`."""
    time = column.values[rows]
    if (time[1:] != time[:-1]).all():
        return SweepAxis(rows, time)
    values = [voltage.values[rows] for voltage in voltages]
    if measure_repeat_differences(time, values).any():
        time = _repair_rounded_times(time)
    distinct_rows = select_distinct_rows(time, values, notes)
    return SweepAxis(compose_rows(rows, distinct_rows, column.values.size), time[distinct_rows])


def _repair_rounded_times(time: Values) -> Values:
    """Restore uniform times that were written with so few digits that at least 10% repeat.

    Args:
        time: The times of a sweep. They are unchanged unless rounding explains the repeats.
    """
    steps = np.diff(time[-10_000:])  # rounding to significant digits is coarsest at the end
    if np.mean(steps == 0) < 0.1 or not steps.any():
        return time
    indices = np.arange(time.size)
    slope, intercept = np.polyfit(indices, time, 1)
    uniform = intercept + slope * indices
    return uniform if np.abs(time - uniform).max() < 0.6 * steps.max() else time


def _require_matching_dt(file_dt: float | None, user_dt: float | None) -> None:
    if file_dt and user_dt and abs(user_dt - file_dt) > DT_RELATIVE_TOLERANCE * file_dt:
        raise InputError(
            f"The samples are {file_dt:g} ms apart, not the given {user_dt:g}. "
            f"Omit {format_option('dt')}."
        )
