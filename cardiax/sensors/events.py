"""Spike and stimulus times from any supported input, in ms."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import require_known, to_finite_vector
from cardiax.errors import InputError
from cardiax.recordings.units import MILLISECONDS_PER_UNIT
from cardiax.sensors.spike_table import (
    Spikes,
    has_spike_columns,
    parse_spike_table,
    read_spike_table,
)

type Onsets = Float[np.ndarray, " stimulus"]

EDGE_TOLERANCE_BINS = 1e-7  # A time this close below a bin edge is on it, up to rounding error.

# Thresholds beyond which the times are unlikely to be in ms.
MIN_UNIT_CHECK_COUNT = 10  # Fewer spikes or stimuli are no evidence of their unit.
MAX_SPAN_RATIO = 300
MIN_MEAN_SPIKE_INTERVAL_MS = 1.0
MIN_MEAN_STIMULUS_INTERVAL_MS = 10.0


def parse_events(
    spikes: Any, stimulus_times: ArrayLike, time_unit: str | None, bin_width: float
) -> tuple[Spikes, Onsets]:
    """Validate the events, and return the spikes and the sorted stimulus times, in ms.

    Args:
        spikes, stimulus_times, time_unit, bin_width: As for `bin_spikes`.
    """
    unit = "ms" if time_unit is None else time_unit
    require_known("time_unit", unit, MILLISECONDS_PER_UNIT)
    parsed = _parse_spikes(spikes, unit)
    if not parsed.electrodes:
        raise InputError("spikes holds no electrodes. Pass the spike times of at least one.")
    onsets = np.sort(to_finite_vector("stimulus_times", stimulus_times))
    onsets *= MILLISECONDS_PER_UNIT[unit]
    if min(len(parsed.times), len(onsets)) >= MIN_UNIT_CHECK_COUNT:
        _require_common_unit(parsed.times, onsets)
        if time_unit is None:
            _require_plausible_rates(parsed, onsets, bin_width)
    return parsed, onsets


def compute_bin_indices(times: np.ndarray, bin_width: float) -> np.ndarray:
    """Return the index of each time's bin as a float, since it may overflow an integer.

    Args:
        times: The times, from the start of bin 0.
        bin_width: The width of a bin.
    """
    return np.floor(times / bin_width + EDGE_TOLERANCE_BINS)


def _parse_spikes(spikes: Any, time_unit: str) -> Spikes:
    import pandas as pd

    if isinstance(spikes, str | os.PathLike):
        return read_spike_table(Path(spikes), time_unit)
    if isinstance(spikes, np.ndarray) and spikes.dtype.names:
        spikes = pd.DataFrame(spikes)
    if isinstance(spikes, Mapping) and ("time" in spikes or has_spike_columns(spikes)):
        vectors = {label: cells for label, cells in spikes.items() if np.ndim(cells) == 1}
        spikes = pd.DataFrame(
            {label: pd.Series(cells).reset_index(drop=True) for label, cells in vectors.items()}
        )
    if isinstance(spikes, pd.DataFrame):
        return parse_spike_table(spikes, time_unit)
    if isinstance(spikes, np.ndarray) and spikes.ndim == 2:
        raise InputError(
            f"spikes is an array of shape {spikes.shape}, which is ambiguous. Pass list(spikes) "
            'if each row is an electrode, or {"time": spikes[:, 0], "channel": spikes[:, 1]} if '
            "each row is a spike."
        )
    trains = spikes if isinstance(spikes, Mapping) else dict(enumerate(spikes))
    arrays = [
        to_finite_vector(f"The spike times of electrode {name!r}", times)
        for name, times in trains.items()
    ]
    times = np.concatenate([[], *arrays]) * MILLISECONDS_PER_UNIT[time_unit]
    return Spikes(times, np.repeat(np.arange(len(arrays)), list(map(len, arrays))), list(trains))


def _require_common_unit(spike_times: np.ndarray, onsets: Onsets) -> None:
    spike_end = np.abs(spike_times).max()
    stimulus_end = np.abs(onsets).max()
    if max(spike_end, stimulus_end) > MAX_SPAN_RATIO * min(spike_end, stimulus_end):
        name = "spikes" if spike_end < stimulus_end else "stimulus_times"
        raise InputError(
            f"spikes extends to {spike_end:g} ms and stimulus_times to {stimulus_end:g} ms, so "
            f"{name} may be in seconds. Give both in one unit and from one origin."
        )


def _require_plausible_rates(spikes: Spikes, onsets: Onsets, bin_width: float) -> None:
    span = np.ptp(np.append(spikes.times, onsets))
    spike_count = np.bincount(spikes.columns).max()
    min_stimulus_interval = max(bin_width, MIN_MEAN_STIMULUS_INTERVAL_MS)
    if span < max(spike_count * MIN_MEAN_SPIKE_INTERVAL_MS, len(onsets) * min_stimulus_interval):
        raise InputError(
            f"The times seem to be in seconds: {span:g} ms would hold {len(onsets):,} stimuli and "
            f'{spike_count:,} spikes of one electrode. Pass time_unit="s", or time_unit="ms" if '
            "they are in ms."
        )
