"""The spike features of each epoch of a sweep.

Their statistics are accumulated one sample at a time, inside the solver's loop, so a simulation is
never stored. The definitions are those of eFEL.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

THRESHOLD_MV = -20.0
"""A spike is an upward crossing of this voltage."""
RESET_LEVEL_MV = -25.0
"""The next crossing counts only after the voltage has been below this."""
STEADY_FRACTION = 0.1
"""The steady voltage is the mean over this last fraction of an epoch."""


class SpikeFeatures(NamedTuple):
    """The features of one or more epochs. Times are in ms, and voltages in mV.

    Attributes:
        spike_count: The number of spikes that start in the epoch.
        latency: The time from its start to the peak of its first spike.
        mean_interval: The mean interval between its spikes.
        adaptation: The mean of (b - a) / (b + a) over consecutive intervals a and b.
        height: The voltage at the first spike's peak.
        width: The time that the first spike spends above `THRESHOLD_MV`.
        ahp: The after-hyperpolarization: the lowest voltage between the first spike and the next.
        steady_voltage: The mean voltage at its end. Before a step, this is the resting potential.
    """

    spike_count: Any
    latency: Any
    mean_interval: Any
    adaptation: Any
    height: Any
    width: Any
    ahp: Any
    steady_voltage: Any


MIN_SPIKE_COUNTS = SpikeFeatures(0, 1, 2, 4, 1, 1, 1, 0)
"""With fewer spikes than this, a feature is undefined."""


class SpikeAccumulator(NamedTuple):
    """The running statistics of one epoch. Times count from its start.

    Attributes:
        time, voltage: The last sample.
        is_reset: Whether the next upward crossing is a spike.
        count: The number of spikes.
        first_time, last_time: The crossing times of the first and the last spike.
        last_interval: The time to the last spike, from the previous one or from the start.
        adaptation_sum, last_adaptation: The sum of the terms of `adaptation`, and the last term.
        latency, height, width, ahp: As in `SpikeFeatures`.
        steady_integral: The integral of the voltage over the last `STEADY_FRACTION` of the epoch.
    """

    time: Any
    voltage: Any
    is_reset: Any
    count: Any
    first_time: Any
    last_time: Any
    last_interval: Any
    adaptation_sum: Any
    last_adaptation: Any
    latency: Any
    height: Any
    width: Any
    ahp: Any
    steady_integral: Any

    @classmethod
    def from_voltage(cls, voltage: Any) -> SpikeAccumulator:
        """Start an epoch at `voltage`. A spike that is in progress belongs to the previous one."""
        zero = voltage.__array_namespace__().zeros_like(voltage)
        return cls(*[zero] * len(cls._fields))._replace(
            voltage=voltage,
            is_reset=voltage < THRESHOLD_MV,
            height=zero + THRESHOLD_MV,
            ahp=zero + THRESHOLD_MV,
        )

    def add_sample(self, dt: Any, voltage: Any, duration: Any) -> SpikeAccumulator:
        """Extend the epoch by one sample, with a linear voltage up to it.

        Args:
            dt: The time since the last sample, which may be 0.
            voltage: The new sample.
            duration: The length of the whole epoch.
        """
        time = self.time + dt
        change = voltage - self.voltage
        is_above = voltage >= THRESHOLD_MV
        was_above = self.voltage >= THRESHOLD_MV
        crosses = is_above != was_above
        time_after_crossing = jnp.where(
            crosses, dt * (voltage - THRESHOLD_MV) / jnp.where(crosses, change, 1), 0
        )
        time_before_crossing = dt - time_after_crossing
        time_above = jnp.where(was_above, time_before_crossing, time_after_crossing)

        is_onset = is_above & self.is_reset
        count = self.count + is_onset
        onset_time = time - time_after_crossing
        interval = onset_time - self.last_time
        has_pair = is_onset & (count > 2)
        pair_length = jnp.where(has_pair, interval + self.last_interval, 1)
        adaptation = jnp.where(has_pair, (interval - self.last_interval) / pair_length, 0)

        is_first = count == 1
        is_peak = is_first & (voltage > self.height)
        steady_time = jnp.clip(time - (1 - STEADY_FRACTION) * duration, 0, dt)
        return SpikeAccumulator(
            time=time,
            voltage=voltage,
            is_reset=(self.is_reset & ~is_above) | (voltage < RESET_LEVEL_MV),
            count=count,
            first_time=jnp.where(is_onset & is_first, onset_time, self.first_time),
            last_time=jnp.where(is_onset, onset_time, self.last_time),
            last_interval=jnp.where(is_onset, interval, self.last_interval),
            adaptation_sum=self.adaptation_sum + adaptation,
            last_adaptation=jnp.where(is_onset, adaptation, self.last_adaptation),
            latency=jnp.where(is_peak, time, self.latency),
            height=jnp.where(is_peak, voltage, self.height),
            width=self.width + jnp.where(is_first, time_above, 0),
            ahp=jnp.where(is_first, jnp.minimum(self.ahp, voltage), self.ahp),
            steady_integral=self.steady_integral + steady_time * (voltage - change / 2),
        )

    def remove_last_spike(self) -> SpikeAccumulator:
        """Return the statistics that `compute_features` needs, without the last spike."""
        return self._replace(
            count=(self.count - 1).clip(min=0),
            last_time=self.last_time - self.last_interval,
            adaptation_sum=self.adaptation_sum - self.last_adaptation,
        )

    def compute_features(self, undefined: SpikeFeatures | None = None) -> SpikeFeatures:
        """Return the features of finished epochs, in NumPy or JAX.

        Args:
            undefined: The value of each feature in an epoch with too few spikes. By default NaN.
        """
        undefined = undefined or SpikeFeatures(*[np.nan] * len(SpikeFeatures._fields))
        xp = self.count.__array_namespace__()
        duration = xp.where(self.time > 0, self.time, 1)
        features = SpikeFeatures(
            spike_count=self.count,
            latency=self.latency,
            mean_interval=(self.last_time - self.first_time) / xp.maximum(self.count - 1, 1),
            adaptation=self.adaptation_sum / xp.maximum(self.count - 2, 1),
            height=self.height,
            width=self.width,
            ahp=self.ahp,
            steady_voltage=self.steady_integral / (STEADY_FRACTION * duration),
        )
        return jax.tree.map(
            lambda value, min_count, default: xp.where(self.count >= min_count, value, default),
            features,
            MIN_SPIKE_COUNTS,
            undefined,
        )


def restart_epoch(is_last: Any, accumulator: SpikeAccumulator) -> SpikeAccumulator:
    """Start the next epoch where `accumulator` ended, if `is_last`."""
    restarted = SpikeAccumulator.from_voltage(accumulator.voltage)
    restarted = restarted._replace(is_reset=accumulator.is_reset)
    return jax.tree.map(lambda new, old: jnp.where(is_last, new, old), restarted, accumulator)
