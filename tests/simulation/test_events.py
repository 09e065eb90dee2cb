"""The rule "events", against a closed form and against fine steps."""

import jax
import numpy as np
import pytest
from example_problems import FK

import cardiax as cx

EVENTS = cx.Solver(rule="events")


def compute_timer_rates(y, p, current, g):
    return {"x": -y.x / p.tau, "elapsed": 1 - g}


TIMER = cx.Model(
    compute_timer_rates,
    initial={"x": 1.0, "elapsed": 0.0},
    params={"tau": 10.0, "level": 0.3},
    switches=lambda y, p: {"g": y.x - p.level},
    step=0.5,
)
"""`elapsed` is the time since x fell through `level`, at tau log(1 / level)."""


def measure_elapsed(level):
    return cx.simulate(TIMER, cx.Stimuli([]), {"level": level}, [30.0], solver=EVENTS)["elapsed"]


def test_crossing_time_is_accurate_and_has_no_ripple(x64):
    levels = np.linspace(0.25, 0.35, 64)
    errors = np.ravel(measure_elapsed(levels)) - (30 + 10 * np.log(levels))
    assert np.abs(errors).max() < 0.01
    assert np.abs(np.diff(errors)).max() < 1e-3


def test_derivative_includes_the_crossing(x64):
    derivative = jax.grad(lambda level: measure_elapsed(level).sum())(0.3)
    assert derivative == pytest.approx(10 / 0.3, rel=0.01)


def test_paced_cells_match_fine_steps(x64):
    rng = np.random.default_rng(0)
    params = {name: value * rng.uniform(0.95, 1.05, 8) for name, value in FK.params.items()}
    protocol = cx.Pacing(350, 3, cx.Pulse(0.6))
    times = np.arange(10.0, 1050, 25)
    solvers = cx.Solver(rule="events", refine=2), cx.Solver(refine=32)
    actual, expected = (cx.simulate(FK, protocol, params, times, solver=x).voltage for x in solvers)
    np.testing.assert_allclose(actual, expected, atol=0.005)
