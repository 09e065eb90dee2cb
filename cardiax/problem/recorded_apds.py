"""The APDs that the data themselves show, to compare predictions with."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from cardiax.curves.apd import ApdLevel
from cardiax.errors import InputError
from cardiax.models.model import Values
from cardiax.problem.data import Data, Source, iterate_sources
from cardiax.problem.experiment import Experiment
from cardiax.problem.kinds.prepared import build_prepared_trial
from cardiax.problem.kinds.scaled_signal import ScaledSignal
from cardiax.problem.pacing import measure_mean_apds, scale_level_to_extremes, select_averaged_beats
from cardiax.problem.provenance import Excerpt
from cardiax.problem.trial import Observation, Trial
from cardiax.recordings.beats import find_beats
from cardiax.recordings.durations import Durations
from cardiax.recordings.sweep import Sweep


def choose_apd_level(experiment: Experiment, data: Data | None = None) -> ApdLevel:
    """Choose the level at which to report APDs if the user names none.

    Args:
        experiment: Any durations in it supply the default.
        data: Data to compare with. The level of its first durations takes precedence.
    """
    for _, source in iterate_sources(data or {}):
        if isinstance(source, Durations):
            return ApdLevel(source.percent, source.threshold)
    levels = (trial.observation.apd_level for trial in experiment.trials)
    return next((level for level in levels if level != ApdLevel()), ApdLevel())


def measure_recorded_apds(
    experiment: Experiment,
    level: ApdLevel,
    params: Values,
    data: Data | None = None,
    condition: str | None = None,
) -> Float[np.ndarray, "point 2"]:
    """Measure the one or two APDs of each paced rhythm.

    Args:
        experiment: A fitted experiment, without conditions.
        level: The level to measure at, with any threshold in the model's unit.
        params: Posterior draws, which convert that threshold to the unit of the data.
        data: The data to measure, fitted or not. By default the experiment's own trials.
        condition: If `data` has conditions, the one to measure.

    Returns:
        Rows of a cycle length and an APD. There are none unless the voltage was observed.
    """
    observations = (experiment.select_signal(x).observation for x in experiment.signals)
    observation = next((x for x in observations if x.state == experiment.model.states[0]), None)
    if observation is None:
        return np.empty((0, 2))
    sources: list[Source] = list(experiment.trials)
    if data is not None:
        sources = [
            source
            for name, source in iterate_sources(data)
            if name is None or condition in (None, name)
        ]
    rows = [
        (cycle_length, apd)
        for source in sources
        for cycle_length, apds in _measure_source(source, observation, level, params)
        if cycle_length
        for apd in np.ravel(apds)
    ]
    return np.reshape(rows, (-1, 2))


def _measure_source(
    source: Source, observation: Observation, level: ApdLevel, params: Values
) -> Iterator[tuple[float | None, Any]]:
    if isinstance(source, Trial):
        params = source.signal.select_parameters(params, ())
        yield source.cycle_length, source.observation.measure_apds(source, level, params)
    elif isinstance(source, Durations):
        stated_level = ApdLevel(source.percent, source.threshold)
        if stated_level != level:
            raise InputError(
                f"These durations are {stated_level.name}, at another level than the curve's "
                f"{level.name}. Leave out percent and threshold, and give durations of one level."
            )
        yield from source.apd.items()
    else:
        for sweep in source.sweeps:
            yield _measure_sweep(sweep, observation, level, params)


def _measure_sweep(
    sweep: Sweep, observation: Observation, level: ApdLevel, params: Values
) -> tuple[float | None, Any]:
    level = observation.calibrate_level(level, params)
    if sweep.protocol is not None:
        trial = build_prepared_trial("", sweep, observation.state)
        return trial.cycle_length, trial.observation.measure_apds(trial, level, params)
    beats = find_beats(sweep).preserve_parity()
    excerpt = Excerpt.from_beats(beats, select_averaged_beats(beats))
    if not isinstance(observation, ScaledSignal):
        level = scale_level_to_extremes(level, excerpt)
    return beats.cycle_length, measure_mean_apds(excerpt, level)
