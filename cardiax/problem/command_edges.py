"""The steps of a sampled voltage command, and the protocol that it stands for."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cardiax.simulation.protocols import VoltageClamp

type CommandSamples = Float[np.ndarray, " command_sample"]

MIN_EDGE_MV = 2.0
MIN_EDGE_TO_MEDIAN_RATIO = 8.0
"""An edge is this many times the median change between samples, which a monitor's noise sets."""
MIN_EDGE_RATE_MV_PER_MS = 10.0
MIN_JUMP_TO_NEIGHBOR_RATIO = 4.0


class CommandEdges(NamedTuple):
    """The fast changes of a command, for each interval between its samples.

    Attributes:
        is_jump: Whether the voltage steps to the value of the later sample, at that sample.
        is_edge: Whether it jumps or changes fast, as in an upstroke, and so charges the membrane.
    """

    is_jump: Bool[np.ndarray, " interval"]
    is_edge: Bool[np.ndarray, " interval"]


def find_edges(time: CommandSamples, voltage: CommandSamples) -> CommandEdges:
    """Classify the changes of a command.

    Args:
        time, voltage: At least two of its samples, in ms and mV.
    """
    changes = np.abs(np.diff(voltage))
    padded = np.pad(changes, 1)
    is_large = changes >= max(MIN_EDGE_MV, MIN_EDGE_TO_MEDIAN_RATIO * np.median(changes))
    is_isolated = changes > MIN_JUMP_TO_NEIGHBOR_RATIO * np.maximum(padded[:-2], padded[2:])
    is_fast = changes >= MIN_EDGE_RATE_MV_PER_MS * np.diff(time)
    return CommandEdges(is_large & is_isolated, is_large & (is_isolated | is_fast))


def measure_elapsed_time(
    time: CommandSamples, edges: CommandEdges, sample_times: Float[np.ndarray, " sample"]
) -> Float[np.ndarray, " sample"]:
    """Return each sample's time since the last edge, which is infinite before the first.

    Args:
        time, edges: The argument and the result of `find_edges`.
        sample_times: Any times on the same axis.
    """
    edge_times = np.append(-np.inf, time[1:][edges.is_edge])
    return sample_times - edge_times[edge_times.searchsorted(sample_times, "right") - 1]


def build_protocol(
    time: CommandSamples, voltage: CommandSamples, is_jump: Bool[np.ndarray, " interval"]
) -> VoltageClamp:
    """Interpolate a command linearly between its jumps, and drop the samples of constant stretches.

    Args:
        time, voltage: Its samples, in ms from 0 and in mV.
        is_jump: As in `CommandEdges`.
    """
    indices = np.flatnonzero(is_jump) + 1
    time = np.insert(time, indices, time[indices])
    voltage = np.insert(voltage, indices, voltage[indices - 1])
    has_change = np.pad(np.diff(voltage) != 0, 1, constant_values=True)
    is_corner = has_change[:-1] | has_change[1:]
    return VoltageClamp(time[is_corner], voltage[is_corner], ramp=True)
