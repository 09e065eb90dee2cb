"""Stimulating one cable at rest or by pacing, and timing its waves."""

import enum
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from cardiax._parallel.batches import map_threaded
from cardiax.models.model import Model, Values
from cardiax.simulation.cable import Cable, advance_cable
from cardiax.simulation.protocols import Pacing, Pulse, build_pacing_ramp
from cardiax.simulation.solver import Solver

DEFAULT_DIFFUSIVITY = 0.001
"""In cm^2/ms."""
DEFAULT_DX_CM = 0.01
DEFAULT_POSITIONS_CM = (0.9, 1.5)
STIMULATED_FRACTION = 0.4
"""The stimulated length, as a fraction of the first position."""
END_MARGIN_FRACTION = 1 / 3
"""The length beyond the second position, as a fraction of the first. A sealed end speeds a wave."""
ACTIVATION_FRACTION = 1 / 3
"""A node activates when its voltage rises through this fraction of the model's span."""

REST_DURATION_MS = 1000.0
POLL_INTERVAL_MS = 100.0
"""While no stimulus is due, the cable is examined at this interval."""
MIN_VELOCITY_DIFFUSION_LENGTHS = 0.03
"""A wave has failed if it covers less than this multiple of sqrt(D * 1 ms) per ms: 0.95 cm/s."""
MAX_LATENCY_INCREASE = 0.75
"""A wave that is this many cycle lengths later than the preceding one is of the next stimulus."""
MAX_TRANSIT_RATIO = 2.0
"""If the two halves of the measured length differ more in transit time, the wave is not steady."""
TRANSIT_TOLERANCE = 0.002
DURATION_TOLERANCE_MS = 0.5
"""Pacing stops once a beat repeats the one two cycles earlier: in its transit time to the relative
tolerance, and in the integral of its normalized voltage to the absolute one."""

MAX_VOLTAGE_CHANGE_PER_NODE = 0.4
"""`dx` is halved if neighbors on a front differ by more than this fraction of its height."""
MAX_REFINEMENT_COUNT = 2
NOMINAL_TRANSIT_MS = 60.0
"""For `Tissue.estimate_work`, the time that a wavefront spends in the cable."""


class Outcome(enum.Enum):
    """Whether each stimulus gave exactly one wave, and otherwise why not."""

    CONDUCTED = enum.auto()
    BLOCKED = enum.auto()
    SPONTANEOUS = enum.auto()
    DIVERGED = enum.auto()


class Measurement(NamedTuple):
    """An outcome, with the velocity in cm/s if it is `Outcome.CONDUCTED`."""

    outcome: Outcome
    velocity: float = math.nan


@dataclass(frozen=True)
class Tissue:
    """A cable apart from its parameter values. See `compute_conduction_velocity` for the fields."""

    model: Model
    solver: Solver
    diffusivity: float = DEFAULT_DIFFUSIVITY
    dx: float = DEFAULT_DX_CM
    positions: tuple[float, float] = DEFAULT_POSITIONS_CM

    @property
    def length(self) -> float:
        return self.positions[1] + END_MARGIN_FRACTION * self.positions[0]

    @property
    def node_count(self) -> int:
        return round(self.length / self.dx)

    def build_cable(self) -> Cable:
        """Discretize the cable, with a probe at each position and one halfway between them."""
        near, far = self.positions
        probe_indices = np.rint(np.array([near, (near + far) / 2, far]) / self.dx).astype(int)
        max_step = (self.solver.step or self.model.step) / self.solver.refine
        return Cable(float(self.diffusivity), float(self.dx), float(max_step), probe_indices)

    def estimate_work(self, cycle_length: float | None, beat_count: int) -> float:
        """Estimate the steps of one cable, times its nodes and states.

        Args:
            cycle_length, beat_count: As in `measure_velocity`.
        """
        cable = self.build_cable()
        step_count = NOMINAL_TRANSIT_MS / min(cable.front_step, cable.max_step)
        step_count += (cycle_length or REST_DURATION_MS) / min(cable.smooth_step, cable.max_step)
        if cycle_length:
            step_count *= beat_count
        return step_count * self.node_count * len(self.model.states)


