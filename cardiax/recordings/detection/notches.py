"""Recognition of a spike-and-dome beat whose notch is deep enough to look like a repolarization."""

import numpy as np

from cardiax.curves.apd import REST_WINDOW_MS
from cardiax.recordings.detection.decomposition import TRANSIENT_WIDTH_MS, Decomposition

MAX_NOTCH_DELAY_MS = 50.0  # from the upstroke
MAX_DOME_DELAY_MS = 100.0  # from the upstroke to the middle of the dome's rise
MIN_DOME_RISE_TIME_MS = 4.0  # from 25% to 75%; a faster rise is an upstroke
# These are fractions of the height of the dome above rest.
MIN_NOTCH_LEVEL = 0.2
MIN_NOTCH_DEPTH = 0.2
SPIKE_HEIGHT_RANGE = (0.7, 1.6)
MAX_FALL_PER_MS = 0.4  # an artifact falls faster
MIN_NOTCH_SNR = 8


def find_leading_spike(
    trace: Decomposition, onset: int, peak: int
) -> tuple[int, int, float] | None:
    """Find the spike of a beat, if a rise of the slow component is only that beat's dome.

    The trace then jumps from rest to about the height of the dome, falls gradually to a notch that
    is still depolarized, and rises again slowly.

    Args:
        trace: The decomposed trace.
        onset, peak: The sample indices of the middle of the rise, and of its top.

    Returns:
        The sample indices of the spike's upstroke and of the notch, and the height of the dome
        above rest. None if there is no spike.
    """
    start = max(0, onset - round(MAX_DOME_DELAY_MS / trace.dt))
    rest = trace.slow[max(0, start - round(REST_WINDOW_MS / trace.dt)) : onset + 1].min()
    height = trace.slow[peak] - rest
    # The run from `foot` to `onset` is depolarized throughout.
    is_resting = trace.slow[start:onset] < rest + MIN_NOTCH_LEVEL * height
    if not is_resting.any():
        return None
    foot = onset - 1 - is_resting[::-1].argmax()
    spike_stop = min(onset, foot + 2 + round(2 * TRANSIENT_WIDTH_MS / trace.dt))
    spike = foot + trace.values[foot:spike_stop].argmax()
    spike_height = trace.values[spike] - rest
    if not SPIKE_HEIGHT_RANGE[0] * height < spike_height < SPIKE_HEIGHT_RANGE[1] * height:
        return None

    notch = spike + trace.values[spike:onset].argmin()
    depth = trace.values[spike] - trace.values[notch]
    lag = max(1, round(1 / trace.dt))
    decline = trace.values[spike : notch + lag + 1]
    max_fall = (decline[:-lag] - decline[lag:]).max(initial=0) - 4 * trace.noise_sd
    dome = trace.slow[notch : peak + 1] - trace.slow[notch]
    rise_length = np.count_nonzero((dome > 0.25 * dome[-1]) & (dome < 0.75 * dome[-1]))
    if (
        depth < max(MIN_NOTCH_DEPTH * height, MIN_NOTCH_SNR * trace.noise_sd)
        or (notch - foot) * trace.dt > MAX_NOTCH_DELAY_MS
        or max_fall > MAX_FALL_PER_MS * height
        or rise_length * trace.dt < MIN_DOME_RISE_TIME_MS
    ):
        return None
    upstroke = foot + np.argmax(trace.values[foot : spike + 1] > rest + spike_height / 2)
    return int(upstroke), int(notch), float(height)
