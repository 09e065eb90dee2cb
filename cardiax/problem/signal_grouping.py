"""Grouping trials into signals, and checking that each has something to fit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from cardiax.errors import InputError
from cardiax.problem.signal_label import ONLY_SIGNAL, SignalLabel
from cardiax.problem.trial import Observation, Trial

MAX_SAMPLES = 200_000
MAX_SIGNALS = 16
"""Each signal is compiled separately, and has parameters of its own."""


def label_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Set the `signal` and the `sweep_index` of each trial.

    Args:
        trials: The trials of a problem. One whose observation has a host follows that host's trial.
    """
    labels = _label_observations(list(dict.fromkeys(trial.observation for trial in trials)))
    labeled = []
    sweep_index = 0
    for index, trial in enumerate(trials):
        host = trial.observation.get_host()
        if host is None:
            sweep_index = index
        elif host != trials[sweep_index].observation:
            raise InputError(f"The trial {trial.name!r} must follow the one it was recorded with.")
        labeled.append(replace(trial, signal=labels[trial.observation], sweep_index=sweep_index))
    return labeled


def _label_observations(observations: Sequence[Observation]) -> dict[Observation, SignalLabel]:
    if len(observations) == 1:
        return {observations[0]: ONLY_SIGNAL}
    if len(observations) > MAX_SIGNALS:
        raise InputError(
            f"The data hold {len(observations)} signals or kinds of measurement, which is more "
            f"than {MAX_SIGNALS}. Fit fewer of them."
        )
    ranked = sorted(observations, key=_rank_observation)
    labels: dict[Observation, SignalLabel] = {}
    for observation in ranked:
        used_names = {label.name for label in labels.values()}
        name = observation.signal_name
        candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
        host = observation.get_host()
        labels[observation] = SignalLabel(
            next(candidate for candidate in candidates if candidate not in used_names),
            is_primary=observation is ranked[0],
            host=None if host is None else labels.get(host),
        )
    return labels


def _rank_observation(observation: Observation) -> tuple[bool, ...]:
    """Put raw paced traces first, since predictions take their fitted pulse, then other traces."""
    return (
        observation.get_host() is not None,
        not observation.is_continuous,
        observation.delay_parameter is None,
    )


def require_fittable(trials: Sequence[Trial]) -> None:
    """Reject labeled `trials` that hold too many samples, or a signal without information."""
    if not trials:
        raise InputError("There are no data. Give at least one recording.")
    observed = np.concatenate([trial.observed for trial in trials])
    if observed.size > MAX_SAMPLES:
        raise InputError(
            f"{observed.size:,} samples are more than {MAX_SAMPLES:,}. "
            "Thin them, or fit fewer sweeps."
        )
    if observed.size == 1:
        raise InputError(
            f"The data are one value, {observed[0]:g}, which cannot determine a model and its "
            "noise. Add more, such as APDs at other cycle lengths."
        )
    for signal, observation in {trial.signal: trial.observation for trial in trials}.items():
        values = np.concatenate([trial.observed for trial in trials if trial.signal == signal])
        if np.ptp(observed) == 0 or observation.get_error_scale(values) == 0:
            subject = f"Every sample of {signal.name!r}" if signal.name else "Every sample"
            raise InputError(
                f"{subject} has the same value, {values[0]:g}, so there is nothing to fit."
            )
