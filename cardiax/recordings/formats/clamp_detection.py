"""Recognition of a voltage clamp: by what its file states, or else by its signals."""

import numpy as np

from cardiax.curves.crossings import Values, find_runs
from cardiax.errors import InputError
from cardiax.recordings.formats.channel_detection import is_current, is_voltage
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.options import ReadOptions, format_option
from cardiax.recordings.formats.signal_columns import is_mostly_constant
from cardiax.recordings.formats.time_columns import has_time_label
from cardiax.recordings.formats.voltage_monitor import has_command_range, measure_voltage_offset
from cardiax.recordings.sampling import MAX_STATISTIC_SAMPLES

MAX_HOLDING_SD_MV = 0.2  # a voltage that varies less may be a holding potential
MIN_LEVEL_MS = 10.0
MIN_STEP_FRACTION = 0.05  # of the voltage range


def states_voltage_clamp(block: Block) -> bool:
    """Return whether a protocol applies a voltage to measure a current, and no channel disagrees.

    Args:
        block: The block.
    """
    signals = [channel for channel in block.channels if not has_time_label(channel)]
    if not block.outputs or not is_current(signals[0]):
        return False
    if block.command is not None and is_current(block.command):
        return False
    if all(map(is_current, signals)):
        return True
    waveform = block.outputs[0]
    monitors = filter(has_command_range, filter(is_voltage, signals))
    offsets = [measure_voltage_offset(monitor, waveform, block) for monitor in monitors]
    return block.command is not None and (not offsets or 0 in offsets or bool(waveform.defect))


def reject_voltage_clamp(
    block: Block, voltage: Channel, time: Values, options: ReadOptions
) -> None:
    """Raise an error if a block measures current, unless the options say that it does not.

    Args:
        block: The block.
        voltage: Its first voltage, which is a current if it has no other signal.
        time: The times in ms of the first sweep of `voltage`.
        options: The user's overrides.
    """
    if is_current(voltage):
        current = voltage
        is_clamped = options.column is None or options.unit is None
    else:
        currents = block.select_channels(options.current) or filter(is_current, block.channels)
        current = next(iter(currents), None)
        is_clamped = options.column is None and _is_voltage_clamp(block, time, voltage, current)
    if current is not None and is_clamped:
        raise InputError(
            "This is a voltage clamp recording, which measures current (column "
            f"{block.format_channels([current])}). Read it with --clamp voltage "
            '(clamp="voltage" in Python). If a column does hold an unclamped membrane potential, '
            f"name it with {format_option('column')} and {format_option('unit')}."
        )


def _is_voltage_clamp(
    block: Block, time: Values, voltage: Channel, current: Channel | None
) -> bool:
    if current is None or (block.command and is_current(block.command)):
        return False
    # Amplifiers store the measured signal before the imposed one.
    is_current_first = block.indices[current] < block.indices[voltage]
    is_constant = voltage.unit == "mV" and bool(np.std(voltage.present_values) < MAX_HOLDING_SD_MV)
    if _has_downward_step(voltage.present_values, time):
        return True
    if _has_exact_step(voltage.present_values, time) and not is_mostly_constant(current):
        return True
    return is_current_first and (is_constant or block.command is not None)


def _has_downward_step(voltage: Values, time: Values) -> bool:
    """Return whether a sustained level drops by 80% of the range within about 1 ms.

    An unclamped membrane potential never does.

    Args:
        voltage: The samples to test.
        time: Their times in ms. Sampling slower than 1 kHz cannot resolve a step, and gives False.
    """
    from scipy.ndimage import median_filter

    dt = np.ptp(time[:2])
    if not 0 < dt <= 1.001:
        return False
    decimated = voltage[:: max(1, int(0.5 / dt))][:1_000_000]
    levels = median_filter(decimated, 41, mode="nearest")  # removes spikes and keeps steps
    largest_drop = (levels[:-2] - levels[2:]).max(initial=0)
    noise_level = np.median(np.abs(np.diff(voltage[:MAX_STATISTIC_SAMPLES])))
    return bool(largest_drop > max(0.8 * np.ptp(levels), 20 * noise_level))


def _has_exact_step(voltage: Values, time: Values) -> bool:
    """Return whether one sample separates two exactly constant levels, as only in a command.

    Args:
        voltage: The samples to test.
        time: Their times in ms.
    """
    changes = np.diff(voltage[:1_000_000])
    starts, stops = find_runs(changes == 0)
    is_level = (stops - starts) * np.ptp(time[:2]) >= MIN_LEVEL_MS
    steps = changes[np.intersect1d(stops[is_level], starts[is_level] - 1)]
    return bool(steps.size and np.abs(steps).max() > MIN_STEP_FRACTION * np.ptp(voltage))
