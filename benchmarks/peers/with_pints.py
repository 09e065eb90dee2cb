"""PINTS's adaptive Metropolis (Haario-Bardenet) on C or on Myokit, started at the true values."""

import numpy as np
import pints

from peers import with_c, with_myokit
from peers.common import (
    RELATIVE_PRIOR_SD,
    SIGMA_PRIOR_SCALE,
    TRUE_SIGMA,
    PublishedProblem,
    get_cpu_seconds,
    summarize_draws,
)

SIMULATOR_BUILDERS = {"c": with_c.build_simulator, "myokit": with_myokit.build_simulator}
ITERATION_COUNTS = {"c": 100_000, "myokit": 12_000}
"""The first fifth of a chain is discarded as warm-up."""
RELATIVE_PROPOSAL_SD = 0.005


class LogPosterior(pints.LogPDF):
    """The log posterior in one function, which is faster than PINTS's composed classes.

    Args:
        published: A `PublishedProblem`.
        predict_samples: A function from the model's parameter vector to the predicted samples.
    """

    def __init__(self, published, predict_samples):
        self.predict_samples = predict_samples
        self.observed = published.observed
        self.prior_means = np.append(published.prior_centers, 0)
        self.prior_sds = np.append(RELATIVE_PRIOR_SD * published.prior_centers, SIGMA_PRIOR_SCALE)

    def n_parameters(self):
        return len(self.prior_means)

    def __call__(self, parameters):
        if parameters.min() <= 0:
            return -np.inf
        sigma = parameters[-1]
        residuals = (self.predict_samples(parameters[:-1]) - self.observed) / sigma
        prior_residuals = (parameters - self.prior_means) / self.prior_sds
        sum_of_squares = residuals @ residuals + prior_residuals @ prior_residuals
        return -len(self.observed) * np.log(sigma) - sum_of_squares / 2


def time_mcmc(model_key, backend):
    published = PublishedProblem(model_key)
    log_posterior = LogPosterior(published, SIMULATOR_BUILDERS[backend](published, smooth=True))
    initial_point = np.append(published.prior_centers, TRUE_SIGMA)
    proposal_covariance = np.diag((RELATIVE_PROPOSAL_SD * initial_point) ** 2)
    controller = pints.MCMCController(
        log_posterior, 1, [initial_point], proposal_covariance, method=pints.HaarioBardenetACMC
    )
    controller.set_max_iterations(ITERATION_COUNTS[backend])
    controller.set_log_to_screen(False)
    np.random.seed(0)  # noqa: NPY002  PINTS draws from NumPy's global state
    start_time = get_cpu_seconds()
    draws = controller.run()[0, ITERATION_COUNTS[backend] // 5 :]
    seconds = get_cpu_seconds() - start_time
    return summarize_draws([*published.parameter_names, "sigma"], draws, seconds)


TASKS = {"mcmc": time_mcmc}
