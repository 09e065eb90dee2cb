"""The default pulse of an imported model, and the reference beats that it evokes."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax.exchange.equations import Equations
from cardiax.exchange.reference_solver import ReferenceSolver, States
from cardiax.exchange.stimulus import FilePulse

BEAT_COUNT = 2
DEFAULT_PERIOD_MS = 1000.0
MAX_PERIOD_MS = 4000.0
MAX_PAUSE_MS = 2000.0
MAX_UPSTROKE_LATENCY_MS = 50.0
MAX_SPIKE_WIDTH_MS = 10.0
UPSTROKE_SLOPE_FRACTION = 0.2
"""The upstroke lasts at least until its slope falls below this fraction of the maximum."""
UPSTROKE_AMPLITUDE_FRACTION = 0.8
"""The upstroke lasts at least until the voltage reaches this fraction of its amplitude."""

PULSE_DURATIONS_MS = (0.5, 1.0, 2.0, 3.0, 5.0)
FALLBACK_PULSE_DURATION_MS = 2.0
CHARGE_SAFETY_FACTOR = 1.5
"""The charge of a chosen pulse, as a multiple of the threshold charge."""
TYPICAL_AMPLITUDE_MV = 100.0
MIN_REGENERATIVE_GAIN = 1.3
"""A regenerative response exceeds the passive depolarization by at least this factor."""
MIN_RESPONSE_FRACTION = 0.5
"""A pulse excites the cell if its response is this fraction of that to a suprathreshold pulse."""
FALLBACK_THRESHOLD_FRACTION = 0.25
"""The assumed threshold charge, relative to the typical amplitude, if no test pulse excites."""


class ReferenceBeats(NamedTuple):
    """Two paced beats, followed by a pause in which a pacemaker fires spontaneously.

    Attributes:
        pulse_amplitude: The stimulus current.
        pulse_duration, period: In ms.
        times: The times of the reference solver's steps, in ms.
        states: The states at those times. The voltage is the first.
    """

    pulse_amplitude: float
    pulse_duration: float
    period: float
    times: Float[np.ndarray, " time"]
    states: States

    @property
    def voltage(self) -> Float[np.ndarray, " time"]:
        return self.states[0]

    @property
    def voltage_span(self) -> tuple[float, float]:
        """The initial voltage, and the voltage that is farthest from it."""
        peak_index = np.abs(self.voltage - self.voltage[0]).argmax()
        return float(self.voltage[0]), float(self.voltage[peak_index])

    @property
    def has_spikes(self) -> bool:
        """Whether the width of a beat at half amplitude is under `MAX_SPIKE_WIDTH_MS`."""
        deviation = np.abs(self.voltage - self.voltage[0])
        is_depolarized = deviation[1:] > deviation.max() / 2
        return bool(np.diff(self.times)[is_depolarized].sum() < BEAT_COUNT * MAX_SPIKE_WIDTH_MS)

    @property
    def upstroke_window(self) -> float:
        """For how many ms after a pulse the finest step is used."""
        is_early = self.times < min(self.pulse_duration + MAX_UPSTROKE_LATENCY_MS, self.period)
        times = self.times[is_early]
        deviation = np.abs(self.voltage[is_early] - self.voltage[0])
        slope = np.abs(np.diff(deviation) / np.diff(times))
        last_steep_time = times[1:][slope >= UPSTROKE_SLOPE_FRACTION * slope.max()][-1]
        rise_time = times[deviation >= UPSTROKE_AMPLITUDE_FRACTION * deviation.max()][0]
        latency = max(max(last_steep_time, rise_time) - self.pulse_duration, 0)
        # Twice the latency plus 2 ms allows for a later upstroke at other parameter values.
        return float(math.ceil(2 * latency + 2))


def simulate_reference_beats(
    equations: Equations, solver: ReferenceSolver, pulse: FilePulse
) -> ReferenceBeats:
    """Pace a model with its file's pulse, completed or replaced so that it excites the cell.

    Args:
        equations: The model's equations.
        solver: Their reference solver.
        pulse: The stimulus that the file defines.
    """
    amplitude, duration = _choose_pulse(equations, solver, pulse)
    period = max(min(pulse.period or DEFAULT_PERIOD_MS, MAX_PERIOD_MS), 2 * duration)
    onsets = [index * period for index in range(BEAT_COUNT)]
    end_time = BEAT_COUNT * period + min(2 * period, MAX_PAUSE_MS)
    times, states = solver.simulate_pulses(amplitude, duration, onsets, end_time)
    return ReferenceBeats(amplitude, duration, period, times, states)


def _choose_pulse(
    equations: Equations, solver: ReferenceSolver, pulse: FilePulse
) -> tuple[float, float]:
    """Return the amplitude and the duration of a pulse that excites the cell, if any does.

    Args:
        equations: The model's equations.
        solver: Their reference solver.
        pulse: The file's stimulus, of which as much is kept as possible.
    """
    typical_amplitude = TYPICAL_AMPLITUDE_MV if equations.is_in_millivolts else 1.0
    # A negative stimulus either hyperpolarizes, or depolarizes in an inverted sign convention.
    signs = (-1, 1) if (pulse.amplitude or 0) < 0 else (1,)
    threshold = _estimate_threshold_charge(solver, [sign * typical_amplitude for sign in signs])
    if threshold is None:
        assumed_threshold = FALLBACK_THRESHOLD_FRACTION * signs[0] * typical_amplitude
        return _list_candidate_pulses(pulse, CHARGE_SAFETY_FACTOR * assumed_threshold)[0]

    def measure_response(amplitude: float, duration: float) -> float:
        return np.max(_simulate_deviation(solver, amplitude, duration) / threshold)

    charge = CHARGE_SAFETY_FACTOR * threshold
    *candidates, test_pulse = _list_candidate_pulses(pulse, charge)
    min_response = MIN_RESPONSE_FRACTION * measure_response(*test_pulse)
    return next((x for x in candidates if measure_response(*x) >= min_response), test_pulse)


def _list_candidate_pulses(pulse: FilePulse, charge: float) -> list[tuple[float, float]]:
    """Return amplitudes and durations, the closest to the file's first, and a 1 ms pulse last.

    Args:
        pulse: The file's stimulus.
        charge: The charge that each candidate delivers at least, except for the file's own pulse.
    """
    candidates = []
    if pulse.amplitude and pulse.duration:
        candidates.append((pulse.amplitude, pulse.duration))
    elif pulse.amplitude:
        durations = [x for x in PULSE_DURATIONS_MS if x >= charge / pulse.amplitude > 0]
        candidates += [(pulse.amplitude, duration) for duration in durations]
        fallback_amplitude = _round_amplitude(charge / FALLBACK_PULSE_DURATION_MS)
        candidates.append((fallback_amplitude, FALLBACK_PULSE_DURATION_MS))
    return [*candidates, (_round_amplitude(charge), 1.0)]


def _round_amplitude(amplitude: float) -> float:
    return float(f"{amplitude:.2g}")


def _estimate_threshold_charge(
    solver: ReferenceSolver, voltage_scales: list[float]
) -> float | None:
    """Return the smallest tested charge of a 1 ms pulse that evokes a regenerative response.

    Args:
        solver: The model's reference solver.
        voltage_scales: The typical amplitude of an action potential, with each sign to try, in
            order. Charges from 10% to 57% of it are tested, in factors of sqrt(2).
    """
    for charge in np.outer(voltage_scales, 0.1 * 2 ** np.arange(0, 3, 0.5)).flat:
        if np.max(_simulate_deviation(solver, charge, 1.0) / charge) > MIN_REGENERATIVE_GAIN:
            return float(charge)
    return None


def _simulate_deviation(
    solver: ReferenceSolver, amplitude: float, duration: float
) -> Float[np.ndarray, " time"]:
    """Return the voltage minus its initial value, until any upstroke that one pulse evokes."""
    _, states = solver.simulate_pulses(
        amplitude, duration, [0.0], duration + MAX_UPSTROKE_LATENCY_MS
    )
    return states[0] - states[0, 0]
