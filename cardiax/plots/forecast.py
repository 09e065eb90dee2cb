"""The default predictions of a figure: restitution near the recorded rates, or hidden states."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax.analysis.firing import select_clamped_signal
from cardiax.analysis.restitution import (
    MAX_CYCLE_LENGTH_MS,
    MIN_CYCLE_LENGTH_MS,
    Restitution,
    restitution,
)
from cardiax.curves.apd import ApdLevel
from cardiax.curves.bands import Band, band
from cardiax.errors import InputError
from cardiax.posterior.posterior import Posterior
from cardiax.problem.data import Data
from cardiax.problem.experiment import Experiment
from cardiax.problem.pacing_history import get_stated_prepacing
from cardiax.problem.recorded_apds import choose_apd_level, measure_recorded_apds
from cardiax.problem.trial import Trial
from cardiax.simulation.protocols import Clamp, Pacing

type RecordedApds = Float[np.ndarray, "point 2"]
"""Rows of a cycle length and an APD, in ms."""


class PacingPlan(NamedTuple):
    """The number of cycle lengths on a restitution curve, and of beats at each."""

    rate_count: int
    beat_count: int


DEFAULT_PLAN = PacingPlan(32, 100)
REPORT_PLANS = (DEFAULT_PLAN, PacingPlan(24, 50), PacingPlan(16, 30), PacingPlan(8, 20))
"""In order of preference."""
MAX_REPORT_STEPS = 2e6
"""The budget for each draw, in steps of a three-state model. 64 draws then take about a second."""
DIFFRAX_COST_FACTOR = 20
MAX_PACED_STATES = 8
"""With more states, compiling the pacing alone would take too long for a report."""
MIN_TRAIN_BEATS = 4
"""The fewest beats that `restitution` accepts."""

MAX_BAND_STATES = 6
"""The hidden states of a larger model are not shown."""
MAX_BAND_STEPS = 40_000
BAND_POINTS = 800


@dataclass(frozen=True, eq=False)
class Forecast:
    """The predicted and the recorded APDs of one condition.

    Attributes:
        condition: None if the fit has no conditions.
        curves: The predicted APDs.
        beat_count: The number of beats that were paced at each cycle length.
        recorded: The APDs of the data.
    """

    condition: str | None
    curves: Restitution
    beat_count: int
    recorded: RecordedApds


def predict_restitution(
    posterior: Posterior,
    cycle_lengths: ArrayLike | None = None,
    data: Data | None = None,
    level: ApdLevel | None = None,
    *,
    beat_count: int | None = None,
    draw_count: int,
    rate_count: int = DEFAULT_PLAN.rate_count,
) -> list[Forecast]:
    """Predict the restitution curve of each condition.

    Args:
        posterior: The fit.
        cycle_lengths: By default a range around the recorded ones, down to block.
        data: The data to measure APDs on. By default those of the fit.
        level: The level to measure at. By default that of the data.
        beat_count: The beats at each cycle length. By default the cell is paced as in the fit.
        draw_count: The number of draws to simulate.
        rate_count: The number of default cycle lengths, besides the recorded ones.
    """
    experiment = posterior.experiment
    level = level or choose_apd_level(experiment, data)
    beat_count = beat_count or _get_fitted_beat_count(experiment) or DEFAULT_PLAN.beat_count
    fits: dict[str | None, Posterior] = {None: posterior}
    if posterior.conditions:
        fits = {condition: posterior.condition(condition) for condition in posterior.conditions}
    recorded = {
        condition: measure_recorded_apds(fit.experiment, level, fit.sample(), data, condition)
        for condition, fit in fits.items()
    }
    lengths = cycle_lengths
    if lengths is None:
        lengths = _choose_cycle_lengths(experiment, np.vstack(list(recorded.values())), rate_count)

    forecasts = []
    for condition, fit in fits.items():
        curves = restitution(
            fit,
            lengths,
            percent=level.percent,
            threshold=level.threshold,
            beats=beat_count,
            draws=draw_count,
        )
        if cycle_lengths is None:
            curves = _truncate_at_block(curves)
        forecasts.append(Forecast(condition, curves, beat_count, recorded[condition]))
    return forecasts


def predict_hidden_states(posterior: Posterior, draw_count: int) -> tuple[Trial, dict[str, Band]]:
    """Predict the states that were not observed, in the trial whose data have the largest range.

    Args:
        posterior: The fit.
        draw_count: The number of draws to simulate.

    Returns:
        That trial, and a pointwise band of each hidden state. A large model gets no bands.
    """
    experiment = posterior.experiment
    model = experiment.model
    trial = max(experiment.trials, key=lambda x: (x.signal.is_primary, np.ptp(x.observed)))
    observed_names = {x.observation.state for x in experiment.trials}
    names = [name for name in model.states if name not in observed_names]
    if not names or len(model.states) > MAX_BAND_STATES:
        return trial, {}
    if trial.design.time_axis.get_oscillation_plan():  # It has no absolute time axis.
        options = {"method": "pointwise", "trial": experiment.trials.index(trial)}
        return trial, {name: posterior.band(name, draws=draw_count, **options) for name in names}
    if trial.condition:
        posterior = posterior.condition(trial.condition)
    if isinstance(trial.protocol, Clamp):
        posterior = select_clamped_signal(posterior)
    times = np.linspace(0, min(trial.time[-1], MAX_BAND_STEPS * model.step), BAND_POINTS)
    protocol, time_offset = trial.design.time_axis.shift_to_solver_time(trial.protocol)
    trace = posterior.simulate(protocol, times + time_offset, draws=draw_count)
    return trial, {name: band(trace[name], method="pointwise", times=times) for name in names}


def choose_pacing_plan(experiment: Experiment) -> PacingPlan | None:
    """Return the first of `REPORT_PLANS` that is within the budget, or None.

    Args:
        experiment: Supplies the model, the numerics and the recorded cycle lengths.
    """
    if len(experiment.model.states) > MAX_PACED_STATES:
        return None
    cost_per_ms = _estimate_cost_per_ms(experiment)
    for rate_count, default_beat_count in REPORT_PLANS:
        beat_count = _get_fitted_beat_count(experiment) or default_beat_count
        cycle_lengths = _choose_cycle_lengths(experiment, np.empty((0, 2)), rate_count)
        if cycle_lengths.sum() * beat_count * cost_per_ms < MAX_REPORT_STEPS:
            return PacingPlan(rate_count, beat_count)
    return None


def _estimate_cost_per_ms(experiment: Experiment) -> float:
    """Estimate the cost of 1 ms in every condition, in steps of a three-state model."""
    model = experiment.model
    solver = experiment.solver
    cost_per_step = max(len(model.states) / 3, 1) ** 2
    if solver.rule == "diffrax":
        cost_per_step *= DIFFRAX_COST_FACTOR
    steps_per_ms = solver.refine / (solver.step or model.step)
    return cost_per_step * steps_per_ms * max(len(experiment.conditions), 1)


def _truncate_at_block(curves: Restitution) -> Restitution:
    """Drop the cycle lengths below the longest at which most draws block, as in pacing down."""
    start = np.flatnonzero(curves.block_probability > 0.5).max(initial=0)
    return replace(
        curves,
        cycle_lengths=curves.cycle_lengths[start:],
        apd=curves.apd[:, start:],
        diastolic_interval=curves.diastolic_interval[:, start:],
    )


def _get_fitted_beat_count(experiment: Experiment) -> int | None:
    """Return the common length of trains that were fitted from rest, and so may not be steady."""
    if prepacing := get_stated_prepacing(experiment.trials):
        return prepacing + 2
    counts = set()
    for trial in experiment.trials:
        if not isinstance(trial.protocol, Pacing) or trial.protocol.beats < MIN_TRAIN_BEATS:
            return None
        counts.add(trial.protocol.beats)
    return counts.pop() if len(counts) == 1 else None


def _choose_cycle_lengths(
    experiment: Experiment, recorded: RecordedApds, count: int
) -> Float[np.ndarray, " length"]:
    """Extend the recorded cycle lengths by `count` more, which are denser at fast rates."""
    lengths = [trial.cycle_length for trial in experiment.trials if trial.cycle_length]
    if not lengths:
        raise InputError(
            "cycle_lengths is None, and this fit was not to paced data. Give the cycle_lengths "
            "to predict at."
        )
    lengths += list(recorded[:, 0])
    # Most cells block above this lower limit, which is just under the shortest recorded APD.
    min_apd = recorded[:, 1].min(initial=np.inf)
    shortest = max(0.7 * min(*lengths, 1.4 * min_apd), MIN_CYCLE_LENGTH_MS)
    longest = max(1.4 * max(lengths), 2 * MIN_CYCLE_LENGTH_MS)
    grid = np.linspace(shortest**-0.5, longest**-0.5, count) ** -2
    rounded = np.round(np.append(grid, lengths))
    return np.unique(rounded.clip(MIN_CYCLE_LENGTH_MS, MAX_CYCLE_LENGTH_MS))
