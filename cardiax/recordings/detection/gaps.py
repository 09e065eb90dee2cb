"""The parts of a sweep that hold no data: gaps in its time axis, and padding. Time is in ms."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cardiax.curves.crossings import Indices, Values, find_runs

type Times = Float[np.ndarray, " event"]

# An interval within either limit is interpolated like any other.
MAX_INTERPOLATED_INTERVAL_MS = 4.0
MAX_INTERPOLATED_INTERVAL_RATIO = 2.5  # to the sample interval
NEIGHBOR_INTERVAL_COUNT = 8  # on each side of a gap
MAX_MISSING_FRACTION = 0.25  # of a duration; a longer gap could contain its end and the next start

MIN_PADDING_SAMPLES = 10
MIN_PADDING_RUN_RATIO = 4  # to the longest run of equal values in the adjacent data
ADJACENT_SAMPLE_COUNT = 2000
MIN_NOISE_REVERSAL_FRACTION = 0.02  # of the samples; a noise-free trace reverses less often


class Gaps(NamedTuple):
    """The times of the last sample before each gap, and of the first sample after it."""

    starts: Times
    stops: Times

    def overlap(self, starts: Times, stops: Times) -> Bool[np.ndarray, " event"]:
        """Return whether each interval contains part of a gap.

        Args:
            starts, stops: The ends of the intervals, which may be equal.
        """
        return self.stops.searchsorted(starts, side="right") < self.starts.searchsorted(stops)

    def mask_durations(self, starts: Times, durations: Times) -> Times:
        """Replace each duration by NaN if it starts or ends in a gap, or much of it is missing.

        Args:
            starts, durations: The intervals, which may be NaN.
        """
        if self.starts.size == 0:
            return durations
        stops = starts + durations
        lengths = self.stops - self.starts
        knots = np.column_stack(self).ravel()
        total_missing = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()]).ravel()
        missing = np.interp(stops, knots, total_missing) - np.interp(starts, knots, total_missing)
        has_missing_end = self.overlap(starts, starts) | self.overlap(stops, stops)
        is_unknown = has_missing_end | (missing > MAX_MISSING_FRACTION * durations)
        return np.where(is_unknown, np.nan, durations)


def find_gap_indices(intervals: Values) -> Indices:
    """Find the intervals in which samples are missing from otherwise regular sampling.

    A solver's adaptive steps, or a sampling rate that changes, have no gaps.

    Args:
        intervals: The differences of successive sample times.
    """
    dt = np.median(intervals)
    max_interval = max(MAX_INTERPOLATED_INTERVAL_MS, MAX_INTERPOLATED_INTERVAL_RATIO * dt)
    indices = np.flatnonzero(intervals > max_interval)
    offsets = np.arange(-NEIGHBOR_INTERVAL_COUNT, NEIGHBOR_INTERVAL_COUNT + 1)
    neighbors = intervals.take(indices[:, None] + offsets, mode="wrap")
    return indices[np.mean(np.abs(neighbors - dt) < 0.3 * dt, axis=1) > 0.5]


def find_unpadded_range(voltage: Values) -> slice:
    """Find the samples between the runs of one constant that fill a sweep to a fixed length.

    Args:
        voltage: The samples of a sweep.
    """
    start = _count_leading_padding(voltage)
    return slice(start, voltage.size - _count_leading_padding(voltage[start:][::-1]))


def _count_leading_padding(voltage: Values) -> int:
    if np.any(voltage[:MIN_PADDING_SAMPLES] != voltage[0]):
        return 0
    count = int(np.argmax(voltage != voltage[0]))
    changes = np.diff(voltage[count : count + ADJACENT_SAMPLE_COUNT])
    if changes.size < MIN_PADDING_SAMPLES:
        return 0
    # A noise-free trace, or a coarsely quantized one, is also constant at rest.
    reversal_count = np.count_nonzero(np.diff(np.sign(changes[changes != 0])))
    is_noisy = reversal_count > max(MIN_NOISE_REVERSAL_FRACTION * changes.size, MIN_PADDING_SAMPLES)
    starts, stops = find_runs(changes == 0)
    longest_run = 1 + (stops - starts).max(initial=0)
    return count if is_noisy and count > MIN_PADDING_RUN_RATIO * longest_run else 0
