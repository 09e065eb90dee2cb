"""The correction of the evidence for the solver's error.

An error that is the same in all draws moves no posterior mean, so refinement does not remove it.
"""

import math
from dataclasses import replace

from scipy.special import logsumexp

from cardiax.curves.weights import select_evenly
from cardiax.inference.samplers.base import Draws
from cardiax.inference.samplers.log_weights import compute_log_mean_error
from cardiax.problem.log_density import LogDensity

CORRECTION_DRAW_COUNT = 128


def correct_evidence(draws: Draws, reference: LogDensity) -> Draws:
    """Return draws with the evidence of a more accurate density, by importance sampling.

    Args:
        draws: Draws that have a `log_evidence`, and their log density as the statistic "lp".
        reference: The sampled density with a finer solver.
    """
    indices = select_evenly(len(draws.points), CORRECTION_DRAW_COUNT)
    log_density = reference.compute_terms(draws.points[indices]).log_density
    log_weights = log_density - draws.stats["lp"].ravel()[indices]
    info = dict(draws.info)
    info["log_evidence"] += float(logsumexp(log_weights)) - math.log(len(indices))
    error = compute_log_mean_error(log_weights)
    info["log_evidence_se"] = math.hypot(info["log_evidence_se"], error)
    return replace(draws, info=info)
