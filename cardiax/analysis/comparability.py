"""Whether the likelihoods of several problems are densities of the same samples."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
from jaxtyping import Float, Int

from cardiax.errors import InputError
from cardiax.problem.folds import assign_folds
from cardiax.problem.noise import NOISE_MODELS
from cardiax.problem.problem import Problem

RELATIVE_TOLERANCE = 1e-9
MAX_NAMED_TRIALS = 3


def require_same_data(problems: Mapping[str, Problem]) -> None:
    """Reject problems whose samples differ, or whose likelihoods count them differently.

    The order of the trials, their conditions and their noise models may differ.

    Args:
        problems: The problems, by the names that messages use.
    """
    (first_name, first), *others = problems.items()
    for name, problem in others:
        pair = f"{first_name!r} and {name!r}"
        if not _are_close(_tabulate_samples(first), _tabulate_samples(problem)):
            raise InputError(
                f"{pair} were fitted to different data: {_describe_data(first)}, and "
                f"{_describe_data(problem)}. Models compare only on the same samples. Give both "
                "the same recordings and options, or use cx.score_recordings."
            )
        if _list_likelihood_forms(first) != _list_likelihood_forms(problem):
            raise InputError(
                f"{pair} count the same samples differently, under the noise {first.noise.name} "
                f"and {problem.noise.name}. Give both the same noise."
            )


def have_same_known_errors(problems: Mapping[str, Problem]) -> bool:
    """Test whether `problems`, which have the same data, give each sample one preprocessing SD."""
    first, *others = (np.sort(x.experiment.preprocessing_sd) for x in problems.values())
    return all(_are_close(first, other) for other in others)


def sort_folds(problem: Problem) -> Int[np.ndarray, " fold"]:
    """Return the folds of `problem` in an order that does not depend on that of its trials."""
    return np.argsort(np.bincount(assign_folds(problem.trials), problem.observed), kind="stable")


def _tabulate_samples(problem: Problem) -> Float[np.ndarray, "4 sample"]:
    """Return the value, the time, the cycle length and the fold's rank of each sample."""
    trials = problem.trials
    # The pacing that precedes a steady beat, and so the origin of its times, depends on the model.
    times = [trial.time - trial.design.time_axis.get_origin(trial.protocol) for trial in trials]
    cycle_lengths = [np.full(len(trial.time), trial.cycle_length or 0.0) for trial in trials]
    ranks = np.argsort(sort_folds(problem))[assign_folds(trials)]
    table = np.stack([problem.observed, np.hstack(times), np.hstack(cycle_lengths), ranks])
    return table[:, np.argsort(ranks, kind="stable")]


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    tolerance = RELATIVE_TOLERANCE * np.abs(first).max(axis=-1, keepdims=True)
    return first.shape == second.shape and bool(np.all(np.abs(first - second) <= tolerance))


def _list_likelihood_forms(problem: Problem) -> list[tuple[float, str]]:
    """Return each signal's exponent, and the name of any noise that its observation adapted.

    An adapted noise, such as that of binned samples, need not be a density of the samples alone.
    """
    members = [problem.noise.members[signal] for signal in problem.experiment.signals]
    return sorted(
        (power, "" if noise == NOISE_MODELS[noise.name] else noise.name) for noise, power in members
    )


def _describe_data(problem: Problem) -> str:
    kinds = dict.fromkeys(trial.observation.description for trial in problem.trials)
    names = dict.fromkeys(trial.name for trial in problem.trials)
    listed_names = "; ".join(islice(names, MAX_NAMED_TRIALS))
    if len(names) > MAX_NAMED_TRIALS:
        listed_names += f"; and {len(names) - MAX_NAMED_TRIALS} more"
    return f"{len(problem.observed)} samples of {' and '.join(kinds)} ({listed_names})"
