"""Which protocol to record next: the expected information gain of each candidate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from cardiax._parallel.batches import CPU_BATCH_SIZE
from cardiax._validation import require_count, require_known, to_float_array
from cardiax.analysis.candidates import build_default_candidates, describe_protocol
from cardiax.analysis.information import (
    Matrix,
    estimate_target_information,
    estimate_total_information,
    standardize_targets,
)
from cardiax.analysis.pacing import CellBatch
from cardiax.analysis.restitution import RESTED_CYCLE_LENGTH_MS
from cardiax.curves.apd import ApdLevel
from cardiax.curves.biomarkers import END_FRACTION
from cardiax.errors import InputError
from cardiax.models.pulse_scale import PULSE_DURATION
from cardiax.posterior.conditions import require_one_condition
from cardiax.posterior.posterior import Posterior
from cardiax.problem.capture import Capture
from cardiax.problem.experiment import Experiment
from cardiax.problem.parameters import select_condition
from cardiax.problem.planned_data import PlannedData, predict_planned_data
from cardiax.problem.planned_trials import TrialPlanner, get_protocol_types
from cardiax.problem.prediction import Draws
from cardiax.problem.trial import Trial
from cardiax.simulation.limits import validate_work
from cardiax.simulation.protocols import Pacing, Protocol, PulseProtocol, validate_protocol
from cardiax.simulation.pulse_stretching import can_stretch_pulses
from cardiax.simulation.simulate import validate_sample_times

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_DRAW_COUNT = 1000
MIN_DRAW_COUNT = 100
MAX_DRAW_COUNT = 100_000
MAX_CANDIDATE_COUNT = 2000
MAX_BLOCK_PROBABILITY = 0.5
"""A candidate is marked if more of the draws block."""


def rank_protocols(
    posterior: Posterior,
    candidates: Sequence[Protocol] | None = None,
    *,
    about: str | Sequence[str] | ArrayLike | None = None,
    draws: int | None = None,
    times: ArrayLike | None = None,
) -> "pd.DataFrame":
    """Rank protocols by the expected information gain of one more recording of the fitted cell.

    Each is observed as the fit's first signal was, with its preprocessing and its fitted noise.

    Args:
        posterior: The fit.
        candidates: The protocols. For a paced cell, by default about 20 steady rates, S1-S2
            intervals and random trains. One that names no pulse gets the fitted pulse.
        about: What to learn about. By default all free parameters but those of the noise. Or the
            names of some. Or a prediction, as an array with a value or a row for each draw of
            `posterior.sample(len(about))`, such as the `alternans_onset` of `restitution`.
        draws: How many draws to simulate: by default 1,000, or as many as `about` has.
        times: For prepared data and current clamp, the sample times of every candidate. By default
            they follow those that were fitted.

    Returns:
        A table with the best candidate first, indexed by position in `candidates`. It has the
        `protocol`, its `information_gain` in nats, the `block_probability` of a sampled stimulus,
        whether it is `blocked` in most draws, and a `description`.
    """
    import pandas as pd

    if not isinstance(posterior, Posterior):
        raise InputError(f"posterior must be the result of a fit, not {type(posterior).__name__}.")
    template = _select_template(posterior)
    if candidates is None:
        candidates = list_default_candidates(posterior)
    protocols = _validate_candidates(candidates, template)
    experiment = posterior.experiment.select_signal(posterior.experiment.signals[0])
    noise = posterior.problem.noise.primary
    values, targets = _select_draws(posterior, about, draws)
    fits_duration = PULSE_DURATION in values and PULSE_DURATION not in experiment.model.params
    if fits_duration and not all(map(can_stretch_pulses, protocols)):
        raise InputError(
            "pulse_duration was fitted, so candidates cannot set duration, biphasic or background."
        )
    sample_times = None if times is None else validate_sample_times(times)

    capture = _measure_rested_beat(posterior, template)
    planner = TrialPlanner(
        template, experiment.model, capture, noise.likelihood_power, posterior.problem.prepacing
    )
    planned = experiment.with_trials([planner.build_trial(x, sample_times) for x in protocols])
    _validate_work(planned, len(values["sigma"]))

    parameter_count = len(posterior.draws.keys() - set(posterior.problem.noise.parameters))
    steady_beat_count = getattr(template.design.time_axis, "beat_count", 1)
    gains = np.empty(len(protocols))
    block_probabilities = np.full(len(protocols), np.nan)
    with threadpool_limits(1, "blas"):
        for index, data in predict_planned_data(planned, noise, values, steady_beat_count):
            gains[index] = _estimate_gain(data, targets, parameter_count)
            if data.is_blocked is not None:
                block_probabilities[index] = data.is_blocked.mean()
    columns = {
        "protocol": protocols,
        "information_gain": gains,
        "block_probability": block_probabilities,
        "blocked": block_probabilities > MAX_BLOCK_PROBABILITY,
        "description": list(map(describe_protocol, protocols)),
    }
    return pd.DataFrame(columns).sort_values("information_gain", ascending=False, kind="stable")


def list_default_candidates(posterior: Posterior) -> list[Protocol]:
    """Return the protocols that `rank_protocols` ranks by default for `posterior`."""
    template = _select_template(posterior)
    capture = _measure_rested_beat(posterior, template)
    if capture is None:
        raise InputError(
            "The default candidates need a cell that was paced, and that fires. Give candidates, "
            f"such as a list of cx.{type(template.protocol).__name__}."
        )
    candidates = build_default_candidates(capture.apd, template.protocol)
    return [x for x in candidates if isinstance(x, get_protocol_types(template))]


def _select_template(posterior: Posterior) -> Trial:
    """Return the trial that candidates are observed like: the first signal's slowest."""
    experiment = posterior.experiment
    require_one_condition(experiment)
    trials = experiment.select_signal(experiment.signals[0]).trials
    template = max(trials, key=lambda trial: trial.cycle_length or 0)
    if not get_protocol_types(template):
        raise InputError(
            f"Protocols cannot be ranked for this fit to {template.observation.description}, "
            "whose preprocessing cannot be applied to a planned recording. They can for paced "
            "beats, their APDs, and traces in current or voltage clamp."
        )
    return template


