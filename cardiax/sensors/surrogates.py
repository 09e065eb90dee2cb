"""Negative controls: surrogate data whose activity carries no information about the stimulus."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from cardiax.sensors.binned import Binned, require_binned
from cardiax.sensors.decoding import DEFAULT_SPLIT, decode
from cardiax.sensors.sweeps import Decodings

_MIN_CIRCULAR_SHIFT_MS = 300_000.0
_CANDIDATE_SHIFT_COUNT = 32
_PROXIMITY_KERNEL = (1, 2, 3, 4, 3, 2, 1)  # The cost of a bin by its distance from a stimulus.
_MAX_BERNOULLI_DRAWS = 10_000_000


def controls(data: Binned, *, seed: int = 0, **options: Any) -> Decodings:
    """Decode the data and three negative controls with the same options.

    "circular shift" rotates the stimulus by 5 to 10 minutes, which preserves bursts and drift.
    "independent" preserves only each unit's rate, as a diagonal J does. Both should score at
    baseline. "coins" makes every unit an independent Bernoulli(0.5) variable, and should have an
    accuracy of 0.5.

    Args:
        data: The recording.
        seed: The seed of the surrogates and of the block bootstrap.
        options: Keyword arguments of `decode`.
    """
    require_binned(data)
    rng = np.random.default_rng(seed)
    datasets = {
        "data": data,
        "circular shift": _rotate_stimulus(data, rng),
        "independent": _shuffle_units(data, rng),
    }
    results = {name: decode(dataset, seed=seed, **options) for name, dataset in datasets.items()}
    # Bernoulli bins are independent and may be fewer than the data's, so use no shift and no gap.
    options |= {"shift": 0.0, "split": replace(options.get("split", DEFAULT_SPLIT), gap=0.0)}
    results["coins"] = decode(_sample_bernoulli_units(data, rng), seed=seed, **options)
    return Decodings("control", results)


def _rotate_stimulus(data: Binned, rng: np.random.Generator) -> Binned:
    """Shift the stimulus circularly.

    A periodic stimulus can realign with itself, so this takes the random offset that overlaps
    least with the original stimulus.

    Args:
        data: The recording. In a short one, the offset is a quarter to a half of its length.
        rng: The source of the candidate offsets.
    """
    min_offset = max(1, min(round(_MIN_CIRCULAR_SHIFT_MS / data.bin_width), len(data) // 4))
    offsets = rng.integers(min_offset, 2 * min_offset, _CANDIDATE_SHIFT_COUNT, endpoint=True)
    stimulus_bins = np.flatnonzero(data.stimulus)
    radius = len(_PROXIMITY_KERNEL) // 2
    proximity = np.convolve(data.stimulus, _PROXIMITY_KERNEL)[radius:-radius]

    def compute_overlap(offset: np.int64) -> int:
        return int(proximity[(stimulus_bins + offset) % len(data)].sum())

    stimulus = np.roll(data.stimulus, min(offsets, key=compute_overlap))
    return Binned(data.activity, stimulus, data.bin_width, data.electrodes)


def _shuffle_units(data: Binned, rng: np.random.Generator) -> Binned:
    columns = data.activity.tocsc()
    active_counts = np.diff(columns.indptr)
    rows = np.concatenate([rng.choice(len(data), count, replace=False) for count in active_counts])
    activity = scipy.sparse.csc_array((columns.data, rows, columns.indptr), columns.shape)
    return Binned(activity, rng.permutation(data.stimulus), data.bin_width, data.electrodes)


def _sample_bernoulli_units(data: Binned, rng: np.random.Generator) -> Binned:
    unit_count = len(data.electrodes) + 1
    bin_count = min(len(data), _MAX_BERNOULLI_DRAWS // unit_count)
    states = rng.integers(2, size=(bin_count, unit_count), dtype=bool)
    return Binned(states[:, :-1], states[:, -1], data.bin_width, data.electrodes)
