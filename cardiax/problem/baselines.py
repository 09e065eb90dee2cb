"""A baseline of its own for each raw recording whose resting level differs from the first one's.

An electrode drifts between recordings, and files are often saved with their mean removed. The
model may explain such a difference too, so it is inferred and not subtracted.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cardiax.problem.averaging_error import AveragingError
from cardiax.problem.signal_label import SignalLabel
from cardiax.problem.trial import Trial

MIN_RELATIVE_DIFFERENCE = 0.015
"""Resting levels that are closer than this fraction of the amplitude share a baseline."""
MIN_RELATIVE_PRIOR_SD = 0.05
RESTING_QUANTILE = 0.1


def assign_baselines(trials: Sequence[Trial]) -> Iterator[Trial]:
    """Give the mean beats of each new resting level a parameter, named after their position.

    Args:
        trials: Any trials. Positions count within each signal, whose first trial in each condition
            has the baseline 0.
    """
    levels_by_group: dict[tuple[SignalLabel, str | None], dict[str | None, float]] = {}
    positions: Counter[SignalLabel] = Counter()
    for trial in trials:
        positions[trial.signal] += 1
        error = trial.preprocessing_error
        if not isinstance(error, AveragingError):
            yield trial
            continue
        rest = _measure_rest(trial)
        levels = levels_by_group.setdefault((trial.signal, trial.condition), {None: rest})
        name = min(levels, key=lambda name: abs(levels[name] - rest))
        if abs(levels[name] - rest) > MIN_RELATIVE_DIFFERENCE * error.amplitude:
            name = f"baseline_{positions[trial.signal]}"
            levels[name] = rest
        yield replace(trial, baseline_parameter=name)


def build_baseline_priors(trials: Sequence[Trial]) -> dict[str, Any]:
    """Return a prior for each `baseline_parameter` of `trials`, as wide as their levels differ."""
    amplitude = max(np.ptp(trial.observed) for trial in trials)
    sd = max(MIN_RELATIVE_PRIOR_SD * amplitude, np.ptp(list(map(_measure_rest, trials))))
    names = filter(None, (trial.baseline_parameter for trial in trials))
    return {name: {"normal": [0.0, sd]} for name in names}


def _measure_rest(trial: Trial) -> float:
    return float(np.quantile(trial.observed, RESTING_QUANTILE))
