"""Pacing a batch of cells through a long stimulus train, and measuring its last beats."""

import math
from collections.abc import Collection
from dataclasses import astuple, dataclass, replace
from itertools import batched, pairwise

import jax
import numpy as np
from jaxtyping import Bool, Float

from cardiax._parallel.batches import CPU_BATCH_SIZE
from cardiax.curves.apd import ApdLevel
from cardiax.curves.biomarkers import Biomarkers, measure_biomarkers
from cardiax.models.model import Model, Values
from cardiax.models.pulse_scale import select_paced_model
from cardiax.posterior.posterior import Posterior
from cardiax.problem.limit_cycle import JUMP_COUNT, PERIOD_BEATS, find_limit_cycle
from cardiax.problem.time_axes import SteadyBeats
from cardiax.problem.trial import Trial
from cardiax.simulation.extrapolation import extrapolate_state
from cardiax.simulation.limits import MAX_VALUE_COUNT, compute_batch_shape
from cardiax.simulation.protocols import Pacing, Pulse, PulseProtocol, Stimuli
from cardiax.simulation.schedule import build_stimulus, count_steps
from cardiax.simulation.simulate import Trace, simulate
from cardiax.simulation.solver import Solver

type ParameterMatrix = Float[np.ndarray, "draw parameter"]
type StateMatrix = Float[np.ndarray, "draw state"]
type Times = Float[np.ndarray, " time"]

MAX_BATCH_SIZE = 2048
MIN_DRAWS_FOR_EARLY_STOPPING = 256
"""From this many draws, stopping converged cells early saves more time than it takes to compile."""
BEATS_PER_SEGMENT = 8
"""Convergence is tested after each segment. The count is even, so alternans keeps its phase."""
MIN_FINAL_BEATS = 4
"""At least this many beats at the end of a train are simulated for every cell."""
RELATIVE_TOLERANCE = 1e-7
ABSOLUTE_TOLERANCE = 1e-12
"""A cell has converged if no state changes by more than these tolerances over two beats."""

UPSTROKE_WINDOW_MS = 5.0
UPSTROKE_SAMPLE_INTERVAL_MS = 0.25
MIN_SAMPLES_PER_BEAT = 512
MAX_SAMPLES_PER_BEAT = 8192

RESOLVED_SAMPLE_INTERVAL_MS = 2**-8
"""The sample interval, and so the longest step, at which an upstroke is resolved."""
MIN_RESOLVED_WINDOW_MS = 8.0
MAX_RESOLVED_SAMPLES = 2**14
"""A window longer than 64 ms is sampled more coarsely, to bound the memory."""


