"""`optimize`: the local maxima of a problem's posterior density."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cardiax._validation import require_count
from cardiax.inference.budgets import SEARCH_COST
from cardiax.inference.driver import MAX_SEED, use_device
from cardiax.inference.optimizers.multistart import find_modes
from cardiax.problem.problem import Problem

MAX_STARTS = 2000
MAX_PRINTED_OPTIMA = 5


@dataclass(frozen=True)
class Optimum:
    """A local maximum of the posterior density, in the coordinates that samplers use.

    Attributes:
        params: The model's parameters, including fixed ones, as `simulate` takes them.
        nuisance: The other parameters, such as `sigma` and `gain`.
        starts: How many starts ended here.
    """

    params: Mapping[str, float]
    nuisance: Mapping[str, float]
    log_density: float
    sse: float
    pseudo_r2: float
    starts: int


class Optima(tuple[Optimum, ...]):
    """The distinct optima, best first. `params` and `sse` are those of the best."""

    @property
    def params(self) -> Mapping[str, float]:
        return self[0].params

    @property
    def sse(self) -> float:
        return self[0].sse

    def __repr__(self) -> str:
        import pandas as pd

        shown = self[:MAX_PRINTED_OPTIMA]
        statistics = pd.DataFrame(
            [(optimum.log_density, optimum.pseudo_r2, optimum.starts) for optimum in shown],
            columns=["log_density", "pseudo_r2", "starts"],
        )
        # A separate table, since a parameter may have the name of a statistic.
        parameters = pd.DataFrame([{**optimum.params, **optimum.nuisance} for optimum in shown])
        table = pd.concat([statistics.T, parameters.T]).to_string(float_format="{:.5g}".format)
        return f"The best {len(shown)} of {len(self)} distinct optima\n{table}"


def optimize(problem: Problem, *, seed: int = 0, starts: int | None = None) -> Optima:
    """Screen draws from the priors in batches, and run least squares from the best of them.

    Args:
        problem: What to fit.
        seed: The source of the draws.
        starts: The number of starts. By default there are 16, and 20 more for each parameter
            unless those all agree.
    """
    if starts is not None:
        require_count("starts", starts, 1, MAX_STARTS)
    require_count("seed", seed, 0, MAX_SEED)
    with use_device():
        density = problem.target()
        modes = find_modes(density, np.random.default_rng(seed), starts, SEARCH_COST)
        sse = density.compute_terms(modes.z).sse

    optima = []
    for index, free_values in enumerate(density.to_parameters(modes.z).tolist()):
        values = problem.fixed | dict(zip(problem.priors, free_values, strict=True))
        params = {
            name: value
            for name, value in values.items()
            if problem.parameters[name].base_name in problem.model.params
        }
        optimum = Optimum(
            params=params,
            nuisance={name: value for name, value in values.items() if name not in params},
            log_density=float(modes.log_density[index]),
            sse=float(sse[index]),
            pseudo_r2=float(problem.compute_pseudo_r2(sse[index])),
            starts=int(modes.start_counts[index]),
        )
        optima.append(optimum)
    return Optima(optima)
