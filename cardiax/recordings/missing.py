"""Missing and repeated samples. Removing one never changes the time of another."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from cardiax.curves.crossings import Values
from cardiax.errors import InputError

MAX_LISTED_SWEEPS = 8
MAX_MISSING_CURRENT_FRACTION = 0.5  # with more, a blank may stand for zero
MAX_NEAR_REPEAT_FRACTION = 0.1  # of the rows
MAX_NEAR_REPEAT_DIFFERENCE = 0.05  # of the voltage range


def drop_non_finite(values: Values) -> Values:
    """Return the finite values, without a copy if all are.

    Args:
        values: A signal with NaN for its missing samples.
    """
    is_finite = np.isfinite(values)
    return values if is_finite.all() else values[is_finite]


def average_across_gaps(current: Values, is_present: Bool[np.ndarray, " sample"]) -> Values:
    """Reduce a current to the present samples, and conserve its charge.

    Each value is held until the next sample, so the one before a gap becomes the mean over the gap.

    Args:
        current: The finite current at every sample.
        is_present: False where the voltage is missing.
    """
    starts = np.flatnonzero(is_present)
    lengths = np.diff(starts, append=starts[-1] + 1)
    # Summing deviations leaves a constant current exactly unchanged.
    deviations = current[starts[0] : starts[-1] + 1] - np.repeat(current[starts], lengths)
    return current[starts] + np.add.reduceat(deviations, starts - starts[0]) / lengths


def interpolate_current(time: Values, voltage: Values, current: Values, notes: list[str]) -> Values:
    """Fill in the missing samples of a current.

    Args:
        time, voltage, current: One sweep, with NaN for missing samples.
        notes: A list to which the interpolation is reported.
    """
    is_known = np.isfinite(current)
    if is_known.all():
        return current
    is_known_with_voltage = is_known[np.isfinite(voltage)]
    if 1 - is_known_with_voltage.mean() > MAX_MISSING_CURRENT_FRACTION:
        raise InputError(
            f"The current is missing at {(~is_known_with_voltage).sum():,} of "
            f"{is_known_with_voltage.size:,} samples. Fill it in, with 0 where none was injected, "
            "or remove it."
        )
    if not is_known_with_voltage.all():
        notes.append("Missing samples of the current are interpolated.")
    return np.interp(time, time[is_known], current[is_known])


def describe_missing_samples(counts: Sequence[int]) -> list[str]:
    """Return a note on the missing samples of a recording, or no note if it has none.

    Args:
        counts: The number of missing samples of each sweep.
    """
    entries = [f"{count:,} in sweep {index}" for index, count in enumerate(counts) if count]
    if len(entries) > MAX_LISTED_SWEEPS:
        entries = [f"{sum(counts):,} in {len(entries)} sweeps"]
    return [f"Missing samples are left out: {', '.join(entries)}."] if entries else []


def measure_repeat_differences(time: Values, voltages: Sequence[Values]) -> Values:
    """Return how much each row differs from the previous one, where the two have the same time.

    Args:
        time: The time column of a sweep.
        voltages: The columns that share it.

    Returns:
        For each repeated time, the largest difference as a fraction of that voltage's range.
    """
    repeats = np.flatnonzero(time[1:] == time[:-1])
    differences = np.zeros(repeats.size)
    for voltage in voltages:
        span = np.fmax.reduce(voltage) - np.fmin.reduce(voltage)
        if span > 0:
            change = np.abs(voltage[repeats + 1] - voltage[repeats])
            differences = np.fmax(differences, change / span)
    return differences


def select_distinct_rows(
    time: Values, voltages: Sequence[Values], notes: list[str]
) -> slice | np.ndarray:
    """Select the last of the rows at each time, if the others add no information.

    Variable-step solvers repeat a row at each event, and their shortest steps vanish in rounding.
    Repeats that conflict are kept, for `Sweep` to reject.

    Args:
        time, voltages: As in `measure_repeat_differences`.
        notes: A list to which the removal is reported.
    """
    differences = measure_repeat_differences(time, voltages)
    if (
        differences.size == 0
        or differences.max() > MAX_NEAR_REPEAT_DIFFERENCE
        or np.count_nonzero(differences) > MAX_NEAR_REPEAT_FRACTION * time.size
    ):
        return slice(None)
    notes.append("Of the rows that repeat a time and its voltage, only the last is read.")
    return np.flatnonzero(np.append(time[1:] != time[:-1], True))
