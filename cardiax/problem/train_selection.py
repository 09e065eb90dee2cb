"""Which beats of a recorded train are solved, and what pacing precedes them. Time is in ms.

Both rest on restitution: a beat depends mostly on the diastolic interval before it. The first few
beats after an assumed history are solved but not fitted, while the cell's longer memory fades.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cardiax.problem.pacing import SETTLING_TIME_MS, settles_quickly
from cardiax.problem.recorded_train import RecordedTrain
from cardiax.simulation.protocols import Pacing, Pulse, build_pacing_ramp

type Intervals = tuple[float, ...]

MAX_SOLVED_BEATS = 48
MIN_SOLVED_BEATS = 20
MAX_SOLVED_TIME_MS = 14_000.0
"""A slow rhythm gets fewer beats, down to `MIN_SOLVED_BEATS`."""
MAX_WARM_UP_FRACTION = 0.25
WARM_UP_BEATS = 2
STRETCH_FITTED_BEATS = 3
TIME_WEIGHT = 0.02
"""The two ends of a sweep are as different as durations that differ by this fraction."""
SLOW_HISTORY_BEATS = 3
RAMP_HISTORY_BEATS = 7
BLOCK_RAMP_BEATS = 10
"""Under block even the longer beats have a steep restitution, so a transient decays slowly."""
BLOCK_HISTORY_BEATS = 3
"""So many of those are moved to the transition, where they get the blocked pulses."""
DURATION_RELATIVE_TOLERANCE = 0.01


class Selection(NamedTuple):
    """The beats that are solved, in order.

    Attributes:
        indices: Their indices in the train.
        is_fitted: False for the warm-up beats.
        shifts: The trial's time minus the recording's. It changes where beats are omitted.
    """

    indices: Int[np.ndarray, " beat"]
    is_fitted: Bool[np.ndarray, " beat"]
    shifts: Float[np.ndarray, " beat"]


def select_beats(
    train: RecordedTrain, gap_starts: Float[np.ndarray, " gap"], quiet_time: float
) -> Selection:
    """Select all beats or, of a long train, the stretches that differ most from each other.

    Stretches are joined so that each begins after its recorded diastolic interval.

    Args:
        train: The beats.
        gap_starts: The start of each gap that may hide a beat. Warm-up beats follow it.
        quiet_time: For how long the sweep shows no beat before its first. Unless the cell is
            then at rest, that beat's diastole is unknown, and it is not solved.
    """
    beat_count = len(train.onsets)
    mean_interval = (train.ends[-1] - train.onsets[0]) / beat_count
    max_count = np.clip(MAX_SOLVED_TIME_MS / mean_interval, MIN_SOLVED_BEATS, MAX_SOLVED_BEATS)
    first_solved = first_fitted = 0
    if beat_count > 1 and quiet_time < SETTLING_TIME_MS:
        first_solved = 1
        first_fitted = 1 + min(int(MAX_WARM_UP_FRACTION * (beat_count - 1)), WARM_UP_BEATS)
    is_fitted = np.arange(beat_count) >= first_fitted
    for index in train.onsets.searchsorted(gap_starts):
        is_fitted[index : index + WARM_UP_BEATS] = False

    is_solved = np.ones(beat_count, bool)
    if beat_count > max_count:
        is_solved, is_selected = _select_stretches(train, first_fitted, max_count)
        is_fitted &= is_selected
    is_solved[:first_solved] = False
    indices = np.flatnonzero(is_solved)
    omitted_times = train.ends[indices[1:] - 1] - train.ends[indices[:-1]]
    return Selection(indices, is_fitted[indices], -np.append(0, omitted_times.cumsum()))


def _select_stretches(
    train: RecordedTrain, first_fitted: int, max_count: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the solved and the fitted beats, by farthest-point sampling (Gonzalez 1985)."""
    features = _compute_features(train)
    is_solved = np.zeros(len(features), bool)
    is_fitted = np.zeros(len(features), bool)
    distances = np.full(len(features), np.inf)
    distances[:first_fitted] = 0
    start = first_fitted
    # The first beat may never be solved, so the beats can run out before `max_count` is reached.
    while is_solved.sum() < max_count and distances.max() > 0:
        stretch = slice(start, start + STRETCH_FITTED_BEATS)
        is_fitted[stretch] = True
        is_solved[max(start - WARM_UP_BEATS, 0) : stretch.stop] = True
        offsets = features[:, None] - features[stretch]
        distances = np.minimum(distances, np.linalg.norm(offsets, axis=-1).min(axis=1))
        start = max(int(distances.argmax()) - STRETCH_FITTED_BEATS // 2, first_fitted)
    return is_solved, is_fitted


def _compute_features(train: RecordedTrain) -> Float[np.ndarray, "beat feature"]:
    """Describe each beat by its duration, the one before, its last blocked pulse and its time."""
    durations = train.durations
    scale = np.median(durations)
    durations[-1] = np.where(np.isfinite(train.apds[-1]), durations[-1], durations[-2])
    beat_indices = train.onsets.searchsorted(train.blocked) - 1
    blocked_delays = np.zeros(len(durations))
    np.maximum.at(blocked_delays, beat_indices, train.blocked - train.onsets[beat_indices])
    times = np.linspace(0, TIME_WEIGHT * scale, len(durations))
    return np.column_stack([durations, np.roll(durations, 1), blocked_delays, times]) / scale


def infer_history(train: RecordedTrain, first_index: int) -> tuple[Intervals, Intervals]:
    """Return pacing from rest that ends with the recorded diastole before the first solved beat.

    The cell is paced steadily, at the rate at which one of its longer beats would repeat. For a
    train that begins with regular beats, that is their steady state.

    Args:
        train: The beats.
        first_index: The first solved beat. If that is the first recorded one, the cell is at rest.

    Returns:
        The `approach` and the `transition` of a `BeatTrain`.
    """
    if first_index == 0:
        return (), ()
    durations = train.durations[1:]
    is_long = durations >= (1 - DURATION_RELATIVE_TOLERANCE) * np.quantile(durations, 0.75)
    index = 1 + int(is_long.argmax())
    duration = train.durations[index]
    cycle_length = duration + train.diastoles[index - 1]
    # Pulses within that beat lengthened it.
    delays = train.blocked - train.onsets[index]
    delays = delays[(delays > 0) & (delays < duration)]
    transition = np.diff([0, *delays, duration + train.diastoles[first_index - 1]])
    if settles_quickly(cycle_length, np.array([duration])):
        onsets = Pacing(cycle_length, SLOW_HISTORY_BEATS).onsets
    elif delays.size:
        onsets = build_pacing_ramp(cycle_length, BLOCK_RAMP_BEATS, Pulse()).onsets
        onsets = onsets[:-BLOCK_HISTORY_BEATS]
        steady_intervals = np.tile(np.diff([0, *delays, cycle_length]), BLOCK_HISTORY_BEATS)
        transition = np.append(steady_intervals, transition)
    else:
        onsets = build_pacing_ramp(cycle_length, RAMP_HISTORY_BEATS, Pulse()).onsets
    return tuple(np.diff(onsets).tolist()), tuple(transition.tolist())
