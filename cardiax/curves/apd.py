"""The definition of action potential duration (APD), for recordings, simulations and fits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cardiax.errors import InputError

ALTERNANS_THRESHOLD_MS = 2.0
"""Two beats alternate if their APDs differ by more than this."""
ONSET_FRACTION = 0.45
"""A beat's onset is its first sample above this fraction of the curve's range."""
REST_WINDOW_MS = 100.0
"""A beat's resting level is the minimum over this long before its onset."""
PEAK_WINDOW_MS = 60.0
"""A beat's peak is the maximum over this long after its onset, unless it is still rising."""


@dataclass(frozen=True)
class ApdLevel:
    """The voltage levels between which an APD is measured.

    Attributes:
        percent: The APD runs from half the amplitude on the upstroke to this much repolarization.
        threshold: If given, the APD instead runs between the two crossings of this voltage.
    """

    percent: float = 90
    threshold: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.percent < 100:
            raise InputError(
                f"percent must lie between 0 and 100, as in 90 for APD90, not {self.percent}."
            )
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"threshold must be a finite voltage, not {self.threshold}.")

    @property
    def name(self) -> str:
        if self.threshold is None:
            return f"APD{self.percent:g}"
        return f"APD above {self.threshold:g}"

    def find_interval(
        self,
        rest: Any,
        amplitude: Any,
        find_rise: Callable[[Any], Any],
        find_fall: Callable[[Any], Any],
    ) -> tuple[Any, Any]:
        """Return the start and the end of the APD of each beat.

        Args:
            rest, amplitude: The resting level of each beat, and its height above that.
            find_rise: Maps levels to the time of their last upward crossing before each peak.
            find_fall: Maps levels to the time of their first downward crossing after each peak.
        """
        if self.threshold is None:
            start_level = rest + amplitude / 2
            end_level = rest + amplitude * (1 - self.percent / 100)
        else:
            start_level = end_level = rest.__array_namespace__().full_like(rest, self.threshold)
        return find_rise(start_level), find_fall(end_level)


def measure_evoked_apd(time: Any, voltage: Any, level: ApdLevel) -> Any:
    """Measure the APD of one stimulated beat with fixed shapes, so that JAX can differentiate it.

    The result is always finite, which a search needs: a beat that does not repolarize ends at the
    last sample, and one that stays below `level.threshold` has an APD of 0.

    Args:
        time: Ascending times in ms from the stimulus, starting `REST_WINDOW_MS` before it.
        voltage: The voltage at each time, in NumPy or JAX.
        level: The levels to measure between.
    """
    xp = voltage.__array_namespace__()
    index = xp.arange(len(time))
    evoked = xp.where(time >= 0, voltage, -xp.inf)
    onset_level = voltage.min() + ONSET_FRACTION * (evoked.max() - voltage.min())
    onset_time = time[(evoked > onset_level).argmax()]
    is_early = time < onset_time + PEAK_WINDOW_MS
    early_peak_index = xp.where(is_early, evoked, -xp.inf).argmax()
    is_still_rising = early_peak_index == is_early.sum() - 1
    peak_index = xp.where(is_still_rising, evoked.argmax(), early_peak_index)
    is_in_rest_window = (time >= onset_time - REST_WINDOW_MS) & (index <= peak_index)
    rest = xp.where(is_in_rest_window, voltage, xp.inf).min()

    def find_rise(crossed_level: Any) -> Any:
        is_below = (voltage < crossed_level) & (index <= peak_index)
        last_index = xp.where(is_below, index, -1).max()
        crossing_time = interpolate_crossing(time, voltage, last_index, crossed_level)
        return xp.where(is_below.any(), crossing_time, 0.0)

    def find_fall(crossed_level: Any) -> Any:
        is_below = (voltage < crossed_level) & (index > peak_index)
        crossing_time = interpolate_crossing(time, voltage, is_below.argmax() - 1, crossed_level)
        return xp.where(is_below.any(), crossing_time, time[-1])

    start, end = level.find_interval(rest, voltage[peak_index] - rest, find_rise, find_fall)
    if level.threshold is None:
        return end - start
    return xp.where(voltage[peak_index] >= level.threshold, end - start, 0.0)


def interpolate_crossing(time: Any, voltage: Any, index: Any, level: Any) -> Any:
    """Return the time at which the line from one sample to the next reaches a level.

    Args:
        time, voltage: The samples of one curve, in NumPy or JAX.
        index: The first of the two samples. It is clipped to the curve.
        level: The voltage to reach.
    """
    xp = voltage.__array_namespace__()
    index = xp.clip(index, 0, len(time) - 2)
    change = voltage[index + 1] - voltage[index]
    fraction = (level - voltage[index]) / xp.where(change == 0, 1.0, change)
    return time[index] + fraction * (time[index + 1] - time[index])