def measure_cables(
    tissue: Tissue,
    rows: Float[np.ndarray, "draw parameter"],
    cycle_lengths: list[float] | list[None],
    beat_count: int,
) -> list[Measurement]:
    """Measure one cable for each row and cycle length, in that order, on all cores.

    Args:
        tissue: The cable.
        rows: The model's parameters, in their order.
        cycle_lengths, beat_count: As in `measure_velocity`.
    """

    def measure_cable(index: int) -> Measurement:
        row_index, length_index = divmod(index, len(cycle_lengths))
        params = dict(zip(tissue.model.params, rows[row_index], strict=True))
        return measure_velocity(tissue, params, cycle_lengths[length_index], beat_count)

    # One cable is too small a task for an accelerator. The first call compiles for all threads.
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        first = measure_cable(0)
        return [first, *map_threaded(measure_cable, range(1, len(rows) * len(cycle_lengths)))]


def measure_velocity(
    tissue: Tissue, params: Values, cycle_length: float | None, beat_count: int
) -> Measurement:
    """Measure one cable, on a grid that resolves its wavefront.

    Args:
        tissue: The cable.
        params: The value of every parameter.
        cycle_length: The pacing interval in ms, or None for a single wave at rest.
        beat_count: The most stimuli to pace with.
    """
    for _ in range(MAX_REFINEMENT_COUNT + 1):
        try:
            run = _CableRun(tissue, params, cycle_length)
            if cycle_length is None:
                measurement = run.measure_at_rest()
            else:
                measurement = run.measure_paced(Pacing(cycle_length, beat_count).onsets)
            if cycle_length and measurement.outcome is Outcome.BLOCKED and run.activations[-1]:
                # An abrupt fast rate can block where a 1:1 rhythm exists.
                run = _CableRun(tissue, params, cycle_length)
                ramp = build_pacing_ramp(cycle_length, beat_count, Pulse())
                measurement = run.measure_paced(ramp.onsets)
        except FloatingPointError:
            return Measurement(Outcome.DIVERGED)
        if not run.compute_front_steepness(measurement.velocity) > MAX_VOLTAGE_CHANGE_PER_NODE:
            break
        tissue = replace(tissue, dx=tissue.dx / 2)
    return measurement


