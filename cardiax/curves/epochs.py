"""The epochs of a current-clamp sweep: the intervals between the steps of its current."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

type Values = Float[np.ndarray, " piece"]

MAX_CHARGE_ERROR_FC = 5.0
"""In pA ms. On a cell of 100 pF it is 0.05 mV."""
MIN_EPOCH_MS = 20.0
"""A shorter pulse starts an epoch and does not end it, so the epoch holds the spike it evokes."""
MAX_RISE_TIME_MS = 1.0
MIN_STEP_PA = 4.0
MIN_ABRUPT_FRACTION = 0.6
"""A step makes this fraction of its change within the rise time. The pieces of a ramp do not."""
MAX_RELATIVE_STEP_ERROR = 0.05


class Epochs(NamedTuple):
    """Consecutive intervals of one sweep.

    Attributes:
        edges: The start time of each in ms, and the end time of the last.
        current: The mean current of each.
        is_constant: Whether the current stays near that mean, unlike a ramp or a short pulse.
    """

    edges: Float[np.ndarray, " edge"]
    current: Float[np.ndarray, " epoch"]
    is_constant: Bool[np.ndarray, " epoch"]


def simplify_current(time: Values, current: Values) -> tuple[Values, Values]:
    """Approximate a sampled current by few constant pieces, which keeps its steps exact.

    This is the algorithm of Ramer, Douglas and Peucker on the cumulative charge, whose error
    stays within `MAX_CHARGE_ERROR_FC`. It thins noise and ramps.

    Args:
        time, current: Two or more samples, in ms and pA. Each value holds until the next time.

    Returns:
        The start time and the current of each piece.
    """
    charge = _integrate_current(time, current[:-1])
    is_knot = np.zeros(len(time), bool)
    is_knot[[0, -1]] = True
    is_change = np.diff(current, prepend=current[0]) != 0
    pending = [(0, len(time) - 1)]
    while pending:
        first, last = pending.pop()
        span = slice(first, last + 1)
        chord = np.interp(time[span], time[[first, last]], charge[[first, last]])
        errors = np.where(is_change[span], np.abs(charge[span] - chord), 0)
        if errors.max() > MAX_CHARGE_ERROR_FC:
            split = first + int(errors.argmax())
            is_knot[split] = True
            pending += [(first, split), (split, last)]
    knots = time[is_knot]
    return knots[:-1], np.round(np.diff(charge[is_knot]) / np.diff(knots), 6)


def find_epochs(times: Values, current: Values, end_time: float) -> Epochs:
    """Split a sweep wherever its current changes abruptly and by at least `MIN_STEP_PA`.

    Args:
        times, current: The start time in ms and the current in pA of each constant piece.
        end_time: The end of the last piece.
    """
    knots = np.append(times, end_time)
    charge = _integrate_current(knots, current)

    def measure_changes(window: float) -> Values:
        before, after = (np.interp(times + shift, knots, charge) for shift in (-window, window))
        return np.abs(after - 2 * charge[:-1] + before) / window

    sustained_changes = measure_changes(MIN_EPOCH_MS)
    min_jumps = np.maximum(MIN_ABRUPT_FRACTION * sustained_changes, MIN_STEP_PA)
    is_abrupt = measure_changes(MAX_RISE_TIME_MS) >= min_jumps
    is_inside = (times >= times[0] + MAX_RISE_TIME_MS) & (times <= end_time - MAX_RISE_TIME_MS)
    step_times: list[float] = []
    for time in times[is_inside & is_abrupt & (sustained_changes >= MIN_STEP_PA)]:
        if not step_times or time - step_times[-1] >= MIN_EPOCH_MS:
            step_times.append(time)
    edges = np.array([times[0], *step_times, end_time])

    durations = np.diff(edges)
    means = np.diff(np.interp(edges, knots, charge)) / durations
    epoch_indices = edges.searchsorted(times, side="right").clip(max=len(means)) - 1
    deviations = np.abs(current - means[epoch_indices]) * np.diff(knots)
    mean_deviations = np.bincount(epoch_indices, deviations, len(means)) / durations
    tolerances = np.maximum(MAX_RELATIVE_STEP_ERROR * np.abs(means), MIN_STEP_PA / 2)
    return Epochs(edges, means, mean_deviations <= tolerances)


def _integrate_current(knots: np.ndarray, current: Values) -> np.ndarray:
    return np.append(0, np.cumsum(current * np.diff(knots)))
