"""pyABC on the C simulator, with the same final tolerance as cardiax."""

import logging
import tempfile

import numpy as np
import pyabc
from published import ABC_TOLERANCES

from peers import with_c
from peers.common import RELATIVE_PRIOR_SD, PublishedProblem, get_cpu_seconds, summarize_draws

PARTICLE_COUNT = 500
TOLERANCE_QUANTILE = 0.3
FAILED_SIMULATION_SSE = 1e9


def time_abc(model_key):
    published = PublishedProblem(model_key)
    final_tolerance = ABC_TOLERANCES[model_key]
    predict_samples = with_c.build_simulator(published, smooth=False)
    logging.getLogger("ABC").setLevel(logging.WARNING)

    class BoundedQuantileEpsilon(pyabc.QuantileEpsilon):
        def __call__(self, t):
            return max(super().__call__(t), final_tolerance)

    def simulate_statistics(params):
        predicted = predict_samples([params[name] for name in published.parameter_names])
        errors = predicted - published.observed
        return {"sse": float(np.nan_to_num(errors @ errors, nan=FAILED_SIMULATION_SSE))}

    priors = {
        name: pyabc.RV("foldnorm", 1 / RELATIVE_PRIOR_SD, 0, RELATIVE_PRIOR_SD * center)
        for name, center in published.model.params.items()
    }
    sampler = pyabc.ABCSMC(
        simulate_statistics,
        pyabc.Distribution(**priors),
        lambda simulated, _: simulated["sse"],
        population_size=PARTICLE_COUNT,
        eps=BoundedQuantileEpsilon(alpha=TOLERANCE_QUANTILE),
        sampler=pyabc.SingleCoreSampler(),
    )
    np.random.seed(0)  # noqa: NPY002  pyABC draws from NumPy's global state
    with tempfile.TemporaryDirectory() as directory:
        start_time = get_cpu_seconds()
        sampler.new(f"sqlite:///{directory}/abc.db", {"sse": 0.0})
        particles, weights = sampler.run(minimum_epsilon=final_tolerance).get_distribution()
    seconds = get_cpu_seconds() - start_time
    return summarize_draws(list(particles), particles.to_numpy(), seconds, weights)


TASKS = {"abc": time_abc}
