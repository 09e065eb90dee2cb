"""The safety factor, against Nagumo's closed form and against cables."""

import numpy as np
import pytest
from example_problems import FK, MS

import cardiax as cx
from cardiax.simulation.excitability import FRONT_RATES, compute_safety_factors


def compute_cubic_rate(y, p, current):
    return {"u": p.k * y.u * (y.u - p.a) * (0.95 - y.u) + current}


def test_cubic_membrane_is_critical_at_the_closed_form_rate(x64):
    """Nagumo's front of height A is logistic, with the rate k A (A - 2 a) / 2."""
    model = cx.Model(compute_cubic_rate, initial={"u": 0.0}, params={"k": 1.0, "a": 0.1})
    thresholds = np.array([0.05, 0.1, 0.2])
    gains = 2 * FRONT_RATES[0] / (0.95 * (0.95 - 2 * thresholds))
    safety_factors = compute_safety_factors(model, {"k": gains, "a": thresholds})
    # The exact front gives 1, and the best of the others only a little more.
    assert ((safety_factors >= 1) & (safety_factors < 1.25)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "name", "high"), [(MS, "tau_in", 2.0), (FK, "tau_d", 0.9)])
def test_cells_with_a_safety_factor_of_one_conduct(x64, model, name, high):
    rng = np.random.default_rng(0)
    params = {key: value * rng.uniform(0.9, 1.1, 24) for key, value in model.params.items()}
    params[name] = np.geomspace(model.params[name] / 2, high, 24)
    safety_factors = np.asarray(compute_safety_factors(model, params))
    is_conducting = np.isfinite(cx.compute_conduction_velocity(model, params=params))[:, 0]
    assert is_conducting[safety_factors >= 1].all()
    assert not is_conducting[safety_factors < 0.3].any()
    assert 4 < is_conducting.sum() < 22
