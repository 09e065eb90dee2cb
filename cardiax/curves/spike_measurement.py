"""The spike statistics of each epoch of a recorded sweep.

`SpikeAccumulator.add_sample` gives the same statistics inside a solver's loop. A recording has far
more samples than a solve has steps, so it is measured by array operations, without compilation.
"""

from itertools import pairwise

import numpy as np
from jaxtyping import Float

from cardiax.curves.apd import interpolate_crossing
from cardiax.curves.spike_features import (
    RESET_LEVEL_MV,
    STEADY_FRACTION,
    THRESHOLD_MV,
    SpikeAccumulator,
)
from cardiax.curves.spikes import mark_spike_onsets

type Samples = Float[np.ndarray, " sample"]

PLATEAU_MARGIN_MV = 10.0
"""The threshold of an epoch is at least this far above its median voltage."""


def measure_epochs(
    time: Samples, voltage: Samples, edges: Float[np.ndarray, " edge"]
) -> tuple[SpikeAccumulator, Float[np.ndarray, " epoch"]]:
    """Return the statistics of each epoch of a sweep, and its spike threshold in mV.

    The threshold is `THRESHOLD_MV`, unless the spikes rise from a plateau near or above that, as
    they do with an unbalanced bridge.

    Args:
        time, voltage: The samples, in ms and mV.
        edges: The ascending start times of the epochs, and the end time of the last.
    """
    knots = np.union1d(time, edges)
    voltage = np.interp(knots, time, voltage)
    epochs = []
    thresholds = []
    for first, last in pairwise(knots.searchsorted(edges)):
        span = slice(first, last + 1)
        threshold = max(THRESHOLD_MV, np.median(voltage[span]) + PLATEAU_MARGIN_MV)
        epochs.append(_measure_epoch(knots[span] - knots[first], voltage[span], threshold))
        thresholds.append(threshold)
    return SpikeAccumulator(*map(np.array, zip(*epochs, strict=True))), np.array(thresholds)


def _measure_epoch(time: Samples, voltage: Samples, threshold: float) -> SpikeAccumulator:
    reset_level = threshold + RESET_LEVEL_MV - THRESHOLD_MV
    onsets = np.flatnonzero(mark_spike_onsets(voltage, threshold, reset_level))
    onset_times = interpolate_crossing(time, voltage, onsets, threshold)
    intervals = np.diff(onset_times, prepend=0)
    adaptations = np.diff(intervals[1:]) / (intervals[1:-1] + intervals[2:])

    steady_start = (1 - STEADY_FRACTION) * time[-1]
    steady_time = np.append(steady_start, time[time > steady_start])
    epoch = SpikeAccumulator.from_voltage(voltage[-1])._replace(
        time=time[-1],
        count=float(len(onsets)),
        adaptation_sum=adaptations.sum(),
        last_adaptation=adaptations[-1:].sum(),
        steady_integral=np.trapezoid(np.interp(steady_time, time, voltage), steady_time),
    )
    if not len(onsets):
        return epoch

    first_spike = slice(onsets[0], onsets[1] + 1 if len(onsets) > 1 else None)
    time = time[first_spike]
    voltage = voltage[first_spike]
    # The fraction of each sample interval in which the interpolated voltage exceeds the threshold.
    excess = np.lib.stride_tricks.sliding_window_view(voltage - threshold, 2)
    fractions = excess.clip(min=0).sum(axis=1) / np.abs(excess).sum(axis=1).clip(min=1e-12)
    return epoch._replace(
        first_time=onset_times[0],
        last_time=onset_times[-1],
        last_interval=intervals[-1],
        latency=time[voltage.argmax()],
        height=voltage.max(),
        width=fractions @ np.diff(time),
        ahp=min(voltage[1:].min(), threshold),
    )
