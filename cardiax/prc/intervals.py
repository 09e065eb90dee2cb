"""Interspike intervals under a sampled current, in groups that each have their own period."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from cardiax._validation import require_increasing, require_positive, to_finite_array
from cardiax.errors import InputError
from cardiax.prc.curve import evaluate_fourier_basis
from cardiax.prc.trials import MAX_INTERVAL_RATIO, MIN_INTERVAL_RATIO, DesignMatrix, select_trials

type PerTrialArrays = ArrayLike | Sequence[ArrayLike]
type PerInterval = Float[np.ndarray, " interval"]
type Indices = Int[np.ndarray, " interval"]

# The number of consecutive intervals that share one period.
MIN_GROUP_SIZE = 3
MAX_GROUP_SIZE = 300
MIN_SAMPLES_PER_INTERVAL = 4


class Intervals(NamedTuple):
    """The included interspike intervals. Times are in ms.

    Attributes:
        trial_indices: The trial of each interval.
        group_indices: The group of each interval.
        starts: The time of each interval's first spike.
        durations: The duration of each interval.
        periods: The mean duration in each interval's group.
        currents: The current of each trial.
        dt: The sampling interval of the currents.
        excluded: The number of excluded intervals, by reason.
    """

    trial_indices: Indices
    group_indices: Indices
    starts: PerInterval
    durations: PerInterval
    periods: PerInterval
    currents: list[np.ndarray]
    dt: float
    excluded: dict[str, int]

    @property
    def mean_period(self) -> float:
        return float(self.durations.mean())

    def iterate_charges(
        self, windows: PerInterval, bin_count: int
    ) -> Iterator[Float[np.ndarray, "interval bin"]]:
        """Yield the binned charge after each spike, one group of one trial at a time.

        The holding current sets the period and is no perturbation, so it is subtracted. It is
        estimated as the mean of the current's quartiles, which is the baseline of pulses and the
        center of waves and noise.

        Args:
            windows: The duration to integrate over, from the start of each interval.
            bin_count: The number of equal bins in each window.
        """
        boundaries = np.flatnonzero(np.diff(self.trial_indices) | np.diff(self.group_indices)) + 1
        bin_edges = np.linspace(0, 1, bin_count + 1)
        for rows in np.split(np.arange(len(windows)), boundaries):
            positions = (self.starts[rows, None] + np.outer(windows[rows], bin_edges)) / self.dt
            start = int(positions.min())
            stop = int(positions.max()) + 1
            current = self.currents[self.trial_indices[rows[0]]][start:stop]
            holding_current = np.quantile(current, [0.25, 0.75]).mean()
            charge = np.append(0, np.cumsum(current - holding_current)) * self.dt
            yield np.diff(np.interp(positions - start, np.arange(len(charge)), charge))

    def project_currents(
        self, windows: PerInterval, bin_count: int, harmonic_count: int
    ) -> DesignMatrix:
        """Integrate the current against the Fourier basis, with each window as one cycle.

        Args:
            windows, bin_count: As for `iterate_charges`.
            harmonic_count: The number of harmonics.
        """
        bin_centers = (np.arange(bin_count) + 0.5) / bin_count
        basis = evaluate_fourier_basis(bin_centers, harmonic_count, self.mean_period)
        charges = self.iterate_charges(windows, bin_count)
        return np.concatenate([charge @ basis for charge in charges])


def extract_intervals(
    spike_times: PerTrialArrays, currents: PerTrialArrays, dt: float
) -> Intervals:
    """Validate the arguments of `from_spikes`, group the intervals, and exclude outliers.

    Args:
        spike_times, currents, dt: As for `from_spikes`.
    """
    require_positive(dt=dt)
    spike_trains = _to_trial_vectors("spike_times", spike_times)
    trial_currents = _to_trial_vectors("currents", currents)
    if len(trial_currents) not in (1, len(spike_trains)):
        raise InputError(
            f"There are {len(spike_trains):,} trials of spike_times and {len(trial_currents):,} "
            "of currents. Give one current for each trial, or one for all."
        )
    trial_currents *= len(spike_trains) // len(trial_currents)
    for index, (times, current) in enumerate(zip(spike_trains, trial_currents, strict=True)):
        _validate_spike_train(index, times, len(current), dt)

    interval_counts = [max(len(times) - 1, 0) for times in spike_trains]
    trial_indices = np.repeat(np.arange(len(spike_trains)), interval_counts)
    group_indices = _assign_groups(interval_counts)
    starts = np.concatenate([times[:-1] for times in spike_trains])
    durations = np.concatenate([np.diff(times) for times in spike_trains])
    groups = np.split(durations, np.flatnonzero(np.diff(group_indices)) + 1)
    ratios = np.concatenate([group / np.median(group) if group.size else group for group in groups])
    is_included, excluded = select_trials(
        {
            "extra spike": ratios < MIN_INTERVAL_RATIO,
            "missed spike or pause": ratios > MAX_INTERVAL_RATIO,
        }
    )
    group_indices = group_indices[is_included]
    durations = durations[is_included]
    if np.median(durations) < MIN_SAMPLES_PER_INTERVAL * dt:
        raise InputError(
            f"The median interval of spike_times is {np.median(durations):.3g} ms, under "
            f"{MIN_SAMPLES_PER_INTERVAL} samples of dt={dt:g}. Give spike_times in ms, not seconds."
        )
    return Intervals(
        trial_indices=trial_indices[is_included],
        group_indices=group_indices,
        starts=starts[is_included],
        durations=durations,
        periods=compute_group_means(durations, group_indices),
        currents=trial_currents,
        dt=dt,
        excluded=excluded,
    )


def compute_group_means(values: PerInterval, group_indices: Indices) -> PerInterval:
    """Return, for each interval, the mean over its group.

    Args:
        values: One value for each interval.
        group_indices: The group of each interval.
    """
    group_sums = np.bincount(group_indices, values)
    group_sizes = np.bincount(group_indices)
    return group_sums[group_indices] / group_sizes[group_indices]


def _to_trial_vectors(name: str, values: PerTrialArrays) -> list[np.ndarray]:
    """Convert an iterable of vectors, or a single vector, to a list of finite vectors."""
    rows: Any = list(values) if isinstance(values, Iterator) else values
    if not np.iterable(rows):
        rows = []
    is_single_trial = np.ndim(next(iter(rows), 0)) == 0
    if is_single_trial:
        rows = [rows]
    vectors = [to_finite_array(name, row) for row in rows]
    for index, vector in enumerate(vectors):
        if vector.ndim != 1:
            raise InputError(
                f"{name} must be one list of numbers for each trial, but trial {index} has the "
                f"shape {vector.shape}."
            )
    return vectors


def _validate_spike_train(index: int, times: np.ndarray, sample_count: int, dt: float) -> None:
    require_increasing(f"spike_times of trial {index}", times)
    if times.size and (times[0] < 0 or times[-1] > (sample_count + 1) * dt):
        raise InputError(
            f"spike_times of trial {index} spans {times[0]:g} to {times[-1]:g} ms, but its current "
            f"spans 0 to {sample_count * dt:g} ms. Count from the current's first sample, and "
            f"check dt={dt:g}."
        )


def _assign_groups(interval_counts: list[int]) -> Indices:
    """Split long trials into equal groups, and merge very short trials with the next."""
    group_sizes = [0]
    for interval_count in interval_counts:
        group_count = interval_count // MAX_GROUP_SIZE + 1
        for index in range(group_count):
            if group_sizes[-1] >= MIN_GROUP_SIZE:
                group_sizes.append(0)
            group_sizes[-1] += (interval_count + index) // group_count
    return np.repeat(np.arange(len(group_sizes)), group_sizes)
