"""`find_beats_by_sweep`: detection that uses each sweep as evidence on the others."""

from collections.abc import Sequence

import numpy as np

from cardiax.recordings.beats import Beats, find_beats
from cardiax.recordings.detection.decomposition import TRANSIENT_WIDTH_MS
from cardiax.recordings.detection.events import CellType
from cardiax.recordings.detection.gaps import Times
from cardiax.recordings.detection.rhythm import is_stimulus_train, mark_coincident
from cardiax.recordings.sweep import Sweep


def find_beats_by_sweep(sweeps: Sequence[Sweep]) -> list[Beats]:
    """Find the beats or spikes of each sweep of one recording.

    If some sweeps have paced heart beats, the stimuli of the others are not spikes. If the spikes
    of some sweeps outweigh the beats of all, the shifts of level in the others are not beats. A
    typical heart beat is never overruled, since a file may hold several cells.

    Args:
        sweeps: The sweeps, as in `Recording.sweeps`.
    """
    results = [find_beats(sweep) for sweep in sweeps]
    paced_stimuli = [
        beats.stimuli - beats.time[0]
        for beats in results
        if beats.evidence.has_typical_beat and beats.stimuli is not None
    ]
    if paced_stimuli:
        stimuli = np.unique(np.concatenate(paced_stimuli))
        for index, beats in enumerate(results):
            if beats.spiking and _are_stimuli(beats.upstrokes - beats.time[0], stimuli):
                results[index] = find_beats(sweeps[index], cell_type=CellType.HEART)

    spike_score = sum(beats.evidence.spike_score for beats in results if beats.spiking)
    if spike_score > sum(beats.evidence.beat_score for beats in results):
        for index, beats in enumerate(results):
            if beats.evidence.beat_score and not beats.evidence.has_typical_beat:
                results[index] = find_beats(sweeps[index], cell_type=CellType.NEURON)
    return results


def _are_stimuli(times: Times, stimuli: Times) -> bool:
    """Return whether transients are a stimulator's train, or mostly repeat other sweeps' stimuli.

    Args:
        times: The times of the transients, in ms from the start of their sweep.
        stimuli: The sorted times of the stimuli, likewise.
    """
    is_repeated = mark_coincident(times, stimuli, TRANSIENT_WIDTH_MS)
    return is_stimulus_train(times) or bool(is_repeated.mean() > 0.5)