class _CableRun:
    """The state of one cable, and the record of its probes. Voltages are fractions of the span.

    Attributes:
        onsets: The time of each stimulus so far.
        activations: For each probe, the time of each activation so far.
    """

    def __init__(self, tissue: Tissue, params: Values, cycle_length: float | None) -> None:
        self.tissue = tissue
        self.params = params
        self.cycle_length = cycle_length or math.inf
        self.cable = tissue.build_cable()
        self.state: Values = {
            name: np.full(tissue.node_count, float(value))
            for name, value in tissue.model.start(params).items()
        }
        self.time = 0.0
        self.onsets: list[float] = []
        self.activations: list[list[float]] = [[] for _ in self.cable.probe_indices]
        self.max_upstroke_rate = 0.0
        self.peak_voltage = ACTIVATION_FRACTION

    @property
    def voltage(self) -> Float[np.ndarray, " node"]:
        return self._normalize_voltage(self.state[self.tissue.model.states[0]])

    def measure_at_rest(self) -> Measurement:
        """Let the cable come to rest, and then time one wave."""
        while self.time < REST_DURATION_MS:
            previous = self.state
            self._advance_time(POLL_INTERVAL_MS)
            if any(self.activations) and self.time > POLL_INTERVAL_MS:
                return Measurement(Outcome.SPONTANEOUS)
            # An initial state that is not at rest may fire once.
            self.activations = [[] for _ in self.activations]
            change = np.array([self.state[name] - previous[name] for name in previous])
            if np.allclose(change, 0):
                break
        if self.voltage.max() >= ACTIVATION_FRACTION:
            return Measurement(Outcome.SPONTANEOUS)
        self._apply_stimulus()
        return self._measure_last_waves()

    def measure_paced(self, onsets: Float[np.ndarray, " stimulus"]) -> Measurement:
        """Pace from the initial state until the rhythm is periodic or fails.

        Args:
            onsets: The times of the most stimuli to apply, from 0.
        """
        intervals = np.diff(onsets)
        integrals = []
        self._apply_stimulus()
        for index, interval in enumerate(intervals):
            integrals.append(self._advance_time(interval))
            if outcome := self._detect_failure():
                return Measurement(outcome)
            is_rate_constant = index >= 2 and np.allclose(intervals[index - 2 :], interval)
            if is_rate_constant and self._is_periodic(integrals):
                break
            self._apply_stimulus()
        return self._measure_last_waves()

    def compute_front_steepness(self, velocity: float) -> float:
        """Compute the largest difference of neighbors on a front, as a fraction of its height.

        Args:
            velocity: The front's velocity in cm/s. NaN gives NaN.
        """
        node_transit_ms = 1000 * self.cable.dx / velocity
        return self.max_upstroke_rate * node_transit_ms / min(self.peak_voltage, 1.0)

    def _normalize_voltage(self, voltage: np.ndarray) -> np.ndarray:
        rest, peak = self.tissue.model.span
        return (voltage - rest) / (peak - rest)

    def _apply_stimulus(self) -> None:
        """Raise one end to the peak voltage. Unlike a current, this needs no threshold search."""
        model = self.tissue.model
        node_count = round(STIMULATED_FRACTION * self.tissue.positions[0] / self.cable.dx)
        voltage = np.array(self.state[model.states[0]])
        voltage[:node_count] = np.maximum(voltage[:node_count], model.span[1])
        self.state = {**self.state, model.states[0]: voltage}
        self.onsets.append(self.time)

    def _advance_time(self, duration: float) -> Float[np.ndarray, " probe"]:
        """Advance by `duration` ms, and return the integral of each probe's voltage."""
        tissue = self.tissue
        solution = advance_cable(
            tissue.model, tissue.solver.smooth, self.cable, self.params, self.state, duration
        )
        time = self.time + np.append(0, solution.time)
        initial_voltage = self.voltage[self.cable.probe_indices]
        voltage = np.vstack([initial_voltage, self._normalize_voltage(solution.voltage)])
        self.state = solution.state
        self.time += duration

        rates = np.diff(voltage, axis=0) / np.diff(time)[:, None]
        self.max_upstroke_rate = max(self.max_upstroke_rate, rates.max())
        self.peak_voltage = max(self.peak_voltage, voltage.max())
        is_above = voltage >= ACTIVATION_FRACTION
        for index, probe in np.argwhere(is_above[1:] & ~is_above[:-1]):
            crossing = (
                time[index] + (ACTIVATION_FRACTION - voltage[index, probe]) / rates[index, probe]
            )
            activations = self.activations[probe]
            # A second crossing within half a cycle is the dome after a deep notch.
            if not activations or crossing - activations[-1] > self.cycle_length / 2:
                activations.append(crossing)
        return np.asarray(np.trapezoid(voltage, time, axis=0))

    def _detect_failure(self) -> Outcome | None:
        if max(map(len, self.activations)) > len(self.onsets):
            return Outcome.SPONTANEOUS
        arrivals = self.activations[-1]
        if len(arrivals) < len(self.onsets):
            if self.voltage.max() < ACTIVATION_FRACTION:
                return Outcome.BLOCKED
            arrivals = [*arrivals, self.time]  # The next wave arrives no earlier than this.
        latencies = np.subtract(arrivals, self.onsets[: len(arrivals)])
        min_velocity = MIN_VELOCITY_DIFFUSION_LENGTHS * self.cable.diffusivity**0.5
        is_stalled = latencies[-1] > self.tissue.positions[1] / min_velocity
        is_skipped = (np.diff(latencies) > MAX_LATENCY_INCREASE * self.cycle_length).any()
        return Outcome.BLOCKED if is_stalled or is_skipped else None

    def _get_arrival_times(self) -> Float[np.ndarray, "probe wave"]:
        wave_count = min(map(len, self.activations))
        return np.array([times[:wave_count] for times in self.activations])

    def _is_periodic(self, integrals: list[np.ndarray]) -> bool:
        near, _, far = self._get_arrival_times()
        transit_times = far - near
        if len(transit_times) < 3:
            return False
        return math.isclose(
            transit_times[-1], transit_times[-3], rel_tol=TRANSIT_TOLERANCE
        ) and np.allclose(integrals[-1], integrals[-3], rtol=0, atol=DURATION_TOLERANCE_MS)

    def _measure_last_waves(self) -> Measurement:
        """Wait for the waves that are in transit, and average the velocity of the last two."""
        while len(self.activations[-1]) < len(self.onsets):
            self._advance_time(min(POLL_INTERVAL_MS, self.cycle_length / 4))
            if outcome := self._detect_failure():
                return Measurement(outcome)
        if min(map(len, self.activations)) < len(self.onsets):
            return Measurement(Outcome.BLOCKED)
        first_half, second_half = np.diff(self._get_arrival_times()[:, -2:], axis=0)
        if not (first_half < MAX_TRANSIT_RATIO * second_half).all() or first_half.min() <= 0:
            return Measurement(Outcome.SPONTANEOUS)  # The far end fired before the wave arrived.
        distance = np.ptp(self.cable.probe_indices) * self.cable.dx
        return Measurement(Outcome.CONDUCTED, 1000 * np.mean(distance / (first_half + second_half)))
