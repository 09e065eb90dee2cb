"""Stimulus protocols: when a cell is stimulated, and with what pulse. Time is in ms."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import (
    require_count,
    require_cycle_in_milliseconds,
    require_increasing,
    require_positive,
    to_finite_vector,
)
from cardiax.errors import InputError

MAX_STIMULUS_COUNT = 100_000
POST_STIMULUS_DURATION_MS = 1000.0
CLAMP_DURATION_FACTOR = 1.25
MIN_CLAMP_DURATION_MS = 50.0

MAX_RAMP_INTERVAL_COUNT = 12
"""A pacing ramp lengthens at most this many intervals."""
MIN_STEADY_BEAT_COUNT = 5
"""The number of beats at the end of a pacing ramp that are exactly one cycle length apart."""
PAUSE_INTERVAL_INDEX = 8


@dataclass(frozen=True)
class Pulse:
    """A square pulse of current. An `amplitude` or `duration` of None is the model's default.

    A `biphasic` pulse is followed immediately by its negative, so its net charge is zero.
    """

    amplitude: float | None = None
    duration: float | None = None
    biphasic: bool = False

    def __post_init__(self) -> None:
        require_positive(duration=self.duration)
        if self.amplitude is not None and not math.isfinite(self.amplitude):
            raise InputError(f"amplitude must be a finite number, not {self.amplitude}.")


@dataclass(frozen=True)
class Pacing:
    """`beats` stimuli, one every `cycle_length` ms from time 0."""

    cycle_length: float
    beats: int = 6
    pulse: Pulse = Pulse()

    def __post_init__(self) -> None:
        require_positive(cycle_length=self.cycle_length)
        if self.pulse.duration is None:
            require_cycle_in_milliseconds(cycle_length=self.cycle_length)
        require_count("beats", self.beats, 1, MAX_STIMULUS_COUNT)

    @property
    def onsets(self) -> Float[np.ndarray, " stimulus"]:
        return np.arange(self.beats) * float(self.cycle_length)

    @property
    def duration(self) -> float:
        return self.beats * self.cycle_length


@dataclass(frozen=True)
class S1S2:
    """`beats` stimuli `s1` ms apart, then one more `s2` ms after the last of them."""

    s1: float
    s2: float
    beats: int = 8
    pulse: Pulse = Pulse()

    def __post_init__(self) -> None:
        require_positive(s1=self.s1, s2=self.s2)
        if self.pulse.duration is None:
            require_cycle_in_milliseconds(s1=self.s1)
        require_count("beats", self.beats, 1, MAX_STIMULUS_COUNT)

    @property
    def onsets(self) -> Float[np.ndarray, " stimulus"]:
        s1_onsets = Pacing(self.s1, self.beats, self.pulse).onsets
        return np.append(s1_onsets, s1_onsets[-1] + self.s2)

    @property
    def duration(self) -> float:
        return self.onsets[-1] + self.s1


@dataclass(frozen=True, eq=False)
class Stimuli:
    """One stimulus at each of `times`, which may be empty. Overlapping pulses are summed.

    A `background` is a stepwise current that is added to the pulses. Its times count from the
    latest stimulus, and its last value applies before the first.
    """

    times: ArrayLike
    pulse: Pulse = Pulse()
    background: Clamp | None = None

    def __post_init__(self) -> None:
        onsets = self.onsets
        require_count("The number of stimuli", onsets.size, 0, MAX_STIMULUS_COUNT)
        _validate_event_times("Stimuli.times", onsets)
        if self.background is not None and self.background.ramp:
            raise InputError("Stimuli.background must be a Clamp of steps, with ramp=False.")

    @property
    def onsets(self) -> Float[np.ndarray, " stimulus"]:
        return np.atleast_1d(np.asarray(self.times, dtype=float))

    @property
    def duration(self) -> float:
        """The time of the last stimulus plus 1000 ms."""
        return self.onsets.max(initial=0.0) + POST_STIMULUS_DURATION_MS


def build_pacing_ramp(cycle_length: float, beats: int, pulse: Pulse, pause: float = 0.0) -> Stimuli:
    """Build stimuli whose interval decreases from twice `cycle_length` to `cycle_length`.

    Under fast pacing directly from rest, a cell can enter 2:1 block at a rate at which a 1:1 rhythm
    exists. Here the excess interval halves with each beat, which induces almost no transient
    alternans.

    Args:
        cycle_length: The final interval in ms.
        beats: The number of stimuli.
        pulse: The pulse of each stimulus.
        pause: Added to the ninth interval, in ms, to induce alternans.
    """
    interval_index = np.arange(beats - 1)
    ramp_interval_count = min(beats - MIN_STEADY_BEAT_COUNT, MAX_RAMP_INTERVAL_COUNT)
    relative_intervals = np.where(interval_index < ramp_interval_count, 1 + 0.5**interval_index, 1)
    relative_intervals[interval_index == PAUSE_INTERVAL_INDEX] += pause / cycle_length
    return Stimuli(cycle_length * np.append(0, relative_intervals.cumsum()), pulse)


@dataclass(frozen=True, eq=False)
class Clamp:
    """A current clamp: `current[i]` is injected from `times[i]` on, and none before the first.

    With `ramp`, the current is interpolated linearly between the values. The last value is held.
    `Clamp([5, 40], [10, 0])` is a step, and `Clamp([0, 500], [0, 20], ramp=True)` a ramp.
    """

    times: ArrayLike
    current: ArrayLike
    ramp: bool = False

    def __post_init__(self) -> None:
        _validate_waveform("Clamp", self.times, "current", self.current)

    @property
    def duration(self) -> float:
        """1.25 times the last of `times`, and at least 50 ms."""
        return _get_waveform_duration(self.times)


@dataclass(frozen=True, eq=False)
class VoltageClamp:
    """A voltage clamp: the membrane is held at `voltage[i]` mV from `times[i]` on.

    The first value is the holding voltage, at which the gates start in their steady state. The
    last value is held. With `ramp`, the voltage is interpolated linearly between the values, and a
    repeated time is a step. `VoltageClamp([0, 100, 600], [-80, 20, -80])` is a pulse of 500 ms.
    """

    times: ArrayLike
    voltage: ArrayLike
    ramp: bool = False

    def __post_init__(self) -> None:
        _validate_waveform("VoltageClamp", self.times, "voltage", self.voltage, not self.ramp)

    @property
    def duration(self) -> float:
        """1.25 times the last of `times`, and at least 50 ms."""
        return _get_waveform_duration(self.times)


PulseProtocol = Pacing | S1S2 | Stimuli
Protocol = PulseProtocol | Clamp | VoltageClamp


def validate_protocol(protocol: object) -> None:
    if not isinstance(protocol, Protocol):
        raise InputError(f"protocol must be a protocol such as cx.Pacing(300), not {protocol!r}.")


def _get_waveform_duration(times: ArrayLike) -> float:
    return max(CLAMP_DURATION_FACTOR * np.asarray(times, dtype=float)[-1], MIN_CLAMP_DURATION_MS)


def _validate_waveform(
    type_name: str, times: ArrayLike, quantity: str, values: ArrayLike, strict: bool = True
) -> None:
    times = np.asarray(times, dtype=float)
    values = np.asarray(values, dtype=float)
    if times.ndim != 1 or times.size == 0 or values.shape != times.shape:
        raise InputError(
            f"A {type_name} needs a list of times and one {quantity} for each, but times has shape "
            f"{times.shape} and {quantity} has shape {values.shape}."
        )
    _validate_event_times(f"{type_name}.times", times, strict)
    to_finite_vector(f"{type_name}.{quantity}", values)


def _validate_event_times(name: str, times: np.ndarray, strict: bool = True) -> None:
    require_increasing(name, to_finite_vector(name, times), strict=strict)
    if times.size and times[0] < 0:
        raise InputError(f"{name} must start at 0 ms or later, not at {times[0]:g} ms.")
