"""The uniform grid on which the events of a sweep are detected. Time is in ms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cardiax.curves.crossings import Indices, Values
from cardiax.recordings.detection.gaps import find_gap_indices

MIN_GRID_SAMPLES = 4


@dataclass(frozen=True, eq=False)
class Grid:
    """Points that are `dt` apart, except within gaps, which have fewer.

    Attributes:
        sample_time: The sweep's own times.
        time: The times of the points. It is `sample_time` itself if that is uniform.
        dt: The interval between points.
        gap_indices: The index in `sample_time` of the last sample before each gap.
    """

    sample_time: Values
    time: Values
    dt: float
    gap_indices: Indices

    def resample_to_grid(self, signal: Values) -> Values:
        """Interpolate `signal`, which has a value for each sample, at the points."""
        if self.time is self.sample_time:
            return signal
        return np.interp(self.time, self.sample_time, signal)

    def resample_to_sweep(self, signal: np.ndarray) -> np.ndarray:
        """Interpolate `signal`, which has a value for each point, at the sweep's own times."""
        if self.time is self.sample_time:
            return signal
        return np.interp(self.sample_time, self.time, signal)


def build_grid(time: Values, shorten_gaps: Callable[[Values], Values]) -> Grid:
    """Build a grid that is as fine as the densest tenth of a sweep.

    Args:
        time: The sample times.
        shorten_gaps: Maps the duration of each gap to the positive duration that it has on the
            grid, so that a long gap costs neither memory nor resolution.
    """
    no_gaps = np.empty(0, int)
    if time.size < MIN_GRID_SAMPLES:
        points, dt = np.linspace(
            time[0], max(time[-1], time[0] + 1), MIN_GRID_SAMPLES, retstep=True
        )
        return Grid(time, points, float(dt), no_gaps)
    intervals = np.diff(time)
    dt = (time[-1] - time[0]) / intervals.size
    if np.ptp(intervals) < 0.6 * dt:  # allows for rounded timestamps
        return Grid(time, time, dt, no_gaps)

    gap_indices = find_gap_indices(intervals)
    dense_interval = np.percentile(intervals, 10)
    # Whole intervals are removed, so that the samples after a gap stay on the grid.
    durations = intervals[gap_indices]
    removed_counts = np.floor((durations - shorten_gaps(durations)) / dense_interval + 1e-6)
    intervals[gap_indices] -= removed_counts * dense_interval
    elapsed = np.append(0, intervals.cumsum())
    interval_count = min(elapsed[-1] / dense_interval, 2 * time.size + 1e6)  # bounds the memory
    points, dt = np.linspace(0, elapsed[-1], round(interval_count) + 1, retstep=True)
    return Grid(time, np.interp(points, elapsed, time), float(dt), gap_indices)
