"""Recognition of the stimulus artifacts among the transients that could be a neuron's spikes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from cardiax.curves.crossings import Indices, Values, find_runs, reduce_spans
from cardiax.recordings.detection.decomposition import TRANSIENT_WIDTH_MS, Decomposition
from cardiax.recordings.detection.rhythm import mark_coincident
from cardiax.recordings.detection.spikes import Transients
from cardiax.recordings.detection.stimulation import Stimulation
from cardiax.recordings.sampling import MAX_PULSE_WIDTH_MS, MIN_PULSE_SNR, take_subsample

type Mask = Bool[np.ndarray, " span"]

MAX_SPIKE_AMPLITUDE_MV = 150.0  # about the difference of the Na and K reversal potentials
MAX_SPIKE_SQUARENESS = 0.67  # a Gaussian has 0.46, a parabola 0.58 and a square pulse 1
MIN_UNDERSHOOT_FRACTION = 0.25  # of the amplitude
MAX_RINGING_TIME_MS = 4.0
MIN_SPIKE_INTERVAL_MS = 1.5  # the absolute refractory period

MIN_PULSE_FRACTION = 0.15  # of the largest pulse
EDGE_RESPONSE_TIME_MS = 0.3  # of the electrode and the amplifier's filter
MAX_MIRRORED_RATIO = 1.5  # of the deflections at the two edges of one pulse
MIN_ACCELERATION_FRACTION = 0.05  # of the amplitude
MIN_ACCELERATION_SNR = 8
MIN_RESOLVED_RISE_SAMPLES = 5
MIN_LOCKED_FRACTION = 0.25  # of an artifact's deflection, which the median pulse also causes
MAX_COMPARED_PULSE_COUNT = 15


class _Pulses(NamedTuple):
    """The sample indices at which each pulse switches on and off. `stops` may be an upper bound."""

    starts: Indices
    stops: Indices
    has_known_stops: bool = True


def mark_artifacts(
    trace: Decomposition, transients: Transients, stimulation: Stimulation, is_millivolts: bool
) -> Mask:
    """Mark the transients that a stimulus explains, or whose shape no membrane produces.

    Args:
        trace: The decomposed trace.
        transients: Its positive transients.
        stimulation: The input to the cell.
        is_millivolts: Whether the trace is in mV.
    """
    if transients.peaks.size == 0:
        return np.zeros(0, bool)
    is_artifact = transients.squareness > MAX_SPIKE_SQUARENESS
    if is_millivolts:
        is_artifact |= transients.amplitudes > MAX_SPIKE_AMPLITUDE_MV

    priorities = trace.values[transients.peaks]
    if stimulation.current is not None:
        pulses = _find_square_pulses(stimulation.current)
        indices, is_passive = _classify_responses(trace, transients, pulses)
        is_artifact[indices] = is_passive  # a spike may have any shape on top of an artifact
        is_at_end = mark_coincident(transients.peaks, pulses.stops, _count_settling_samples(trace))
        priorities[is_at_end] = -np.inf
    if not stimulation.is_pulsed:
        onsets = stimulation.onsets
        stops = onsets + round(2 * TRANSIENT_WIDTH_MS / trace.dt)
        pulses = _Pulses(onsets, stops, has_known_stops=False)
        indices, is_passive = _classify_responses(trace, transients, pulses)
        is_artifact[indices] |= is_passive
    is_artifact |= _mark_ringing(trace, transients)

    # Of two peaks within the refractory period, the artifact is at a pulse's end, or else is lower.
    remaining = np.flatnonzero(~is_artifact)
    is_close = np.diff(transients.peaks[remaining]) * trace.dt < MIN_SPIKE_INTERVAL_MS
    first, second = remaining[:-1][is_close], remaining[1:][is_close]
    is_artifact[np.where(priorities[first] < priorities[second], first, second)] = True
    return is_artifact


def _mark_ringing(trace: Decomposition, transients: Transients) -> Mask:
    """Mark the isolated transients that undershoot, and recover faster than a membrane does."""
    values = trace.values
    starts, stops = transients.starts, transients.stops
    baselines = values.take(starts - 1 - round(1 / trace.dt), mode="clip")
    recoveries = np.minimum(stops + round(MAX_RINGING_TIME_MS / trace.dt), values.size - 1)
    minima = reduce_spans(np.minimum, values, np.minimum(stops, recoveries), recoveries)
    min_undershoots = MIN_UNDERSHOOT_FRACTION * (values[transients.peaks] - baselines)
    has_recovered = values[recoveries] > baselines - 5 * trace.noise_sd
    # In a burst, the next spike also ends the undershoot.
    is_separate = np.diff(starts, prepend=-np.inf, append=np.inf) * trace.dt > MAX_PULSE_WIDTH_MS
    is_isolated = is_separate[:-1] & is_separate[1:]
    is_deep = baselines - minima > min_undershoots + 3 * trace.noise_sd
    return is_deep & has_recovered & is_isolated


def _find_square_pulses(current: Values) -> _Pulses:
    """Find the positive pulses and steps with a flat top, which a dynamic clamp's current lacks."""
    samples = take_subsample(current)
    baseline = np.median(samples)
    noise_threshold = MIN_PULSE_SNR / 2 * np.median(np.abs(samples - baseline))
    threshold = max(noise_threshold, MIN_PULSE_FRACTION * (current.max() - baseline))
    is_on = current > baseline + threshold
    starts, stops = find_runs(is_on)
    if starts.size == 0:
        return _Pulses(starts, stops)
    lengths = stops - starts
    heights = reduce_spans(np.maximum, current, starts, stops) - baseline
    is_near_top = current[is_on] - baseline > 0.75 * np.repeat(heights, lengths)
    is_square = np.add.reduceat(is_near_top, lengths.cumsum() - lengths, dtype=int) > lengths / 2
    return _Pulses(starts[is_square], stops[is_square])


