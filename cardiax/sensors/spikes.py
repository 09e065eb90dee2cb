"""Binning of spike and stimulus times."""

import warnings
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cardiax._validation import require_positive
from cardiax.errors import InputError
from cardiax.sensors.artifacts import find_artifacts
from cardiax.sensors.binned import MAX_BINS, Binned
from cardiax.sensors.events import EDGE_TOLERANCE_BINS, compute_bin_indices, parse_events

_MAX_NEGATIVE_FRACTION = 0.5


def bin_spikes(
    spikes: Any,
    stimulus_times: ArrayLike,
    *,
    bin_width: float = 100.0,
    blank: float | tuple[float, float] | None = None,
    duration: float | None = None,
    time_unit: str | None = None,
) -> Binned:
    """Mark each bin that holds at least one event. The events may be in any order.

    The first bin starts at time 0. Earlier events are dropped, with a warning.

    Args:
        spikes: A list with an array of times for each electrode, a dict of such arrays by name,
            a table with the columns `time` and `channel`, or the path of such a text file.
        stimulus_times: The onset of each stimulus.
        bin_width: The width of a bin, in ms.
        blank: Drop all spikes within this many ms of a stimulus as artifacts, or within
            (before, after) ms. By default, each electrode's spikes within 5 ms are thinned to its
            rate at other times. 0 keeps all spikes.
        duration: The end of the recording, in ms. By default the last bin holds the last event.
        time_unit: The unit of `spikes` and `stimulus_times`: "ms", "s", "us" or "min". A column
            labeled like "Time (s)" keeps its own. By default it is ms, and times that seem to be in
            seconds are rejected.
    """
    require_positive(bin_width=bin_width, duration=duration)
    parsed, onsets = parse_events(spikes, stimulus_times, time_unit, bin_width)
    spike_bins = compute_bin_indices(parsed.times, bin_width)
    onset_bins = compute_bin_indices(onsets, bin_width)
    _check_negative_times("spikes", parsed.times)
    _check_negative_times("stimulus_times", onsets)
    if duration is None:
        end_time = np.inf
        bin_count = max(spike_bins.max(initial=0), onset_bins.max(initial=0)) + 1
    else:
        end_time = duration
        bin_count = np.ceil(duration / bin_width - EDGE_TOLERANCE_BINS)
    if bin_count > MAX_BINS:
        raise InputError(
            f"The recording spans {bin_count:.3g} bins of bin_width={bin_width:g} ms, and the "
            f"limit is {MAX_BINS:,}. Check that the times are in ms from the start of the "
            "recording, or increase bin_width."
        )

    spike_mask = (parsed.times >= 0) & (parsed.times < end_time) & (spike_bins < bin_count)
    spike_mask &= ~find_artifacts(parsed, onsets, blank)
    coordinates = (spike_bins[spike_mask].astype(int), parsed.columns[spike_mask])
    activity = scipy.sparse.csr_array(
        (np.ones(spike_mask.sum(), bool), coordinates),
        shape=(int(bin_count), len(parsed.electrodes)),
    )

    onset_mask = (onsets >= 0) & (onsets < end_time) & (onset_bins < bin_count)
    stimulus = np.zeros(int(bin_count), bool)
    stimulus[onset_bins[onset_mask].astype(int)] = True
    return Binned(activity, stimulus, bin_width, parsed.electrodes)


def _check_negative_times(name: str, times: np.ndarray) -> None:
    negative_count = np.sum(times < 0)
    if not negative_count:
        return
    description = (
        f"{negative_count:,} of the {len(times):,} times in {name} are negative, down to "
        f"{times.min():g} ms"
    )
    remedy = "Subtract the start of the recording from all times"
    if negative_count > _MAX_NEGATIVE_FRACTION * len(times):
        raise InputError(f"{description}, but times must count from 0 ms. {remedy}.")
    warnings.warn(f"{description}, and are dropped. {remedy} to keep them.", stacklevel=3)
