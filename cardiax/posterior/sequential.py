"""A posterior as the prior of a later fit."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from cardiax._validation import require_count, require_known
from cardiax.errors import FitWarning, InputError
from cardiax.posterior.record import PosteriorRecord
from cardiax.problem.joint_density import EstimatedDensity
from cardiax.problem.joint_prior import MAX_JOINT_SIZE, JointPrior
from cardiax.problem.prior_support import Bounds
from cardiax.problem.priors import MissingPrior, get_prior_bounds

MIN_EFFECTIVE_DRAWS_PER_PARAMETER = 10


def build_priors(record: PosteriorRecord, names: Sequence[str] | None) -> dict[str, Any]:
    """Implement `Posterior.to_priors`.

    Args:
        record: The earlier fit.
        names: As in that method.
    """
    problem = record.problem
    if names is None:
        names = _list_cell_parameters(record)
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        require_known("parameter", name, problem.parameters)
    free_names = tuple(name for name in names if name in record.draws)
    require_count("The number of inferred parameters in names", len(free_names), 1, MAX_JOINT_SIZE)

    draws = np.column_stack([record.draws[name].ravel() for name in free_names])
    distinct_count = len(np.unique(draws, axis=0))
    effective_count = min(np.median([record.ess[name] for name in free_names]), distinct_count)
    min_count = MIN_EFFECTIVE_DRAWS_PER_PARAMETER * len(free_names)
    if not effective_count >= min_count:
        raise InputError(
            f"The posterior has {effective_count:.0f} effective draws, and a prior on "
            f"{len(free_names)} parameters needs {min_count}. Repeat that fit with more draws."
        )
    if record.failures:
        message = f"The posterior that is used as a prior failed a check. {record.failures[0]}"
        warnings.warn(message, FitWarning, stacklevel=3)

    bounds = np.array([_get_bounds(record, name) for name in free_names])
    density = EstimatedDensity.from_draws(free_names, bounds, draws, float(effective_count))
    joint = JointPrior(free_names, density, bounds, "Posterior")
    return {name: problem.fixed[name] for name in names if name in problem.fixed} | joint.split()


def _list_cell_parameters(record: PosteriorRecord) -> list[str]:
    """Name the parameters of the model and of the drug, without known values by condition."""
    problem = record.problem
    base_names = set(problem.model.params)
    for block in problem.experiment.blocks:
        base_names |= {block.ic50_name, block.hill_name}
    return [
        name
        for name, parameter in problem.parameters.items()
        if parameter.base_name in base_names and (name in record.draws or not parameter.condition)
    ]


def _get_bounds(record: PosteriorRecord, name: str) -> Bounds:
    prior = record.problem.priors[name]
    if not isinstance(prior, MissingPrior):
        return get_prior_bounds(prior)
    is_positive = min(record.prior_draws[name].min(), record.draws[name].min()) > 0
    return (0.0 if is_positive else -np.inf), np.inf
