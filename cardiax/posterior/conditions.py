"""One condition of a joint fit, as it was recorded or at other known values such as a new dose."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cardiax._validation import require_known, require_non_negative
from cardiax.errors import InputError
from cardiax.posterior.condition_statistics import ConditionStatistics
from cardiax.posterior.record import PosteriorRecord, drop_evidence
from cardiax.problem.experiment import Experiment
from cardiax.problem.hill_block import DOSE
from cardiax.problem.parameters import Parameter, select_condition
from cardiax.problem.priors import is_finite_number


def require_one_condition(experiment: Experiment) -> None:
    """Reject an `experiment` in which the model's parameters have no single value."""
    if not experiment.model.params.keys().isdisjoint(experiment.differ):
        raise InputError(
            f"The parameters differ by condition. Choose one, as in "
            f"posterior.condition({experiment.conditions[0]!r})."
        )


def select_posterior_condition[T: PosteriorRecord](
    record: T, name: str | None, values: Mapping[str, float]
) -> T:
    """Implement `Posterior.condition`.

    Args:
        record: The joint fit.
        name, values: As in that method.
    """
    experiment = record.problem.experiment
    conditions = experiment.conditions
    if name is not None:
        require_known("condition", name, conditions)
    elif not values:
        raise InputError("Give the name of a condition, or known values such as dose=3.")
    selected_name = name or next(iter(conditions), None)
    parameters = select_condition(record.problem.parameters, selected_name, conditions)
    _validate_values(parameters, values, has_drug=bool(experiment.blocks))
    if name is None:
        _require_determined(experiment, values)
    fixed = select_condition(record.problem.fixed, selected_name, conditions) | dict(values)
    problem = record.problem.select_condition(selected_name, values)

    def select_draws(draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        selected = fixed | select_condition(draws, selected_name, conditions)
        selected |= {x.name: x.apply(selected, selected[DOSE]) for x in experiment.blocks}
        return {key: np.asarray(selected[key]) for key in problem.priors}

    draws = select_draws(record.draws)
    particle_draws = None
    particle_stats = None
    if record.particle_draws is not None and record.particle_stats is not None:
        particle_draws = select_draws(record.particle_draws)
        particle_stats = ConditionStatistics(record.particle_stats, problem, particle_draws)
    return replace(
        record,
        problem=problem,
        draws=draws,
        stats=ConditionStatistics(record.stats, problem, draws),
        prior_draws=select_draws(record.prior_draws),
        info=drop_evidence(record.info),
        notes=(*record.notes, _describe_values(selected_name, values)) if values else record.notes,
        particle_draws=particle_draws,
        particle_stats=particle_stats,
        stored_predictive_draws=None,
    )


def _validate_values(
    parameters: Mapping[str, Parameter], values: Mapping[str, float], *, has_drug: bool
) -> None:
    for name, value in values.items():
        require_known("parameter", name, parameters)
        if not isinstance(parameters[name].prior, float):
            raise InputError(
                f"{name} was inferred, so it cannot be set. Only a value that was known can."
            )
        if not is_finite_number(value):
            raise InputError(f"{name} must be one finite number, not {value!r}.")
    if has_drug:
        require_non_negative(dose=values.get(DOSE))


def _require_determined(experiment: Experiment, values: Mapping[str, float]) -> None:
    """Reject `values` that leave a parameter of the model with a value in each condition."""
    determined_names = set(values)
    if DOSE in values:
        determined_names.update(block.name for block in experiment.blocks)
    for name in experiment.differ:
        if name not in determined_names and name in experiment.model.params:
            raise InputError(
                f"{name} differs by condition. Name the condition that it is taken from, as in "
                f"posterior.condition({experiment.conditions[0]!r}, ...)."
            )


def _describe_values(name: str | None, values: Mapping[str, float]) -> str:
    settings = ", ".join(f"{key} = {value:g}" for key, value in values.items())
    source = f"the condition {name!r}" if name else "the fit"
    return f"This is a prediction at {settings}. Its data and residuals are those of {source}."
