"""Reading several signals of a sweep from one solve, that of its host trial."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardiax.models.model import Values
from cardiax.problem.experiment import Experiment
from cardiax.problem.solution import Solution
from cardiax.problem.trial import Trial
from cardiax.problem.trial_group import TrialGroup, build_trial_group

type Samples = Float[Array, " sample"]


def list_sweeps(trials: Sequence[Trial]) -> list[list[int]]:
    """Return the indices of the `trials` that share each solve, with the host's first.

    A trial that does not follow its host, as in a figure of one signal, gets a solve of its own.
    """
    sweeps: list[list[int]] = []
    for index, trial in enumerate(trials):
        host = trials[sweeps[-1][0]] if sweeps else trial
        if (host.signal, host.sweep_index) == (trial.signal.host, trial.sweep_index):
            sweeps[-1].append(index)
        else:
            sweeps.append([index])
    return sweeps


def build_shared_groups(host: Experiment, *others: Experiment) -> list[TrialGroup]:
    """Stack the trials of each signal, so that all can be read from the solve of the first group.

    Args:
        host: The trials that are solved.
        others: For each further signal, one trial for each of those.
    """
    groups = list(map(build_trial_group, others))
    extra_times = np.hstack([group.solver_times for group in groups]) if groups else None
    host_group = build_trial_group(host, extra_times)
    return [host_group, *(_relocate_points(group, host_group) for group in groups)]


def _relocate_points(group: TrialGroup, host: TrialGroup) -> TrialGroup:
    """Make the points of `group` index the flattened states of `host`."""
    columns = np.stack(
        list(map(np.searchsorted, host.solver_times, group.solver_times, strict=True))
    )
    row_starts = host.solver_times.shape[1] * np.arange(len(columns))
    indices = (row_starts[:, None] + columns).ravel()[group.points.indices]
    return replace(group, points=group.points._replace(indices=indices), step_count=0.0)


def read_solution(group: TrialGroup, host_solution: Solution, params: Values) -> Solution:
    """Return what `group.solve` would, without solving.

    Args:
        group: One of the later results of `build_shared_groups`.
        host_solution: The solution of the first.
        params: The parameters of the group's signal.
    """
    return host_solution._replace(
        params=params,
        trial_params=group.select_trial_params(params),
        points=group.points,
        trial_indices=group.trial_indices,
        is_observed=group.is_observed,
    )


def align_with_host(
    group: TrialGroup, values: Samples, host: TrialGroup, host_prediction: Samples
) -> Samples:
    """Swap the beats of each trial whose host swaps them, so that alternans keeps its phase.

    Args:
        group, values: A group that reads the solve of `host`, and its samples to reorder.
        host, host_prediction: That group, and its predicted samples.
    """
    if group.alternative_order is None:
        return values
    indices = jnp.arange(len(host_prediction))
    is_moved = host.align(host_prediction, indices) != indices
    moved_counts = jax.ops.segment_sum(
        is_moved.astype(int), host.trial_indices, len(host.solver_times)
    )
    return jnp.where(moved_counts[group.trial_indices] > 0, values[group.alternative_order], values)
