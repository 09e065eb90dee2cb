"""Derivatives where the voltage stays at a switch's threshold."""

import jax
import numpy as np
import pytest

import cardiax as cx

PARAMS = {"tau_in": 0.29, "tau_open": 75.48, "tau_close": 451.39}
TAU_OUT = 1.32


def compute_mean_voltage(tau_out, u_gate):
    params = PARAMS | {"tau_out": tau_out, "u_gate": u_gate}
    times = np.arange(0, 800, 20.0)
    return cx.simulate("mitchell-schaeffer", cx.Pacing(400, 2), params, times).voltage.mean()


@pytest.mark.slow
def test_gradient_matches_finite_differences_with_and_without_chattering():
    # The plateau settles at a u_gate above 0.5, and falls through one below it.
    u_gate = np.array([0.55, 0.6, 0.65, 0.13])
    evaluate = jax.jit(jax.vmap(jax.value_and_grad(compute_mean_voltage)))
    _, actual = evaluate(np.full(4, TAU_OUT), u_gate)
    upper, _ = evaluate(np.full(4, TAU_OUT + 0.003), u_gate)
    lower, _ = evaluate(np.full(4, TAU_OUT - 0.003), u_gate)
    np.testing.assert_allclose(actual, (upper - lower) / 0.006, rtol=0.1, atol=0.005)
