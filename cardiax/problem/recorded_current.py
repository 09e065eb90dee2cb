"""What a paced sweep's current holds besides its pulses, and the capacitance that scales it."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.ndimage import uniform_filter1d

from cardiax.recordings.beats import Beats
from cardiax.recordings.detection.pulses import measure_pulse
from cardiax.recordings.sampling import take_subsample
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Clamp, Pulse

type Onsets = Float[np.ndarray, " stimulus"]

BACKGROUND_PIECE_COUNT = 48
SMOOTHING_WIDTH_MS = 2.0
"""The pieces are placed by the changes of the current after a moving average of this width."""
PULSE_MARGIN_FRACTION = 0.5
"""`measure_pulse` counts the charge within this fraction of a pulse's duration from its edges."""
CHARGING_FRACTIONS = (0.2, 0.7)
"""This part of a pulse is after the electrode's step, and before the cell's own upstroke."""
MIN_CHARGING_SAMPLES = 3
MIN_CHARGING_CORRELATION = 0.95


def mask_electrode_drop(sweep: Sweep, beats: Beats) -> Beats:
    """Mark the whole of each current pulse that holds an artifact as unusable.

    The detector finds the spike at the pulse's end, but the voltage across an uncompensated
    electrode is added to the membrane's for as long as the current flows.

    Args:
        sweep, beats: A raw sweep and its beats.
    """
    if sweep.current is None or beats.stimuli is None or not beats.has_artifacts:
        return beats
    pulse = measure_pulse(sweep.time, sweep.current, beats.upstrokes)
    if pulse is None:
        return beats
    usable = beats.usable.copy()
    for start, stop in beats.time.searchsorted(np.add.outer(beats.stimuli, [0, pulse.duration])):
        usable[start:stop] = usable[start:stop].all()
    return replace(beats, usable=usable)


def measure_background(
    sweep: Sweep, onsets: Onsets, pulse: Pulse, cycle_length: float
) -> Clamp | None:
    """Average the current between pulses over some beats, as pieces that keep its charge.

    Args:
        sweep: A sweep with a current, such as a holding current or that of a dynamic clamp.
        onsets: The pulses of the beats to average.
        pulse: The result of `measure_pulse`, whose amplitude counts from the median current.
        cycle_length: The pacing interval in ms. Samples before the first pulse end its cycle.

    Returns:
        The current by time from a pulse's onset, or None if it is 0 throughout.
    """
    assert sweep.current is not None and sweep.stimuli is not None
    assert pulse.duration is not None and sweep.dt is not None
    margin = PULSE_MARGIN_FRACTION * pulse.duration + sweep.dt
    window = slice(*sweep.time.searchsorted(onsets[[0, -1]] + [-cycle_length, cycle_length]))
    time = sweep.time[window]
    starts = np.append(sweep.stimuli[0] - cycle_length, sweep.stimuli)
    elapsed = time - starts[np.maximum(starts.searchsorted(time + margin) - 1, 0)]
    is_pulse = elapsed < pulse.duration * (2 if pulse.biphasic else 1) + margin
    current = np.where(is_pulse, np.median(take_subsample(sweep.current)), sweep.current[window])
    if not current.any():
        return None

    indices = np.maximum(np.round(elapsed / sweep.dt), 0).astype(int)
    counts = np.bincount(indices)
    recorded = np.flatnonzero(counts)
    means = np.bincount(indices, current)[recorded] / counts[recorded]
    profile = np.interp(np.arange(len(counts)), recorded, means)

    # Each piece covers an equal share of the time plus the total variation of the current.
    smooth = uniform_filter1d(profile, max(round(SMOOTHING_WIDTH_MS / sweep.dt), 1))
    variation = np.abs(np.diff(smooth, prepend=smooth[0])).cumsum()
    arc_length = np.linspace(0, 1, len(profile)) + variation / (variation[-1] or 1)
    shares = np.linspace(0, arc_length[-1], BACKGROUND_PIECE_COUNT, endpoint=False)
    edges = np.unique(arc_length.searchsorted(shares))
    levels = np.add.reduceat(profile, edges) / np.diff(edges, append=len(profile))
    is_change = ~np.isclose(levels, np.append(np.inf, levels[:-1]), rtol=1e-9, atol=0)
    return Clamp(edges[is_change] * sweep.dt, levels[is_change])


def estimate_capacitance(sweep: Sweep, onsets: Onsets, pulse: Pulse) -> float | None:
    """Divide the amplitude of a pulse by the slope at which it charges the membrane.

    Args:
        sweep: A sweep in mV.
        onsets: The pulses to average over.
        pulse: The result of `measure_pulse`, in pA.

    Returns:
        The capacitance in pF, or None unless the voltage rises along a line during the pulse.
    """
    assert pulse.amplitude is not None and pulse.duration is not None and sweep.dt is not None
    start, stop = pulse.duration * np.array(CHARGING_FRACTIONS)
    offsets = sweep.dt * np.arange(np.ceil(start / sweep.dt), stop // sweep.dt + 1)
    if len(offsets) < MIN_CHARGING_SAMPLES:
        return None
    voltage = np.interp(np.add.outer(onsets, offsets), sweep.time, sweep.voltage).mean(axis=0)
    slope = np.polyfit(offsets, voltage, 1)[0]
    is_linear = slope * offsets.std() > MIN_CHARGING_CORRELATION * voltage.std() > 0
    return float(pulse.amplitude / slope) if is_linear else None
