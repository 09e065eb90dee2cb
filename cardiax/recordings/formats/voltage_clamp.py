"""Assembly of a voltage clamp from blocks: command in mV, current in pA and time in ms."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cardiax._current_units import CURRENT_UNITS
from cardiax.curves.crossings import Values
from cardiax.errors import InputError
from cardiax.recordings.formats.channel_detection import is_current
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.clamp_channels import detect_clamp_traces
from cardiax.recordings.formats.options import ReadOptions, format_option
from cardiax.recordings.formats.selected_signals import read_signals
from cardiax.recordings.formats.time_axis import SweepAxis, build_sweep_axes
from cardiax.recordings.missing import describe_missing_samples
from cardiax.recordings.recording import Recording
from cardiax.recordings.sampling import MAX_STATISTIC_SAMPLES
from cardiax.recordings.sweep import Sweep, build_sweep_with_gaps
from cardiax.recordings.units import (
    CURRENT_DENSITY_UNITS,
    PICOAMPERES_PER_UNIT,
    infer_command_unit,
    infer_current_unit,
    normalize_unit,
)

CURRENT_CLAMP_OPTIONS = ("cycle_length", "stimulus")
MAX_ABSOLUTE_COMMAND_MV = 1000.0
MIN_CLIPPED_SAMPLES = 20
MIN_CLIPPED_FRACTION = 0.01
MIN_NOISE_REVERSAL_FRACTION = 0.1  # of the samples; a simulated current turns far less often


class SweepSource(NamedTuple):
    """The channels of one sweep, and its rows and times."""

    command: Channel
    current: Channel
    axis: SweepAxis
    signals: dict[str, Channel]


def build_voltage_clamp_recording(
    blocks: list[Block], options: ReadOptions, name: str
) -> Recording:
    """Build a recording from the sweeps of all blocks.

    Args:
        blocks: The contents of a file.
        options: The user's overrides.
        name: The name of the recording.
    """
    for option in CURRENT_CLAMP_OPTIONS:
        if getattr(options, option) is not None:
            raise InputError(
                f"{option} does not apply to voltage clamp. Omit {format_option(option)}."
            )
    notes = [note for block in blocks for note in block.notes]
    sources = [source for block in blocks for source in _find_sweeps(block, options, notes)]
    commands, currents, axes, _ = zip(*sources, strict=True)
    units = _resolve_units(commands, options.unit, infer_command_unit, "unit", notes)
    current_units = _resolve_units(
        currents, options.current_unit, infer_current_unit, "current_unit", notes
    )
    current_unit = _get_common_unit(set(current_units))
    sweeps = tuple(map(_build_sweep, sources, units, current_units, strict=True))
    notes += describe_missing_samples(
        [axis.time.size - sweep.time.size for axis, sweep in zip(axes, sweeps, strict=True)]
    )
    if unknown_count := sum(not sweep.has_command for sweep in sweeps):
        notes.append(
            f"{unknown_count} of {len(sweeps)} sweeps have no voltage command, and cannot be "
            f"fitted without one. If a column holds it, name that with {format_option('column')}."
        )
    if any(sweep.current is not None and _is_clipped(sweep.current) for sweep in sweeps):
        notes.append("The current is clipped: it stays at its extreme value, without noise.")
    recording = Recording(sweeps, name, None, current_unit, tuple(dict.fromkeys(notes)))
    _require_membrane_potential(recording)
    return recording


def _find_sweeps(block: Block, options: ReadOptions, notes: list[str]) -> Iterator[SweepSource]:
    """Yield the sweeps of one block.

    Args:
        block: The channels.
        options: The user's overrides.
        notes: A list to which inferences are appended.
    """
    injects_current = block.command is not None and is_current(block.command)
    if (
        injects_current
        and options.column is None
        and not any(x.values.any() for x in block.outputs)
    ):
        raise InputError(
            "This is a current clamp recording: its protocol injects a current. Omit "
            f"{format_option('clamp')}."
        )
    for trace in detect_clamp_traces(block, options, notes):
        assert trace.current is not None
        trace.voltage.require_numbers()
        block.require_trace(trace.current)
        channels = [trace.voltage, trace.current]
        for axis in build_sweep_axes(trace.time_source, channels, options, notes):
            yield SweepSource(trace.voltage, trace.current, axis, trace.signals)


def _resolve_units(
    channels: tuple[Channel, ...],
    override: str | None,
    infer_unit: Callable[[list[Values]], str],
    option: str,
    notes: list[str],
) -> list[str]:
    """Return the unit of each channel. One unit is inferred for all that state none.

    Args:
        channels: The command or the current of each sweep.
        override: The unit that the user gave.
        infer_unit: Infers a unit from the values of several channels.
        option: The name of the option that gives `override`.
        notes: A list to which an inference is reported.
    """
    default = ""
    unlabeled = [channel for channel in dict.fromkeys(channels) if channel.unit is None]
    if unlabeled and override is None:
        default = infer_unit([channel.present_values for channel in unlabeled])
        subject = "Voltage" if option == "unit" else "Current"
        notes.append(
            f"{subject} is taken to be in {default}, from its range. If not, use "
            f"{format_option(option)}."
        )
    return [normalize_unit(override or channel.unit or default) for channel in channels]


def _get_common_unit(units: set[str]) -> str:
    """Return the unit to which the currents of all sweeps convert."""
    if units <= PICOAMPERES_PER_UNIT.keys():
        return "pA"
    if units <= {unit for unit in CURRENT_DENSITY_UNITS if unit.endswith("F")}:
        return "pA/pF"
    if len(units) == 1 and units <= {*CURRENT_UNITS}:
        return units.pop()
    raise InputError(
        f"The current is in {' and '.join(sorted(units))}, which cannot be converted to pA. Give "
        f"its unit with {format_option('current_unit')}."
    )


def _build_sweep(source: SweepSource, unit: str, current_unit: str) -> Sweep:
    rows, time = source.axis
    current = source.current.values[rows] * PICOAMPERES_PER_UNIT.get(current_unit, 1)
    voltage = source.command.values[rows]
    signals = read_signals(source.signals, rows, time)
    return build_sweep_with_gaps(
        time, voltage, current, unit=unit, clamp="voltage", signals=signals
    )


def _is_clipped(current: Values) -> bool:
    """Return whether a noisy current has many samples at exactly its minimum or its maximum."""
    extremes = [value for value in (current.min(), current.max()) if value != 0]
    is_extreme = np.isin(current, extremes)
    if is_extreme.sum() < max(MIN_CLIPPED_SAMPLES, MIN_CLIPPED_FRACTION * current.size):
        return False
    changes = np.diff(current[~is_extreme][:MAX_STATISTIC_SAMPLES])
    reversal_count = np.count_nonzero(changes[1:] * changes[:-1] < 0)
    return bool(reversal_count > MIN_NOISE_REVERSAL_FRACTION * changes.size)


def _require_membrane_potential(recording: Recording) -> None:
    magnitude = max(np.nanmax(np.abs(sweep.voltage), initial=0) for sweep in recording.sweeps)
    if magnitude > MAX_ABSOLUTE_COMMAND_MV:
        raise InputError(
            f"The command has a magnitude of {magnitude:g} mV, which is no membrane potential. "
            f"Choose its column with {format_option('column')}, or its unit with "
            f"{format_option('unit')}."
        )
