"""Spike features as they are fitted: continuous in the parameters, and each with an SD of 1.

A scale stands for the variation between repeats of a step and for what a model of one compartment
misses. Counts and times vary in proportion to their size, so they are on logarithmic scales.
"""

import jax
import numpy as np

from cardiax.curves.spike_features import SpikeAccumulator, SpikeFeatures

COUNT_OFFSET = 4.0
COUNT_RELATIVE_SD = 0.05
LATENCY_OFFSET_MS = 5.0
LATENCY_RELATIVE_SD = 0.25
RATE_OFFSET_HZ = 5.0
RATE_RELATIVE_SD = 0.2
ADAPTATION_SD = 0.1
HEIGHT_SD_MV = 10.0
WIDTH_RELATIVE_SD = 0.6
AHP_SD_MV = 15.0
STEADY_VOLTAGE_SD_MV = 3.0

TYPICAL_FEATURES = SpikeFeatures(
    spike_count=0.0,
    latency=50.0,
    mean_interval=1e9,
    adaptation=0.0,
    height=35.0,
    width=1.5,
    ahp=-55.0,
    steady_voltage=-70.0,
)
"""The origin of each scale. Except for the latency, it replaces a feature that is undefined."""
MIN_TIME_MS = 1e-6
COUNT_TOLERANCE = 1e-9


def scale_features(epochs: SpikeAccumulator) -> SpikeFeatures:
    """Return the scaled features of finished epochs, in NumPy or JAX.

    Every feature would jump when a spike crosses the end of an epoch. The last spike therefore has
    a weight, which rises from 0 there to 1 when it is as far from the end as from the spike before.
    The result is the weighted mean of the features with and without it.

    Args:
        epochs: Their statistics.
    """
    xp = epochs.count.__array_namespace__()
    time_to_end = epochs.time - epochs.last_time
    weight = xp.minimum(time_to_end / (epochs.last_interval + MIN_TIME_MS), 1)
    undefined = TYPICAL_FEATURES._replace(latency=epochs.time)
    return jax.tree.map(
        lambda with_last, without_last: without_last + weight * (with_last - without_last),
        _apply_scales(epochs.compute_features(undefined)),
        _apply_scales(epochs.remove_last_spike().compute_features(undefined)),
    )


def unscale_spike_count(scaled_count: np.ndarray) -> np.ndarray:
    """Return the whole number of spikes that gives each `scaled_count`."""
    return np.ceil(COUNT_OFFSET * np.expm1(COUNT_RELATIVE_SD * scaled_count) - COUNT_TOLERANCE)


def _apply_scales(features: SpikeFeatures) -> SpikeFeatures:
    xp = features.spike_count.__array_namespace__()
    typical = TYPICAL_FEATURES
    latency_ratio = (features.latency + LATENCY_OFFSET_MS) / (typical.latency + LATENCY_OFFSET_MS)
    rate = 1000 / features.mean_interval
    return SpikeFeatures(
        spike_count=xp.log1p(features.spike_count / COUNT_OFFSET) / COUNT_RELATIVE_SD,
        latency=xp.log(latency_ratio) / LATENCY_RELATIVE_SD,
        mean_interval=-xp.log1p(rate / RATE_OFFSET_HZ) / RATE_RELATIVE_SD,
        adaptation=features.adaptation / ADAPTATION_SD,
        height=(features.height - typical.height) / HEIGHT_SD_MV,
        width=xp.log(features.width / typical.width + MIN_TIME_MS) / WIDTH_RELATIVE_SD,
        ahp=(features.ahp - typical.ahp) / AHP_SD_MV,
        steady_voltage=(features.steady_voltage - typical.steady_voltage) / STEADY_VOLTAGE_SD_MV,
    )
