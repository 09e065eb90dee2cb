"""A model with a Jacobian is solved in double precision, also under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cardiax as cx

pytestmark = pytest.mark.filterwarnings("error")  # JAX warns when it truncates an operation.

TINY = 1e-60
TIMES = np.array([0.5, 1.0, 2.0])
RATES = np.array([1.0, 0.5], np.float32)
# This is dx/dt = -k x, but evaluates to 0/0 in single precision.
DECAY_MODEL = cx.Model(
    lambda y, p, current: {"x": -p.k * y.x * p.scale / p.scale},
    initial={"x": 1.0},
    params={"k": 1.0, "scale": TINY},
    linearised=lambda y, p, current: {("x", "x"): -p.k},
    step=0.01,
)


def simulate_decay(k, times=TIMES, **options):
    return cx.simulate(DECAY_MODEL, cx.Stimuli([]), {"k": k}, times, **options).voltage


def sum_decay(k):
    return simulate_decay(k).sum()


@pytest.mark.parametrize(
    ("function", "order"),
    [
        (lambda _: jax.jit(lambda: simulate_decay(RATES).sum(axis=1))(), 0),
        (jax.vmap(sum_decay), 0),
        (jax.grad(sum_decay), 1),
        (jax.vmap(jax.grad(jax.jit(sum_decay))), 1),
        (lambda k: jnp.diag(jax.hessian(jax.jit(sum_decay))(k)), 2),
    ],
    ids=["jit", "vmap", "grad", "vmap-grad-jit", "hessian"],
)
def test_transformed_simulation_matches_closed_form(function, order):
    actual = function(jnp.asarray(RATES))
    expected = ((-TIMES) ** order * np.exp(-np.outer(RATES, TIMES))).sum(axis=1)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_gradient_in_times_and_initial_state_matches_closed_form():
    def sum_samples(times, start):
        return simulate_decay(1.0, times, initial={"x": start}).sum()

    times_gradient, start_gradient = jax.jit(jax.grad(sum_samples, (0, 1)))(TIMES, 3.0)
    np.testing.assert_allclose(times_gradient, -3 * np.exp(-TIMES), rtol=1e-4)
    np.testing.assert_allclose(start_gradient, np.exp(-TIMES).sum(), rtol=1e-4)


def test_diffrax_solver_is_lowered_in_double_precision():
    actual = jax.jit(lambda k: simulate_decay(k, solver=cx.Solver("diffrax")))(1.0)
    np.testing.assert_allclose(actual, np.exp(-TIMES), rtol=1e-4)
