"""The check that the draws conduct, in a cable."""

from collections.abc import Sequence

import numpy as np

from cardiax._parallel.devices import use_double_precision
from cardiax.checks import MIN_CONDUCTION_PROBABILITY, Check
from cardiax.models.model import Model, Values
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.parameters import select_condition
from cardiax.problem.trial import Trial
from cardiax.simulation.excitability import compute_safety_factors
from cardiax.simulation.propagation import Outcome, Tissue, measure_cables

DRAW_COUNT = 128
SCREENED_RANKS = np.r_[0:8, 8:DRAW_COUNT:10]
"""Ranks by safety factor: the least excitable draws, and a spread of the others. The remaining
cables are solved only if one of these fails."""


def check_conduction(model: Model, trials: Sequence[Trial], fit: FitStatistics) -> Check:
    """Check that a wave travels along a resting cable of the fitted cells, in each condition.

    Args:
        model: A model that `compute_safety_factor` applies to.
        trials: Supply the conditions.
        fit: Supplies the draws and the fit's numerics.
    """
    draws = fit.sample(DRAW_COUNT)
    tissue = Tissue(model, fit.solver)
    probability = min(
        _estimate_probability(tissue, select_condition(draws, condition))
        for condition in {trial.condition for trial in trials}
    )
    passed = probability >= MIN_CONDUCTION_PROBABILITY
    message = f"In a cable, {probability:.0%} of the draws that were tried conduct."
    if not passed:
        message = (
            f"In a cable, {1 - probability:.0%} of the draws do not conduct, so they cannot stand "
            "for cells in tissue. Allow a stronger inward current in the priors, or try another "
            "model."
        )
    return Check("conduction", probability, MIN_CONDUCTION_PROBABILITY, passed, message)


def _estimate_probability(tissue: Tissue, draws: Values) -> float:
    params = {name: np.resize(draws[name], DRAW_COUNT) for name in tissue.model.params}
    with use_double_precision():
        order = np.argsort(np.asarray(compute_safety_factors(tissue.model, params)))
    rows = np.column_stack(list(params.values()))[order]

    def measure_fraction(rows: np.ndarray) -> float:
        measurements = measure_cables(tissue, rows, [None], beat_count=1)
        return float(np.mean([item.outcome is Outcome.CONDUCTED for item in measurements]))

    return 1.0 if measure_fraction(rows[SCREENED_RANKS]) == 1 else measure_fraction(rows)
