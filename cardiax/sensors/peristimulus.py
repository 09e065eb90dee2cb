"""The peri-stimulus time histogram: spike counts by time relative to a stimulus."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from cardiax._validation import require_positive, to_finite_array
from cardiax.errors import InputError
from cardiax.sensors.events import EDGE_TOLERANCE_BINS, compute_bin_indices, parse_events

MAX_HISTOGRAM_SIZE = 10_000_000  # Bins times electrodes.
MAX_PAIR_COUNT = 1_000_000_000  # Pairs of a stimulus and a spike in its window.


@dataclass(frozen=True, eq=False, repr=False)
class PeristimulusHistogram:
    """The result of `compute_peristimulus_histogram`.

    Attributes:
        edges: The edges of the bins, in ms after a stimulus. A bin includes its left edge.
        counts: The (bin, electrode) numbers of spikes, summed over the stimuli.
        electrodes: The name of each column.
        stimulus_count: The number of stimuli.
    """

    edges: Float[np.ndarray, " edge"]
    counts: Int[np.ndarray, "bin electrode"]
    electrodes: tuple[Hashable, ...]
    stimulus_count: int

    def __repr__(self) -> str:
        return (
            f"PeristimulusHistogram({len(self.counts):,} bins from {self.edges[0]:g} to "
            f"{self.edges[-1]:g} ms, {len(self.electrodes):,} electrodes, "
            f"{self.stimulus_count:,} stimuli)"
        )

    @property
    def rates(self) -> Float[np.ndarray, "bin electrode"]:
        """The firing rates in Hz."""
        return 1000 * self.counts / (self.stimulus_count * np.diff(self.edges)[:, None])


def compute_peristimulus_histogram(
    spikes: Any,
    stimulus_times: ArrayLike,
    *,
    window: tuple[float, float] = (-20.0, 100.0),
    bin_width: float = 1.0,
    time_unit: str | None = None,
) -> PeristimulusHistogram:
    """Count each electrode's spikes by their time after a stimulus, artifacts included.

    A spike counts once for each stimulus whose window contains it.

    Args:
        spikes, stimulus_times, time_unit: As for `bin_spikes`.
        window: The (start, stop) times in ms after a stimulus. The stop is rounded up to a bin.
        bin_width: The width of a bin, in ms.
    """
    require_positive(bin_width=bin_width)
    limits = to_finite_array("window", window)
    if limits.shape != (2,) or limits[0] >= limits[1]:
        raise InputError(f"window must be (start, stop) in ms with start < stop, not {window}.")
    parsed, onsets = parse_events(spikes, stimulus_times, time_unit, bin_width)
    if not onsets.size:
        raise InputError("stimulus_times is empty. Pass the onset of at least one stimulus.")
    start, stop = limits
    electrode_count = len(parsed.electrodes)
    bin_count = max(np.ceil((stop - start) / bin_width - EDGE_TOLERANCE_BINS), 1)
    _require_size("bins over all electrodes", bin_count * electrode_count, MAX_HISTOGRAM_SIZE)
    edges = start + bin_width * np.arange(bin_count + 1)

    order = np.argsort(parsed.times)
    times = parsed.times[order]
    columns = parsed.columns[order]
    boundaries = onsets[:, None] + edges[[0, -1]] - EDGE_TOLERANCE_BINS * bin_width
    index_ranges = np.searchsorted(times, boundaries)
    _require_size("spikes over all stimuli", np.diff(index_ranges).sum(), MAX_PAIR_COUNT)
    counts = np.zeros((int(bin_count), electrode_count), int)
    for onset, (first, last) in zip(onsets, index_ranges, strict=True):
        bins = compute_bin_indices(times[first:last] - onset - start, bin_width)
        np.add.at(counts, (bins.clip(0, bin_count - 1).astype(int), columns[first:last]), 1)
    return PeristimulusHistogram(edges, counts, tuple(parsed.electrodes), len(onsets))


def _require_size(description: str, size: float, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"window holds {size:.3g} {description}, and the limit is {limit:,}. Check that window "
            "and bin_width are in ms, or shorten window."
        )
