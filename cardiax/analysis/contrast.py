"""Differences between the conditions of one fit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from cardiax.analysis.pacing import CellBatch
from cardiax.curves.apd import ApdLevel
from cardiax.errors import InputError
from cardiax.posterior.posterior import Posterior
from cardiax.simulation.protocols import Pacing, Stimuli, build_pacing_ramp

if TYPE_CHECKING:
    import pandas as pd

type Draws = dict[str, Float[np.ndarray, " draw"]]
type Row = tuple[str, list[float]]
"""The name of a quantity, and its value in each of `COLUMNS`."""

COLUMNS = ["median", "2.5%", "97.5%", "p_increase"]
PACED_BEATS = 30


def contrast(
    posterior: Posterior, *, cycle_length: float | None = None, draws: int = 1000
) -> "pd.DataFrame":
    """Compare each later condition with the first, by parameter ratios and biomarker changes.

    Each row has the median, the 95% interval and the probability of an increase. A parameter that
    can be negative gets a difference instead of a ratio. Biomarkers are in the recordings' unit.
    If several parameters differ, the change in APD90 that each would cause alone is given too.

    Args:
        posterior: A fit with two or more conditions.
        cycle_length: The interval in ms of the steady pacing that biomarkers are measured under.
            By default the longest that was fitted.
        draws: The number of draws to simulate.
    """
    import pandas as pd

    if len(posterior.conditions) < 2:
        raise InputError(
            f"posterior has no conditions to compare: its conditions are {posterior.conditions}. "
            "Give the problem its data by name, as in {'control': ..., 'drug': ...}."
        )
    if not cycle_length:
        cycle_length = max(trial.cycle_length or 0 for trial in posterior.experiment.trials)
    baseline_condition, *conditions = posterior.conditions
    baseline = posterior.condition(baseline_condition).sample(draws)
    baseline_biomarkers = {}
    if cycle_length:  # Data without pacing have no biomarkers.
        baseline_biomarkers = _measure_biomarkers(posterior, cycle_length, baseline)

    rows: dict[tuple[str, str], list[float]] = {}
    for condition in conditions:
        values = posterior.condition(condition).sample(draws)
        changes = list(_compare_parameters(posterior, baseline, values))
        if cycle_length:
            changes += _compare_biomarkers(
                posterior, cycle_length, baseline, baseline_biomarkers, values
            )
        rows |= {(condition, quantity): statistics for quantity, statistics in changes}
    return pd.DataFrame(rows, index=COLUMNS).T.rename_axis(["condition", "quantity"])


def _compare_parameters(posterior: Posterior, baseline: Draws, values: Draws) -> Iterator[Row]:
    for name in posterior.experiment.differ:
        if min(baseline[name].min(), values[name].min()) > 0:
            yield f"{name} ratio", _summarize_change(values[name] / baseline[name], null_value=1)
        else:
            yield f"{name} change", _summarize_change(values[name] - baseline[name])


def _compare_biomarkers(
    posterior: Posterior,
    cycle_length: float,
    baseline: Draws,
    baseline_biomarkers: Draws,
    values: Draws,
) -> Iterator[Row]:
    for name, biomarker in _measure_biomarkers(posterior, cycle_length, values).items():
        yield f"{name} change", _summarize_change(biomarker - baseline_biomarkers[name])

    names = [name for name in posterior.experiment.differ if name in posterior.model.params]
    if len(names) < 2:
        return
    for name in names:
        biomarkers = _measure_biomarkers(posterior, cycle_length, baseline | {name: values[name]})
        change = biomarkers["apd90"] - baseline_biomarkers["apd90"]
        yield f"apd90 change by {name} alone", _summarize_change(change)


def _summarize_change(changes: Float[np.ndarray, " draw"], null_value: float = 0) -> list[float]:
    changes = changes[np.isfinite(changes)]
    if not changes.size:
        return [np.nan] * len(COLUMNS)
    return [*np.quantile(changes, [0.5, 0.025, 0.975]), np.mean(changes > null_value)]


def _measure_biomarkers(posterior: Posterior, cycle_length: float, values: Draws) -> Draws:
    """Return each biomarker's mean over the last two beats, for the parameters in `values`."""
    experiment = posterior.experiment
    cells = CellBatch.from_posterior(posterior, values)
    train: Pacing | Stimuli = build_pacing_ramp(cycle_length, PACED_BEATS, cells.pulse)
    if prepacing := posterior.problem.prepacing:
        train = Pacing(cycle_length, prepacing + 2, cells.pulse)
    beats_at_50 = cells.measure_last_beats(train, cycle_length, ApdLevel(50))
    beats_at_90 = cells.measure_last_beats(
        train, cycle_length, ApdLevel(90), resolve_upstrokes=True
    )
    gain = 1.0
    if experiment.observation.state == posterior.model.states[0]:
        gain, _ = experiment.observation.get_calibration(values)
    gain = np.reshape(gain, (-1, 1))
    biomarkers = {
        "apd50": beats_at_50.apd,
        "apd90": beats_at_90.apd,
        "diastolic_interval": beats_at_90.diastolic_interval,
        "amplitude": gain * beats_at_90.amplitude,
        "upstroke_rate": gain * beats_at_90.upstroke_rate,
    }
    return {name: pairs.mean(axis=1) for name, pairs in biomarkers.items()}
