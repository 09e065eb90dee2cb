"""Inference of the unit of a time column that states none."""

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Channel
from cardiax.recordings.formats.options import format_option
from cardiax.recordings.sampling import MAX_STATISTIC_SAMPLES
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, MILLIVOLTS_PER_UNIT, infer_voltage_unit

DT_RELATIVE_TOLERANCE = 0.01
# A unit is plausible if it gives a sampling rate of 50 Hz to 500 kHz, for at least 20 ms.
MAX_STEP_MS = 20
MIN_DURATION_MS = 20
AMBIGUOUS_STEP_RANGE = (0.00201, 0.0199)  # plausible both in s and in ms
MAX_FRAME_INTERVAL_S = 0.101  # an optical signal may have as few as 10 frames a second
MIN_BEAT_INTERVAL_MS = 5


def infer_time_unit(
    step: float, duration: float, voltage: Channel, dt: float | None, notes: list[str]
) -> str:
    """Infer the unit that agrees with `dt`, or else the only one that suits action potentials.

    Args:
        step: The sample interval, in the unknown unit.
        duration: The duration of the first sweep, in the unknown unit.
        voltage: A signal on this time axis.
        dt: The sample interval in ms that the user or the file states.
        notes: A list to which the inference is reported, unless `dt` determines it.
    """
    for unit, scale in MILLISECONDS_PER_UNIT.items():
        if dt and abs(step * scale - dt) < DT_RELATIVE_TOLERANCE * dt:
            return unit
    lower, upper = AMBIGUOUS_STEP_RANGE
    if (
        step > MAX_STEP_MS
        or (lower < step < upper and duration >= MIN_DURATION_MS)
        or (upper <= step < MAX_FRAME_INTERVAL_S and _may_be_video(step, duration, voltage))
    ):
        alternative = "us" if step > MAX_STEP_MS else "s"
        raise InputError(
            f"The time step of {step:g} could be in ms or in {alternative}. "
            f"Give the unit with {format_option('time_unit')}."
        )
    unit = "s" if step < upper else "ms"
    notes.append(
        f"Time is taken to be in {unit}, from its step of {step:g}. "
        f"If it is not, use {format_option('dt' if step == 1 else 'time_unit')}."
    )
    return unit


def _may_be_video(step: float, duration: float, voltage: Channel) -> bool:
    """Return whether a signal is uncalibrated, and too short or too fast for its times to be ms.

    Args:
        step, duration, voltage: As in `infer_time_unit`.
    """
    values = voltage.present_values[:MAX_STATISTIC_SAMPLES]
    if voltage.unit in MILLIVOLTS_PER_UNIT or infer_voltage_unit([values]):
        return False
    cycle_count = _count_cycles(values)
    return duration < MIN_DURATION_MS or step * values.size < MIN_BEAT_INTERVAL_MS * cycle_count


def _count_cycles(values: Values) -> int:
    """Count the rises from the lowest to the highest third of a signal's range."""
    lower, upper = np.linspace(values.min(), values.max(), 4)[1:3]
    is_high = values[(values < lower) | (values > upper)] > upper
    return int(np.count_nonzero(is_high[1:] & ~is_high[:-1]))
