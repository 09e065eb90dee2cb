"""The evidence on whether a trace is that of a heart cell or of a neuron.

A heart cell explains the excursions of the slow component as beats, and one transient before each
as its stimulus artifact. A neuron explains the transients as spikes, and the excursions as shifts
of level or as broad spikes. Each hypothesis scores what the other leaves unexplained.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from cardiax.curves.crossings import Indices, reduce_spans
from cardiax.recordings.detection.action_potentials import ActionPotentials
from cardiax.recordings.detection.decomposition import TRANSIENT_WIDTH_MS, Decomposition
from cardiax.recordings.detection.noise import estimate_white_noise_sd
from cardiax.recordings.detection.rhythm import MAX_LATENCY_MS, is_stimulus_train
from cardiax.recordings.detection.spikes import Transients
from cardiax.recordings.detection.stimulation import Stimulation
from cardiax.recordings.sampling import MAX_PULSE_WIDTH_MS, take_subsample

type Mask = Bool[np.ndarray, " span"]

# Each score is in units of one spike.
TYPICAL_BEAT_SCORE = 4.0
AMBIGUOUS_BEAT_SCORE = 0.5
STIMULATED_BEAT_SCORE = 1.0  # is added to either

MIN_TRIGGERED_FRACTION = 0.75  # of the excursions, in a paced trace
MAX_BROAD_SPIKE_WIDTH_MS = 4 * TRANSIENT_WIDTH_MS
MAX_PEAK_DIFFERENCE_FRACTION = 0.3  # of the amplitude, between the spikes of one cell
PLATEAU_FRACTIONS = (0.33, 0.85)  # of the time above half amplitude
MIN_PLATEAU_DECLINE = 0.08  # of the amplitude, between those times
MIN_DEPOLARIZING_FRACTION = 0.3  # of the range of the current


class Evidence(NamedTuple):
    """The support for each type of cell.

    Attributes:
        beat_score: The weighted number of excursions.
        spike_score: The number of spikes that a heart cell does not explain.
        has_typical_beat: Whether any excursion is one that a neuron does not explain.
    """

    beat_score: float
    spike_score: float
    has_typical_beat: bool


def weigh_evidence(
    trace: Decomposition, excursions: ActionPotentials, spikes: Transients, stimulation: Stimulation
) -> Evidence:
    """Score the two explanations of a trace.

    Args:
        trace: The decomposed trace.
        excursions: At least one excursion of the slow component that is not a passive response.
        spikes: The transients that are not known to be artifacts.
        stimulation: The input to the cell.
    """
    onsets, ends = excursions.onsets, excursions.ends
    width = round(TRANSIENT_WIDTH_MS / trace.dt)
    is_complete = ends < trace.values.size
    is_short = (ends - onsets) * trace.dt <= MAX_BROAD_SPIKE_WIDTH_MS

    excursion_indices = onsets.searchsorted(spikes.starts + width, side="right") - 1
    is_within = (excursion_indices >= 0) & (spikes.starts < ends[excursion_indices])
    is_overshoot = is_within & (spikes.starts < onsets[excursion_indices] + width)
    is_separate = ~is_overshoot
    trigger_indices = _find_triggers(spikes.starts[is_separate], excursions, trace.dt)
    has_trigger = trigger_indices >= 0
    if has_trigger.mean() < MIN_TRIGGERED_FRACTION:
        has_trigger &= ~is_short  # a broad spike may follow a narrow one
    is_unexplained = is_separate.copy()
    is_unexplained[np.flatnonzero(is_separate)[trigger_indices[has_trigger]]] = False
    is_paced = has_trigger.all() and (is_complete & ~is_short).any()
    if is_paced and is_stimulus_train(spikes.starts[is_separate] * trace.dt):
        is_unexplained[:] = False  # the other stimuli of the train were blocked

    is_spike = is_short & _mark_firing(trace, excursions, spikes.peaks[is_unexplained], stimulation)
    is_riding = is_within & is_unexplained
    riding_amplitudes = np.bincount(
        excursion_indices[is_riding], spikes.amplitudes[is_riding], onsets.size
    )
    early, late = (
        trace.slow[(onsets + fraction * (ends - 1 - onsets)).astype(int)]
        for fraction in PLATEAU_FRACTIONS
    )
    is_typical = (
        is_complete
        & ~is_short
        & (early - late > MIN_PLATEAU_DECLINE * excursions.amplitudes)
        & (riding_amplitudes < excursions.amplitudes)
    )
    is_stimulated = has_trigger | (_find_triggers(stimulation.onsets, excursions, trace.dt) >= 0)
    scores = np.where(is_typical, TYPICAL_BEAT_SCORE, AMBIGUOUS_BEAT_SCORE)
    scores += np.where(is_stimulated, STIMULATED_BEAT_SCORE, 0)
    return Evidence(
        beat_score=float(scores[~is_spike].sum()),
        spike_score=float(is_unexplained.sum() + is_spike.sum()),
        has_typical_beat=bool(is_typical.any()),
    )


def _find_triggers(candidates: Indices, excursions: ActionPotentials, dt: float) -> Indices:
    """Return the index of the last candidate shortly before each excursion, or -1 if it has none.

    Args:
        candidates: The sample indices of possible stimuli.
        excursions: The excursions of the slow component.
        dt: The sample interval in ms.
    """
    onsets = excursions.onsets
    indices = candidates.searchsorted(onsets, side="right") - 1
    earliest = np.maximum(onsets - MAX_LATENCY_MS / dt, np.append(0, onsets[:-1] + 1))
    return np.where(indices >= candidates.searchsorted(earliest), indices, -1)


def _mark_firing(
    trace: Decomposition,
    excursions: ActionPotentials,
    spike_peaks: Indices,
    stimulation: Stimulation,
) -> Mask:
    """Mark the excursions that peak where the spikes do, or that a sustained current drives.

    Args:
        trace: The decomposed trace.
        excursions: The excursions of the slow component.
        spike_peaks: The sample index of each spike's peak.
        stimulation: The input to the cell.
    """
    onsets, ends = excursions.onsets, excursions.ends
    is_firing = np.zeros(onsets.size, bool)
    if spike_peaks.size:
        peak_values = reduce_spans(np.maximum, trace.values, onsets, ends)
        differences = np.abs(peak_values - np.median(trace.values[spike_peaks]))
        is_firing |= differences < MAX_PEAK_DIFFERENCE_FRACTION * excursions.amplitudes
    current = stimulation.current
    if current is not None and not stimulation.is_pulsed:
        margin = round(MAX_PULSE_WIDTH_MS / 2 / trace.dt)
        level = np.minimum(
            *(current.take(i, mode="clip") for i in (onsets - margin, ends + margin))
        )
        low, high = np.percentile(take_subsample(current), [2, 98])
        noise = 8 * estimate_white_noise_sd(current)
        is_firing |= level - current[0] > max(MIN_DEPOLARIZING_FRACTION * (high - low), noise)
    return is_firing