@dataclass(frozen=True)
class CellBatch:
    """A model with a batch of parameter sets, and the pulse and numerics to pace it with.

    With `starts_on_limit_cycle`, a train starts from the limit cycle at its final rate, as in the
    fit of an ionic model, and not from rest. With `starts_with_ramp`, the fit paced the cells down
    to its rates, and so should a prediction.
    """

    model: Model
    params: Values
    pulse: Pulse
    solver: Solver
    starts_on_limit_cycle: bool = False
    starts_with_ramp: bool = False

    @classmethod
    def from_posterior(cls, posterior: Posterior, values: Values) -> CellBatch:
        """Build cells that are paced as the fitted ones were.

        Args:
            posterior: Supplies the model, the pulse, the numerics and the state to start from.
            values: The fit's parameters in each cell.
        """
        experiment = posterior.experiment
        uses_cycle = any(trial.design.time_axis.get_limit_cycle() for trial in experiment.trials)
        uses_ramp = any(map(_is_paced_down, experiment.trials))
        model, params = select_paced_model(experiment.model, values)
        return cls(model, params, experiment.pulse, experiment.solver, uses_cycle, uses_ramp)

    @property
    def cell_count(self) -> int:
        return math.prod(compute_batch_shape(self.params))

    def estimate_work(self, cycle_length: float, beat_count: int) -> float:
        """Estimate the steps of a train without early stopping, times the cells and their states.

        Args:
            cycle_length: The pacing interval in ms.
            beat_count: The number of stimuli.
        """
        beat = build_stimulus(self.model, Pacing(cycle_length, 1, self.pulse), self.solver)
        step_count = beat_count * count_steps(beat, np.array([cycle_length]))
        return step_count * max(self.cell_count, CPU_BATCH_SIZE) * len(self.model.states)

    def measure_last_beats(
        self,
        train: Pacing | Stimuli,
        cycle_length: float,
        level: ApdLevel,
        draw_indices: np.ndarray | slice = slice(None),
        *,
        resolve_upstrokes: bool = False,
    ) -> Biomarkers:
        """Measure the beats that the last two stimuli evoke, in arrays of shape (draw, 2).

        Args:
            train: The stimuli.
            cycle_length: The steady pacing interval in ms. The last beat is simulated for as long.
            level: The level at which APDs are measured.
            draw_indices: The parameter sets to simulate. By default all.
            resolve_upstrokes: Solve each upstroke again with a fine step. Otherwise `upstroke_rate`
                and `amplitude` depend on where the samples fall on it.
        """
        columns = np.broadcast_arrays(*self.model.with_nominal(self.params).values())
        parameters = np.column_stack([column.ravel() for column in columns])
        warmup_count = _count_warmup_beats(len(train.onsets), len(parameters))
        parameters = parameters[draw_indices]

        final_onsets = train.onsets[warmup_count:]
        if warmup_count:
            final_onsets = final_onsets - final_onsets[0]
        # The first of these three beats only supplies the diastolic interval of the second.
        measured_onsets = final_onsets[-3:]
        times = _build_sample_times(np.append(measured_onsets, final_onsets[-1] + cycle_length))

        batch_size = min(MAX_BATCH_SIZE, MAX_VALUE_COUNT // (len(times) * len(self.model.states)))
        results = []
        for batch in np.array_split(parameters, math.ceil(len(parameters) / batch_size)):
            initial_states = None
            if self.starts_on_limit_cycle:
                initial_states = self._approach_limit_cycle(batch, cycle_length)
            if warmup_count:
                warmup_onsets = train.onsets[: warmup_count + 1]
                initial_states = self._run_warmup(batch, initial_states, warmup_onsets)
            trace = self._simulate(batch, initial_states, final_onsets, times)
            biomarkers = measure_biomarkers(
                times,
                trace.voltage,
                stimuli=measured_onsets,
                height=trace.height,
                percent=level.percent,
                threshold=level.threshold,
            )
            if resolve_upstrokes:
                biomarkers = self._resolve_upstrokes(batch, trace, measured_onsets, biomarkers)
            results.append(astuple(biomarkers))
        return Biomarkers(*np.concatenate(results, axis=1)[..., 1:])

    def _resolve_upstrokes(
        self, parameters: ParameterMatrix, trace: Trace, onsets: Times, biomarkers: Biomarkers
    ) -> Biomarkers:
        """Measure the upstroke rate and the amplitude again, for all beats but the first.

        Args:
            parameters: One row for each cell.
            trace: Their solution, which is sampled at each of `onsets`.
            onsets: The stimulus time of each beat.
            biomarkers: The measurements of `trace`.
        """
        sample_indices = np.asarray(trace.time).searchsorted(onsets)
        states = np.stack([trace[name][:, sample_indices] for name in self.model.states], axis=-1)
        # A window covers twice the latency. It is a power of two, so that few shapes are compiled.
        latencies = biomarkers.upstroke - onsets
        windows = 2 ** np.ceil(np.log2(np.maximum(2 * latencies, MIN_RESOLVED_WINDOW_MS)))
        windows[:, 0] = np.nan

        rates = biomarkers.upstroke_rate.copy()
        peaks = biomarkers.rest + biomarkers.amplitude
        for window in np.unique(windows[np.isfinite(windows)]):
            sample_count = min(round(window / RESOLVED_SAMPLE_INTERVAL_MS), MAX_RESOLVED_SAMPLES)
            times = np.linspace(0, window, sample_count, endpoint=False)
            for indices in batched(np.argwhere(windows == window), CPU_BATCH_SIZE, strict=False):
                cells, beats = np.transpose(indices)
                upstrokes = self._simulate(
                    parameters[cells], states[cells, beats], times[:1], times
                )
                rates[cells, beats] = np.diff(upstrokes.voltage).max(axis=1) / times[1]
                peaks[cells, beats] = np.maximum(peaks[cells, beats], upstrokes.voltage.max(axis=1))
        return replace(biomarkers, upstroke_rate=rates, amplitude=peaks - biomarkers.rest)

    def _approach_limit_cycle(
        self, parameters: ParameterMatrix, cycle_length: float
    ) -> StateMatrix | None:
        """Return the states after the jumps of a fit, or None if the model has no limit cycle."""
        limit_cycle = find_limit_cycle(self.model, cycle_length)
        if limit_cycle is None:
            return None
        period = Pacing(cycle_length, PERIOD_BEATS)
        with jax.enable_x64(True):
            rest = self.model.start(dict(zip(self.model.params, parameters.T, strict=True)))
            columns = [np.broadcast_to(rest[name], len(parameters)) for name in self.model.states]
            states = np.column_stack(columns) + limit_cycle.offset
            for _ in range(JUMP_COUNT):
                trace = self._simulate(
                    parameters, states, period.onsets, np.array([period.duration])
                )
                ends = np.hstack([trace[name] for name in self.model.states])
                states = np.asarray(extrapolate_state(np.array(limit_cycle.gain), states, ends))
        return states

    def _run_warmup(
        self, parameters: ParameterMatrix, start_states: StateMatrix | None, onsets: Times
    ) -> StateMatrix:
        """Pace the cells, and return the states just before the last stimulus.

        Args:
            parameters: One row for each cell.
            start_states: Their states at time 0. By default they are at rest.
            onsets: The stimulus times of a whole number of segments, and one more.
        """
        states = np.empty((len(parameters), len(self.model.states)))
        active_indices = np.arange(len(parameters))
        for start in range(0, len(onsets) - 1, BEATS_PER_SEGMENT):
            stop = start + BEATS_PER_SEGMENT
            segment = onsets[start : stop + 1] - onsets[start]
            initial_states = states[active_indices] if start else start_states
            trace = self._simulate(
                parameters[active_indices], initial_states, segment[:-1], segment[[-3, -1]]
            )
            previous, current = np.array([trace[name] for name in self.model.states]).T
            states[active_indices] = current

            is_rate_constant = np.ptp(np.diff(onsets[stop - 2 :])) < 1e-9
            if is_rate_constant:
                active_indices = active_indices[_detect_change(previous, current)]
            if not active_indices.size:
                break
        return states

    def _simulate(
        self,
        parameters: ParameterMatrix,
        initial_states: StateMatrix | None,
        onsets: Times,
        times: Times,
    ) -> Trace:
        protocol = Stimuli(onsets, self.pulse)
        params = _to_padded_columns(self.model.params, parameters)
        initial = None
        if initial_states is not None:
            initial = _to_padded_columns(self.model.states, initial_states)
        with jax.enable_x64(True):
            trace = simulate(
                self.model, protocol, params, times, solver=self.solver, initial=initial
            )
        states = jax.tree.map(lambda values: np.asarray(values)[: len(parameters)], trace.states)
        return replace(trace, states=states)


def _is_paced_down(trial: Trial) -> bool:
    time_axis = trial.design.time_axis
    if not (isinstance(time_axis, SteadyBeats) and isinstance(trial.protocol, PulseProtocol)):
        return False
    return not np.allclose(np.diff(trial.protocol.onsets), time_axis.cycle_length)


def _count_warmup_beats(beat_count: int, draw_count: int) -> int:
    """Return how many leading beats are simulated in segments, with early stopping."""
    if draw_count < MIN_DRAWS_FOR_EARLY_STOPPING:
        return 0
    segment_count = max(beat_count - MIN_FINAL_BEATS, 0) // BEATS_PER_SEGMENT
    return segment_count * BEATS_PER_SEGMENT


def _detect_change(previous: StateMatrix, current: StateMatrix) -> Bool[np.ndarray, " draw"]:
    tolerance = RELATIVE_TOLERANCE * np.abs(current) + ABSOLUTE_TOLERANCE
    return (np.abs(current - previous) > tolerance).any(axis=1)


def _to_padded_columns(names: Collection[str], matrix: np.ndarray) -> Values:
    """Name the columns of `matrix`. Rows repeat up to a full batch, so that one shape compiles."""
    padded = np.resize(matrix, (max(len(matrix), CPU_BATCH_SIZE), len(names)))
    return dict(zip(names, padded.T, strict=True))


def _build_sample_times(beat_edges: Times) -> Times:
    """Sample each beat about once per ms, and its upstroke more densely.

    The count per beat is a power of two, so that few shapes are compiled.
    """
    sample_count = 2 ** np.ceil(np.log2(np.diff(beat_edges).max()))
    sample_count = int(np.clip(sample_count, MIN_SAMPLES_PER_BEAT, MAX_SAMPLES_PER_BEAT))
    upstroke_offsets = np.arange(0, UPSTROKE_WINDOW_MS, UPSTROKE_SAMPLE_INTERVAL_MS)
    times = []
    for start, stop in pairwise(beat_edges):
        times.append(start + upstroke_offsets)
        times.append(np.linspace(start + UPSTROKE_WINDOW_MS, stop, sample_count, endpoint=False))
    return np.concatenate(times)
