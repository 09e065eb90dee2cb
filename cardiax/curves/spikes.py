"""Spikes as upward crossings of a threshold, with hysteresis."""

from typing import Any

import numpy as np
from jax import lax

from cardiax.curves.apd import interpolate_crossing

SPIKE_THRESHOLD_MV = 0.0
RESET_LEVEL_MV = -12.0


def mark_spike_onsets(voltage: Any, threshold: float, reset_level: float) -> Any:
    """Mark each interval between samples in which a spike begins.

    Args:
        voltage: The samples of one curve, in NumPy or JAX.
        threshold: A spike rises to this voltage or above.
        reset_level: The next spike counts only after the voltage has been below this.
    """
    xp = voltage.__array_namespace__()
    accumulate_max: Any = np.maximum.accumulate if xp is np else lax.cummax
    index = xp.arange(len(voltage))
    last_high_index = accumulate_max(xp.where(voltage >= threshold, index, -1))
    last_low_index = accumulate_max(xp.where(voltage < reset_level, index, -1))
    is_in_spike = last_high_index > last_low_index
    return is_in_spike[1:] & ~is_in_spike[:-1]


def summarize_spikes(time: Any, voltage: Any) -> Any:
    """Count a neuron's spikes, and time the first.

    Args:
        time: The sample times in ms.
        voltage: The voltage in mV, in NumPy or JAX.

    Returns:
        The spike count, and the time of the first spike or, without one, of the last sample.
    """
    xp = voltage.__array_namespace__()
    is_onset = mark_spike_onsets(voltage, SPIKE_THRESHOLD_MV, RESET_LEVEL_MV)
    first_time = interpolate_crossing(time, voltage, is_onset.argmax(), SPIKE_THRESHOLD_MV)
    return xp.stack([is_onset.sum(), xp.where(is_onset.any(), first_time, time[-1])])
