"""Detection of a neuron's spikes in the transient component of a trace."""

from typing import NamedTuple

import numpy as np

from cardiax.curves.crossings import Indices, PerSpan, find_crossings, find_swings
from cardiax.recordings.detection.decomposition import Decomposition
from cardiax.recordings.detection.noise import estimate_robust_sd

MIN_SPIKE_WIDTH_MS = 0.22  # at a quarter of the amplitude; only electrical glitches are narrower
MIN_SPIKE_AMPLITUDE_MV = 12.0
MIN_SPIKE_PEAK_MV = -30.0
MIN_SPIKE_SNR = 8
MIN_RELATIVE_AMPLITUDE = 0.2  # of an uncalibrated trace's range, and of the median spike


class Transients(NamedTuple):
    """Positive deflections of a few ms.

    Attributes:
        starts, stops: The range of sample indices in which each exceeds a quarter of its amplitude.
        peaks: The sample index of each maximum.
        amplitudes: The height of each above the slow component.
        squareness: The width at three quarters of the amplitude, over that at one quarter.
    """

    starts: Indices
    stops: Indices
    peaks: Indices
    amplitudes: PerSpan
    squareness: PerSpan

    def select(self, selection: np.ndarray | slice) -> Transients:
        """Return the transients at `selection`, a mask or a slice."""
        return Transients(*(values[selection] for values in self))


def find_transients(trace: Decomposition, is_millivolts: bool) -> Transients:
    """Find the positive transients that could be spikes.

    Args:
        trace: The decomposed trace.
        is_millivolts: Whether the trace is in mV, so that absolute thresholds apply.
    """
    # Dense spikes inflate `trace.noise_sd`, so the first threshold uses only the white noise.
    min_amplitude = max(
        MIN_SPIKE_SNR * trace.white_noise_sd,
        MIN_SPIKE_AMPLITUDE_MV if is_millivolts else MIN_RELATIVE_AMPLITUDE * np.ptp(trace.values),
    )
    exceeds_rounding_error = min_amplitude > 1e-9 * np.abs(trace.values[0])
    if not exceeds_rounding_error or trace.transient.max() < min_amplitude:
        no_indices = np.empty(0, int)
        return Transients(no_indices, no_indices, no_indices, np.empty(0), np.empty(0))

    # Only the runs above `floor` are searched, with one sample on each side.
    floor = min_amplitude / 4
    is_above = np.pad(trace.transient > floor, 1, constant_values=True)
    indices = np.flatnonzero(is_above[:-2] | is_above[1:-1] | is_above[2:])
    clipped = np.maximum(trace.transient[indices], floor)
    troughs, peaks = find_swings(clipped, 0.75 * min_amplitude, 0.75 * min_amplitude)
    amplitudes = clipped[peaks]
    search_stops = np.append(troughs + 1, clipped.size)[1:]

    def find_edges(fraction: float) -> tuple[PerSpan, PerSpan]:
        levels = clipped[troughs] + fraction * (amplitudes - clipped[troughs])
        rises = find_crossings(clipped, levels, troughs, peaks + 1, rising=True, last=True)
        falls = find_crossings(clipped, levels, peaks, search_stops, rising=False)
        positions = np.arange(indices.size)
        falls = np.fmin(falls, search_stops - 1)
        return np.interp(rises, positions, indices), np.interp(falls, positions, indices)

    starts, stops = find_edges(0.25)
    top_starts, top_stops = find_edges(0.75)
    is_spike = (stops - starts) * trace.dt > MIN_SPIKE_WIDTH_MS
    is_spike &= top_stops < trace.values.size - 1  # the trace may only be rising as it ends
    if is_millivolts:
        is_spike &= trace.values[indices[peaks]] > MIN_SPIKE_PEAK_MV
    if not _is_uniform_spike_train(amplitudes[is_spike], min_amplitude):
        is_spike &= amplitudes > _compute_correlated_noise_threshold(trace, is_millivolts)
    if is_spike.any():
        is_spike &= amplitudes > MIN_RELATIVE_AMPLITUDE * np.median(amplitudes[is_spike])
    return Transients(
        starts=np.ceil(starts).astype(int),
        stops=stops.astype(int) + 1,
        peaks=indices[peaks],
        amplitudes=amplitudes,
        squareness=(top_stops - top_starts) / (stops - starts),
    ).select(is_spike)


def _is_uniform_spike_train(amplitudes: PerSpan, min_amplitude: float) -> bool:
    # Noise does not produce five or more large peaks with a coefficient of variation under 0.2.
    return bool(
        amplitudes.size > 4
        and amplitudes.std() < 0.2 * amplitudes.mean()
        and amplitudes.mean() > 2 * min_amplitude
    )


def _compute_correlated_noise_threshold(trace: Decomposition, is_millivolts: bool) -> float:
    if is_millivolts:
        return min(MIN_SPIKE_SNR * trace.noise_sd, 3 * MIN_SPIKE_AMPLITUDE_MV)
    # Without an absolute scale, a spike must also exceed 6 SD of the trace's changes over 3 ms.
    stride = max(1, round(min(3 / trace.dt, trace.values.size / 3)))
    changes = np.diff(trace.values[::stride])
    return max(MIN_SPIKE_SNR * trace.noise_sd, 6 * estimate_robust_sd(changes))