def _validate_candidates(candidates: Sequence[Protocol], template: Trial) -> list[Protocol]:
    protocols = list(candidates) if np.iterable(candidates) else [candidates]
    require_count("The number of candidates", len(protocols), 1, MAX_CANDIDATE_COUNT)
    protocol_types = get_protocol_types(template)
    for protocol in protocols:
        validate_protocol(protocol)
        if not isinstance(protocol, protocol_types):
            names = " or ".join(f"cx.{x.__name__}" for x in protocol_types)
            raise InputError(
                f"candidates has a {type(protocol).__name__}, but this fit to "
                f"{template.observation.description} takes {names}."
            )
    return protocols


def _select_draws(
    posterior: Posterior, about: str | Sequence[str] | ArrayLike | None, draws: int | None
) -> tuple[Draws, Matrix | None]:
    """Return every parameter in the draws to simulate, and any standardized targets."""
    entries = np.array(about, ndmin=1)
    prediction = None
    if about is not None and not isinstance(next(entries.flat, None), str):
        prediction = to_float_array("about", entries)
        require_count("The length of about", len(prediction), MIN_DRAW_COUNT, MAX_DRAW_COUNT)
    if draws is None:
        draws = DEFAULT_DRAW_COUNT if prediction is None else len(prediction)
    require_count("draws", draws, MIN_DRAW_COUNT, MAX_DRAW_COUNT)
    values = posterior.sample(draws)
    draw_count = len(next(iter(values.values())))
    require_count("The number of the posterior's draws", draw_count, MIN_DRAW_COUNT, draws)
    if about is None:
        return values, None

    if prediction is None:
        names = entries.ravel().tolist()
        for name in names:
            require_known("free parameter", name, posterior.draws)
        prediction = np.column_stack([values[name] for name in names])
    if len(prediction) != draw_count:
        raise InputError(
            f"about has {len(prediction):,} rows for {draw_count:,} draws. Compute it from "
            "posterior.sample(N), or with draws=N, and omit draws here."
        )
    prediction = prediction.reshape(draw_count, -1)
    require_count("The number of quantities in about", prediction.shape[1], 1, draw_count // 4)
    targets = standardize_targets(prediction)
    if not targets.size:
        raise InputError(
            "about has the same value in every draw, so there is nothing to learn about it. For an "
            "onset, use more or closer cycle lengths."
        )
    return values, targets


def _measure_rested_beat(posterior: Posterior, template: Trial) -> Capture | None:
    """Describe the median action potential, or return None if the cell is not paced or has none."""
    if not (isinstance(template.protocol, PulseProtocol) and template.protocol.onsets.size):
        return None
    cells = CellBatch.from_posterior(posterior, posterior.sample(CPU_BATCH_SIZE))
    cycle_length = max(RESTED_CYCLE_LENGTH_MS, template.cycle_length or 0)
    train = Pacing(cycle_length, 3, cells.pulse)
    cells = replace(cells, starts_on_limit_cycle=False)
    beats = cells.measure_last_beats(train, cycle_length, ApdLevel(75))
    has_beat = np.isfinite(beats.apd)
    if not has_beat.any():
        return None
    delay_name = template.observation.delay_parameter
    values = select_condition(posterior.sample(), template.condition)
    return Capture(
        level=float(np.median((beats.rest + END_FRACTION * beats.amplitude)[has_beat])),
        latency=float(np.median((beats.upstroke - train.onsets[1:])[has_beat])),
        apd=float(np.median(beats.apd[has_beat])),
        max_delay=float(values[delay_name].max()) if delay_name else 0.0,
    )


def _validate_work(planned: Experiment, draw_count: int) -> None:
    step = (planned.solver.step or planned.model.step) / planned.solver.refine
    duration = sum(trial.time[-1] for trial in planned.trials)
    validate_work(
        duration / step * draw_count * len(planned.model.states),
        f"{len(planned.trials):,} candidates with draws={draw_count}",
        "Use fewer or shorter candidates, or fewer draws.",
    )


def _estimate_gain(data: PlannedData, targets: Matrix | None, parameter_count: int) -> float:
    """Estimate the gain from the draws that could be solved. It is NaN if most could not."""
    is_solved = np.isfinite(data.whitened).all(axis=1)
    if is_solved.mean() <= 0.5:
        return np.nan
    predictions = data.whitened[is_solved]
    if targets is None:
        return estimate_total_information(predictions, parameter_count)
    return estimate_target_information(predictions, targets[is_solved], parameter_count)
