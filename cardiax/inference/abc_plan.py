"""Resolving the arguments of `abc_smc` into a density, a schedule and stages."""

from functools import partial

from cardiax._validation import require_count, require_known, require_non_negative
from cardiax.errors import InputError
from cardiax.inference import budgets
from cardiax.inference.plan import FitPlan
from cardiax.inference.samplers.abc_smc import AbcSmc
from cardiax.inference.samplers.base import Sampler
from cardiax.inference.samplers.mode_search import ModeSearch
from cardiax.inference.samplers.tolerances import (
    CalibratedSseSchedule,
    HalvingSchedule,
    LikelihoodSchedule,
    QuantileSchedule,
    Schedule,
)
from cardiax.problem.distances import NAMED_SUMMARIES, Distance, DistanceDensity, Summaries
from cardiax.problem.presets import AbcSchedule
from cardiax.problem.problem import Problem

MAX_PARTICLES = 2**20
MAX_PROPOSAL_MODES = 8


def build_abc_plan(
    problem: Problem,
    particles: int,
    tolerance: float | None,
    distance: str | Distance | None,
    summaries: str | Summaries | None,
    search: bool,
) -> FitPlan:
    """Check the arguments of `abc_smc`, and choose its defaults.

    In the plan's `info`, "uses_noise" tells whether acceptance follows the noise model. "loose"
    tells whether the user or the preset, and not the data, decides how close a fit must be.

    Args:
        problem, particles, tolerance, distance, summaries, search: As in `abc_smc`.
    """
    require_count("particles", particles, 10, MAX_PARTICLES)
    if distance is not None and not callable(distance):
        require_known("distance", distance, ("noise", "sse"))
    if isinstance(summaries, str):
        require_known("summaries", summaries, NAMED_SUMMARIES)
        summaries = NAMED_SUMMARIES[summaries]
    has_criterion = tolerance is not None or summaries is not None
    if distance == "noise" and has_criterion:
        raise InputError(
            "distance='noise' takes no tolerance and no summaries. Use distance='sse' with them."
        )
    require_non_negative(tolerance=tolerance)

    mode_search = ModeSearch(budgets.SEARCH_COST, MAX_PROPOSAL_MODES)
    search_stages: list[Sampler] = [ModeSearch(), mode_search] if search else []
    prefers_halving = problem.preset.abc_schedule is AbcSchedule.HALVING
    if distance == "noise" or (distance is None and not has_criterion and not prefers_halving):
        samplers = [*search_stages, AbcSmc(particles, LikelihoodSchedule())]
        return FitPlan("abc", problem, samplers, info={"loose": False, "uses_noise": True})

    # A distance does not depend on the noise's parameters, so they are fixed.
    free_noise_names = [name for name in problem.noise.parameters if name in problem.priors]
    if free_noise_names:
        medians = problem.prior_medians
        problem = problem.with_priors({name: medians[name] for name in free_noise_names})

    distance_function = distance if callable(distance) else None
    is_default_sse = distance_function is None and not has_criterion
    schedule: Schedule = QuantileSchedule(tolerance)
    if is_default_sse and prefers_halving:
        schedule = HalvingSchedule(problem.fixed["sigma"])
    elif is_default_sse and search:
        schedule = CalibratedSseSchedule()
    return FitPlan(
        "abc",
        problem,
        [*search_stages, AbcSmc(particles, schedule)],
        build_density=partial(
            DistanceDensity.from_problem, problem, distance=distance_function, summaries=summaries
        ),
        fixed_solver=problem.preset.abc_solver,
        info={"loose": not isinstance(schedule, CalibratedSseSchedule), "uses_noise": False},
        estimated_signals=[
            x for x in problem.experiment.signals if x.qualify_name("sigma") in free_noise_names
        ],
    )