def _count_settling_samples(trace: Decomposition) -> int:
    return max(1, round(EDGE_RESPONSE_TIME_MS / trace.dt))


def _classify_responses(
    trace: Decomposition, transients: Transients, pulses: _Pulses
) -> tuple[Indices, Mask]:
    """Test the transients that peak during a pulse, or at its end.

    Args:
        trace: The decomposed trace.
        transients: Its positive transients.
        pulses: The pulses that were applied.

    Returns:
        The indices of those transients, and whether each is the pulse's own passive response.
    """
    if pulses.starts.size == 0:
        return np.empty(0, int), np.empty(0, bool)
    values = trace.values
    settling = _count_settling_samples(trace)
    pulse_indices = pulses.starts.searchsorted(transients.peaks, side="right") - 1
    starts = pulses.starts[pulse_indices]
    stops = pulses.stops[pulse_indices]
    is_early = (transients.peaks - starts) * trace.dt <= MAX_PULSE_WIDTH_MS
    is_at_end = mark_coincident(transients.peaks, pulses.stops, settling)
    # A transient that was already rising is not caused by the pulse.
    is_caused = (pulse_indices >= 0) & (transients.starts >= starts - 1)
    indices = np.flatnonzero(is_caused & ((is_early & (transients.peaks < stops)) | is_at_end))
    compared_starts = take_subsample(pulses.starts, MAX_COMPARED_PULSE_COUNT)
    compared_baselines = values.take(compared_starts - 1, mode="clip")

    def is_passive(index: int) -> bool:
        start, stop, peak = starts[index], stops[index], transients.peaks[index]
        baseline = values[max(0, start - 1)]
        if peak >= stop:
            # An overcompensated bridge steps down as the pulse starts, and up as it stops.
            drop = baseline - values[start : start + settling + 1].min()
            jump = values[peak] - values[max(start, stop - 1 - settling // 2) : peak + 1].min()
            if jump < MAX_MIRRORED_RATIO * drop:
                return True
        amplitude = values[peak] - baseline
        threshold = max(
            MIN_ACCELERATION_FRACTION * amplitude, MIN_ACCELERATION_SNR * trace.white_noise_sd
        )
        rise = values[start + settling // 2 : peak + 1]
        if _measure_acceleration(rise) > threshold:
            return False
        if rise.size < MIN_RESOLVED_RISE_SAMPLES:
            # A passive fall also decelerates, is exponential, and does not undershoot.
            fall = values[peak : transients.stops[index] + round(MAX_RINGING_TIME_MS / trace.dt)]
            top_count = np.count_nonzero(fall >= values[peak] - threshold)
            undershoot = baseline - fall.min()
            acceleration = _measure_acceleration(-fall[top_count - 1 :])
            # A pulse that ends between two samples makes the first step of the fall too small.
            is_within_pulse = pulses.has_known_stops and peak + top_count < stop
            decay = fall[top_count - 1 if is_within_pulse else top_count :]
            if max(acceleration, undershoot, _measure_decay_excess(decay - baseline)) > threshold:
                return False
        # A spontaneous spike can coincide with one pulse, but not with most.
        deflections = values.take(compared_starts + peak - start, mode="clip") - compared_baselines
        return bool(np.median(deflections) > MIN_LOCKED_FRACTION * amplitude)

    return indices, np.array([is_passive(index) for index in indices.tolist()], bool)


def _measure_acceleration(rise: Values) -> float:
    """Return the largest increase of the slope, as the voltage gained over a quarter of the rise.

    A passive response to a step of current only decelerates, whereas a spike is regenerative.

    Args:
        rise: The samples from that step to an extremum.
    """
    lag = max(1, rise.size // 4)
    changes = rise[lag:] - rise[:-lag]
    return float((changes - np.minimum.accumulate(changes)).max(initial=0))


def _measure_decay_excess(decay: Values) -> float:
    """Return how far any sample falls below the exponential through the previous two.

    Args:
        decay: The heights above the baseline, as they fall.
    """
    first, second, third = decay[:-2], decay[1:-1], decay[2:]
    is_falling = (first > second) & (second > 0)
    return float((second[is_falling] ** 2 / first[is_falling] - third[is_falling]).max(initial=0))
