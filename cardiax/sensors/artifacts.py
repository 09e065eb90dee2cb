"""Removal of stimulus artifacts, which a spike detector reports as spikes."""

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from cardiax._validation import to_finite_array
from cardiax.errors import InputError
from cardiax.sensors.events import Onsets, compute_bin_indices
from cardiax.sensors.spike_table import Spikes

ARTIFACT_WINDOW_MS = 5  # On each side of a stimulus.


def find_artifacts(
    spikes: Spikes, onsets: Onsets, blank: ArrayLike | None
) -> Bool[np.ndarray, " spike"]:
    """Return the mask of the spikes to drop.

    Args:
        spikes: The spikes.
        onsets: The sorted stimulus times.
        blank: As for `bin_spikes`.
    """
    padded_onsets = np.concatenate([[-np.inf], onsets, [np.inf]])
    next_indices = np.searchsorted(padded_onsets, spikes.times, side="right")
    previous_onsets = padded_onsets[next_indices - 1]
    next_onsets = padded_onsets[next_indices]
    if blank is None:
        lags = spikes.times - previous_onsets
        leads = next_onsets - spikes.times
        return _find_excess_spikes(spikes, np.where(lags < leads, lags, -leads), onsets)
    before, after = _parse_blank(blank)
    return (spikes.times < previous_onsets + after) | (spikes.times >= next_onsets - before)


def _parse_blank(blank: ArrayLike) -> np.ndarray:
    durations = to_finite_array("blank", blank)
    if durations.shape not in ((), (2,)) or durations.min() < 0:
        raise InputError(
            f"blank must be a duration or a pair (before, after) of durations, in ms from 0 up, "
            f"not {blank}."
        )
    return np.broadcast_to(durations, 2)


def _find_excess_spikes(
    spikes: Spikes, lags: np.ndarray, onsets: Onsets
) -> Bool[np.ndarray, " spike"]:
    """Thin each electrode's spikes, in each ms around the stimuli, to its rate at other times.

    Dropping all of them would leave a silence from which a decoder could detect the stimulus.

    Args:
        spikes: The spikes.
        lags: The time of each spike, relative to the nearest stimulus.
        onsets: The stimulus times.
    """
    lag_bin_count = 2 * ARTIFACT_WINDOW_MS
    lag_bins = compute_bin_indices(lags + ARTIFACT_WINDOW_MS, 1)
    is_near = (lag_bins >= 0) & (lag_bins < lag_bin_count)
    if not is_near.any():
        return is_near
    span = np.ptp(np.append(spikes.times, onsets)) + lag_bin_count
    rates = np.bincount(spikes.columns, weights=~is_near) / span
    columns = spikes.columns[is_near]
    cells = columns * lag_bin_count + lag_bins[is_near].astype(int)
    keep_probabilities = rates[columns] * len(onsets) / np.bincount(cells)[cells]
    # The draws follow the order of time, so that the result does not depend on that of the input.
    order = np.lexsort((columns, spikes.times[is_near]))
    uniform_draws = np.random.default_rng(0).random(len(order))[np.argsort(order)]
    is_artifact = is_near.copy()
    is_artifact[is_near] = uniform_draws >= keep_probabilities
    return is_artifact
