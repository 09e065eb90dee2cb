"""Comparison of a recorded voltage with the waveform that is supposed to have produced it."""

from dataclasses import replace

import numpy as np

from cardiax.curves.crossings import Values, find_runs
from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.options import format_option
from cardiax.recordings.sampling import take_subsample
from cardiax.recordings.units import MILLIVOLTS_PER_UNIT, infer_command_unit

TOLERANCE_MV = 5.0  # covers the offset of a monitor, and the error of a clamp
MAX_SETTLING_MS = 5.0  # a two-electrode clamp takes a few ms to reach a level
HOLDING_RANGE_MV = (-200.0, -20.0)
MAX_COMMAND_MV = 250.0


def has_command_range(channel: Channel) -> bool:
    """Return whether a channel has the values of a cell that is held below rest at some time.

    Args:
        channel: A channel in mV or V, whether or not it states that.
    """
    if channel.present_values.size == 0:
        return False
    samples = take_subsample(channel.present_values)
    unit = channel.unit or infer_command_unit([samples])
    millivolts = samples * MILLIVOLTS_PER_UNIT.get(unit, np.nan)
    lowest, highest = np.percentile(millivolts, [1, 99])
    return bool(HOLDING_RANGE_MV[0] < lowest < HOLDING_RANGE_MV[1] and highest < MAX_COMMAND_MV)


def measure_voltage_offset(monitor: Channel, waveform: Channel, block: Block) -> float | None:
    """Measure the constant by which a recorded voltage exceeds a waveform.

    Args:
        monitor: The recorded voltage.
        waveform: The waveform at the same times.
        block: The block of both. Without a sample interval, its last channel is its time in ms.

    Returns:
        The offset in mV, which is 0 if it is within tolerance, or None if the two differ by more
        than a constant for longer than a clamp takes to settle.
    """
    difference = _convert_to_millivolts(monitor) - _convert_to_millivolts(waveform)
    offset = float(np.median(take_subsample(difference)))
    starts, stops = find_runs(~(np.abs(difference - offset) <= TOLERANCE_MV))
    time = np.arange(difference.size) * block.dt if block.dt else block.channels[-1].values
    if (time[stops - 1] - time[starts]).max(initial=0) > MAX_SETTLING_MS:
        return None
    return round(offset, 1) if abs(offset) > TOLERANCE_MV else 0.0


def select_command(
    block: Block, index: int, monitors: list[Channel], notes: list[str]
) -> Channel | None:
    """Select a waveform, which has no noise, unless it is unknown or a monitor contradicts it.

    Args:
        block: A block that has outputs.
        index: The index of the waveform among them.
        monitors: The recorded voltages of `block`.
        notes: A list to which the choice is reported, if there was one.

    Returns:
        The command, or None if the waveform is unknown and no voltage was recorded.
    """
    waveform = block.outputs[index]
    if waveform.defect is None:
        monitors = list(filter(has_command_range, monitors))
        offsets = [measure_voltage_offset(monitor, waveform, block) for monitor in monitors]
        offset = min((x for x in offsets if x is not None), key=abs, default=None)
        if offset is not None or not monitors:
            return _shift_waveform(block, waveform, offset or 0, notes)
        if waveform.values.any():
            raise InputError(
                f"The recorded voltage, {block.format_channels(monitors)}, differs from the "
                f"waveform of {waveform.name} by over {TOLERANCE_MV:g} mV. Choose the command with "
                f"{format_option('column')}: that channel, or {waveform.name!r}."
            )
    reason = waveform.defect or f"The waveform of {waveform.name} is 0."
    monitors = list(filter(has_command_range, monitors)) or monitors
    if not monitors:
        notes.append(reason)
        return None
    if len(monitors) > 1:
        raise InputError(
            f"Any of these columns could be the command: {block.format_channels(monitors)}. "
            f"Choose one with {format_option('column')}."
        )
    notes.append(f"{reason} The command is the recorded voltage, {monitors[0].label}.")
    return monitors[0]


def _shift_waveform(block: Block, waveform: Channel, offset: float, notes: list[str]) -> Channel:
    """Add the offset in mV that a monitor shows, and report what the waveform leaves in doubt."""
    if len(block.outputs) > 1:
        names = ", ".join(repr(output.name) for output in block.outputs)
        notes.append(
            f"The protocol has the waveforms {names}, and the command is {waveform.name!r}. To "
            f"choose another, use --clamp voltage with {format_option('column')}."
        )
    if offset:
        notes.append(
            f"The waveform of {waveform.name} is shifted to the level of the recorded voltage, "
            "which includes any holding potential that was set on the amplifier."
        )
        return replace(waveform, values=_convert_to_millivolts(waveform) + offset, unit="mV")
    if waveform.values[0] == 0:
        notes.append(
            "The command starts at 0 mV. If a holding potential was set on the amplifier, add it "
            "to the voltage and use Recording.from_arrays."
        )
    return waveform


def _convert_to_millivolts(channel: Channel) -> Values:
    return (
        channel.values * MILLIVOLTS_PER_UNIT[channel.unit or infer_command_unit([channel.values])]
    )
