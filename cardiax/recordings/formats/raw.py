"""Assembly of a raw recording from blocks: voltage in mV, current in pA and time in ms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.recordings.formats.channel_detection import Trace, detect_traces, is_current
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.clamp_detection import reject_voltage_clamp
from cardiax.recordings.formats.options import ReadOptions, format_option
from cardiax.recordings.formats.pairing import group_channels
from cardiax.recordings.formats.selected_signals import read_signals
from cardiax.recordings.formats.time_axis import SweepAxis, build_sweep_axes
from cardiax.recordings.missing import describe_missing_samples, interpolate_current
from cardiax.recordings.recording import Recording
from cardiax.recordings.sampling import find_pulse_onsets
from cardiax.recordings.sweep import Sweep, build_sweep_with_gaps
from cardiax.recordings.units import PICOAMPERES_PER_UNIT, infer_voltage_unit, normalize_unit

RESPONSE_WINDOW_MS = (-0.5, 3.0)  # around a pulse onset; the voltage is compared at its two ends
MIN_DEPOLARIZATION_FRACTION = 0.05  # of the voltage range


class LoadedSweep(NamedTuple):
    """A sweep whose voltage is in the unit of its file, and what `Sweep` does not hold."""

    sweep: Sweep
    current_unit: str | None
    missing_count: int


def build_raw_recording(blocks: list[Block], options: ReadOptions, name: str) -> Recording:
    """Build a recording from the sweeps of all blocks.

    Args:
        blocks: The contents of a file.
        options: The user's overrides.
        name: The name of the recording.
    """
    notes = [note for block in blocks for note in block.notes]
    loaded = [item for block in blocks for item in _load_block(block, options, notes)]
    sweeps, current_units, missing_counts = zip(*loaded, strict=True)
    notes += describe_missing_samples(missing_counts)

    unit = sweeps[0].unit
    if not any(sweep.unit for sweep in sweeps):
        unit = infer_voltage_unit([sweep.voltage for sweep in sweeps])
        if unit is not None:
            notes.append(
                f"Voltage is taken to be in {unit}, from its range. "
                f"If not, use {format_option('unit')}."
            )
    current_unit = next(filter(None, current_units), None)
    return Recording(sweeps, name, unit, current_unit, tuple(dict.fromkeys(notes)))


def _load_block(block: Block, options: ReadOptions, notes: list[str]) -> Iterator[LoadedSweep]:
    """Yield the sweeps of one block.

    Args:
        block: The channels.
        options: The user's overrides.
        notes: A list to which inferences are appended.
    """
    traces = {trace.voltage: trace for trace in detect_traces(block, options, notes)}
    for voltage in traces:
        block.require_trace(voltage)
    axes = {}
    for voltages in group_channels(traces, lambda voltage: traces[voltage].time_source).values():
        source = traces[voltages[0]].time_source
        axes |= dict.fromkeys(voltages, build_sweep_axes(source, voltages, options, notes))
    first_voltage = next(iter(traces))
    reject_voltage_clamp(block, first_voltage, axes[first_voltage][0].time, options)

    uses_command = block.command and is_current(block.command) and options.current is None
    for voltage, trace in traces.items():
        current = block.command if uses_command else trace.current
        yield from _load_trace(trace, current, axes[voltage], options, notes)


def _load_trace(
    trace: Trace,
    current: Channel | None,
    axes: list[SweepAxis],
    options: ReadOptions,
    notes: list[str],
) -> Iterator[LoadedSweep]:
    """Yield the sweeps of one voltage channel.

    Args:
        trace: The channel and its marker.
        current: Its recorded or commanded current.
        axes: The rows and times of each sweep.
        options, notes: As in `_load_block`.
    """
    currents: list[Values] = []
    current_unit = None
    if current is not None:
        if options.current_unit is not None:
            current = replace(current, unit=normalize_unit(options.current_unit))
        currents = _convert_current(current, trace.voltage, axes, notes)
        current_unit = "pA" if current.unit in PICOAMPERES_PER_UNIT else current.unit
    for index, axis in enumerate(axes):
        sweep = build_sweep_with_gaps(
            axis.time,
            trace.voltage.values[axis.rows],
            currents[index] if currents else None,
            cycle_length=options.cycle_length,
            stimuli=trace.marker and _find_marker_onsets(trace.marker, axis),
            unit=normalize_unit(options.unit) if options.unit else trace.voltage.unit,
            signals=read_signals(trace.signals, axis.rows, axis.time),
        )
        yield LoadedSweep(sweep, current_unit, axis.time.size - sweep.time.size)


def _convert_current(
    current: Channel, voltage: Channel, axes: list[SweepAxis], notes: list[str]
) -> list[Values]:
    """Convert a current to pA if its unit allows, and make its depolarizing pulses positive.

    Args:
        current: The injected current.
        voltage: The response to `current`.
        axes: The rows and times of each sweep.
        notes: A list to which an interpolation or a sign reversal is reported.

    Returns:
        The current of each sweep, without missing samples.
    """
    current.require_numbers()
    scale = PICOAMPERES_PER_UNIT.get(current.unit or "pA", 1)
    currents = []
    is_reversed = False
    for rows, time in axes:
        response = voltage.values[rows]
        values = interpolate_current(time, response, current.values[rows] * scale, notes)
        currents.append(values)
        is_reversed |= _has_negative_stimuli(time, response, values)
    if is_reversed:
        notes.append("The current's sign is reversed, so that its stimuli are positive.")
        return [-values for values in currents]
    return currents


def _has_negative_stimuli(time: Values, voltage: Values, current: Values) -> bool:
    is_mainly_negative = -current.min() > 1.5 * current.max()
    onsets = find_pulse_onsets(time, -current) if is_mainly_negative else None
    is_present = np.isfinite(voltage)
    if onsets is None or not is_present.any():
        return False
    time = time[is_present]
    voltage = voltage[is_present]
    before, after = (np.interp(onsets + lag, time, voltage) for lag in RESPONSE_WINDOW_MS)
    return bool(np.median(after - before) > MIN_DEPOLARIZATION_FRACTION * np.ptp(voltage))


def _find_marker_onsets(marker: Channel, axis: SweepAxis) -> Values | None:
    marker.require_numbers()
    values = marker.values[axis.rows]
    is_present = np.isfinite(values)
    # A marker may be blank between its pulses, which may have either sign and any width.
    baseline = np.median(np.where(is_present, values, 0))
    deviation = np.where(is_present, np.abs(values - baseline), 0)
    return find_pulse_onsets(axis.time, deviation, max_width=np.inf)
