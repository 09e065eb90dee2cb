"""Classification of a uniformly sampled trace as cardiac beats or neuronal spikes.

The trace is decomposed into a slow component and transients of a few ms. In a heart cell, the beats
are in the slow component and the transients are artifacts. In a neuron, the spikes are the
transients and the slow component only follows the injected current.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import numpy as np
from jaxtyping import Bool

from cardiax.curves.crossings import Indices, Values
from cardiax.recordings.detection.action_potentials import ActionPotentials, find_action_potentials
from cardiax.recordings.detection.artifacts import choose_transient_width, remove_artifacts
from cardiax.recordings.detection.decomposition import (
    TRANSIENT_WIDTH_MS,
    Decomposition,
    decompose_trace,
)
from cardiax.recordings.detection.evidence import Evidence, weigh_evidence
from cardiax.recordings.detection.passive import mark_passive_responses
from cardiax.recordings.detection.spike_artifacts import mark_artifacts
from cardiax.recordings.detection.spikes import Transients, find_transients
from cardiax.recordings.detection.stimulation import Stimulation

MAX_SPIKE_WIDTH_MS = 2 * TRANSIENT_WIDTH_MS


class CellType(Enum):
    """The explanation of a trace."""

    HEART = auto()
    NEURON = auto()


@dataclass(frozen=True, eq=False)
class Events:
    """The beats or spikes of a trace.

    Attributes:
        onsets: A sample index on the upstroke of each.
        peak_stops: The exclusive end of the range, from the onset, that holds each peak.
        ends: A sample index on the repolarization of each.
        amplitude: Their median amplitude.
        noise_sd: The standard deviation of the noise.
        is_artifact: True inside stimulus artifacts.
        repaired: The trace without the artifacts between its beats.
        is_spiking: Whether the events are spikes. Also True if there are no events.
        evidence: What this trace alone shows about the type of cell.
    """

    onsets: Indices
    peak_stops: Indices
    ends: Indices
    amplitude: float
    noise_sd: float
    is_artifact: Bool[np.ndarray, " sample"]
    repaired: Values
    is_spiking: bool
    evidence: Evidence


def find_events(
    values: Values,
    dt: float,
    is_millivolts: bool,
    stimulation: Stimulation,
    cell_type: CellType | None = None,
) -> Events:
    """Find the beats of a heart cell or the spikes of a neuron, and the stimulus artifacts.

    Args:
        values: A uniformly sampled trace.
        dt: The sample interval in ms.
        is_millivolts: Whether the trace is in mV, so that subthreshold deflections are ignored.
        stimulation: The input to the cell.
        cell_type: The type of cell, if other sweeps determine it.
    """

    def find_excursions(trace: Decomposition) -> ActionPotentials:
        excursions = find_action_potentials(trace, is_millivolts)
        return excursions.select(~mark_passive_responses(trace, excursions, stimulation))

    @cache
    def find_spikes() -> tuple[Transients, Transients]:
        wide_trace = decompose_trace(values, dt, MAX_SPIKE_WIDTH_MS)
        transients = find_transients(wide_trace, is_millivolts)
        is_artifact = mark_artifacts(wide_trace, transients, stimulation, is_millivolts)
        return transients.select(~is_artifact), transients.select(is_artifact)

    trace = decompose_trace(values, dt)
    beats = find_excursions(trace)
    if beats.onsets.size and cell_type is not CellType.NEURON:
        evidence = weigh_evidence(
            trace, beats, _screen_for_spikes(trace, is_millivolts), stimulation
        )
        if evidence.beat_score < evidence.spike_score:
            evidence = weigh_evidence(trace, beats, find_spikes()[0], stimulation)
        if cell_type is CellType.HEART or evidence.beat_score >= evidence.spike_score:
            width = choose_transient_width(trace, beats)
            if width > trace.max_transient_width:
                trace = decompose_trace(values, dt, width)
                beats = find_excursions(trace)
            if beats.onsets.size:
                return _build_beat_events(trace, beats, evidence)

    spikes, artifacts = find_spikes()
    if cell_type is CellType.HEART:
        return _build_spike_events(trace, spikes.select(slice(0)), [spikes, artifacts])
    return _build_spike_events(trace, spikes, [artifacts])


def _screen_for_spikes(trace: Decomposition, is_millivolts: bool) -> Transients:
    """Find the spikes and the artifacts alike, quickly, from the maximum in each ms.

    Args:
        trace: The decomposed trace.
        is_millivolts: Whether the trace is in mV.
    """
    stride = max(1, min(int(1 / trace.dt), trace.values.size // 4))
    maxima = np.maximum.reduceat(trace.values, np.arange(0, trace.values.size, stride))
    coarse_trace = decompose_trace(maxima, stride * trace.dt, MAX_SPIKE_WIDTH_MS)
    coarse = find_transients(coarse_trace, is_millivolts)
    peaks = [
        start + trace.values[start : start + stride].argmax() for start in stride * coarse.peaks
    ]
    return coarse._replace(
        starts=stride * coarse.starts, stops=stride * coarse.stops, peaks=np.array(peaks, int)
    )


def _build_beat_events(trace: Decomposition, beats: ActionPotentials, evidence: Evidence) -> Events:
    amplitude = float(np.median(beats.amplitudes))
    is_artifact, repaired = remove_artifacts(trace, beats.onsets, amplitude)
    return Events(
        onsets=beats.onsets,
        peak_stops=beats.peak_stops,
        ends=beats.ends,
        amplitude=amplitude,
        noise_sd=trace.noise_sd,
        is_artifact=is_artifact,
        repaired=repaired,
        is_spiking=False,
        evidence=evidence,
    )


def _build_spike_events(
    trace: Decomposition, spikes: Transients, artifact_groups: list[Transients]
) -> Events:
    is_artifact = np.zeros(trace.values.size, bool)
    for artifacts in artifact_groups:
        for start, stop in zip(artifacts.starts, artifacts.stops, strict=True):
            is_artifact[start:stop] = True
    return Events(
        onsets=spikes.starts,
        peak_stops=spikes.stops,
        ends=spikes.stops,
        amplitude=float(np.median(spikes.amplitudes)) if spikes.starts.size else 0.0,
        noise_sd=trace.noise_sd,
        is_artifact=is_artifact,
        repaired=trace.values,
        is_spiking=True,
        evidence=Evidence(beat_score=0, spike_score=spikes.starts.size, has_typical_beat=False),
    )
