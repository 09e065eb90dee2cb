"""Which checks a fit of raw, paced recordings gets, beyond that of its residuals."""

from collections.abc import Iterator, Sequence

from cardiax.checks import Check
from cardiax.models.model import Model
from cardiax.problem.conduction_check import check_conduction
from cardiax.problem.constraints import Excitability
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.recording_checks import (
    check_raw_samples,
    select_raw_samples,
    subdivide_samples,
)
from cardiax.problem.rhythm_checks import check_fitted_apds, check_rhythms
from cardiax.problem.time_axes import BeatTrain
from cardiax.problem.train_checks import check_trains
from cardiax.problem.trial import Trial

CURVE_DRAW_COUNT = 64


def check_mean_beats(model: Model, trials: Sequence[Trial], fit: FitStatistics) -> Iterator[Check]:
    """Check the rhythms, the APDs, the raw samples and conduction, wherever each applies.

    Args:
        model: The fitted model.
        trials: The mean beats, and the trains of single beats.
        fit: The statistics and predictions of the posterior.
    """
    trains = [trial for trial in trials if isinstance(trial.design.time_axis, BeatTrain)]
    steady_trials = [trial for trial in trials if trial not in trains]
    dense_trials = [*map(subdivide_samples, steady_trials), *map(select_raw_samples, trains)]
    curves = fit.predict(CURVE_DRAW_COUNT, dense_trials)
    if trials[0].observation.state == model.states[0]:
        checks = list(check_trains(model, trains, fit)) if trains else []
        # An imported model is too costly to pace for long, and its concentrations drift.
        if steady_trials and model.linearised:
            steady = slice(len(steady_trials))
            draws = fit.sample(CURVE_DRAW_COUNT)
            checks.append(check_fitted_apds(dense_trials[steady], curves[steady], draws))
        elif steady_trials:
            checks += check_rhythms(model, steady_trials, fit)
        yield from _select_worst_checks(checks)
    if all(trial.provenance.excerpt for trial in trials):
        yield from check_raw_samples(dense_trials, curves, fit)
    if any(isinstance(item, Excitability) for item in trials[0].design.constraints):
        yield check_conduction(model, trials, fit)


def _select_worst_checks(checks: Sequence[Check]) -> Iterator[Check]:
    """Keep one check of each name: a failed one, or else the closest to its threshold."""
    for name in dict.fromkeys(check.name for check in checks):
        candidates = (check for check in checks if check.name == name)
        yield min(candidates, key=lambda check: (check.passed, abs(check.value - check.threshold)))
