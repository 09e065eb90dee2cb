"""The biomarker changes of `contrast`, for an upstroke whose rate is known in closed form."""

import jax.numpy as jnp
import numpy as np
import pytest

import cardiax as cx


def compute_derivatives(y, p, current):
    """A pulse resets the clock. The voltage rises along a sigmoid at `latency`, and falls later."""

    def compute_sigmoid_slope(center, width):
        return (1 - jnp.tanh((y.clock - center) / width) ** 2) / (2 * width)

    rise = compute_sigmoid_slope(p.latency, p.width)
    fall = compute_sigmoid_slope(150, 10)
    return {"v": (1 - current) * (rise - fall), "clock": 1 - current * (1 + 40 * y.clock)}


SIGMOID_MODEL = cx.Model(
    compute_derivatives,
    initial={"v": 0.0, "clock": 300.0},
    params={"latency": 2.0, "width": 0.1},
    priors={"latency": {"uniform": [1, 30]}, "width": {"uniform": [0.05, 0.5]}},
    step=0.02,
)


@pytest.mark.slow
def test_contrast_resolves_fast_upstroke_at_any_latency():
    sweep = cx.Sweep(np.arange(3.0), np.arange(3.0), cx.Pacing(250, 1))
    data = {"control": sweep, "drug": sweep}
    problem = cx.Problem(SIGMOID_MODEL, data, {"sigma": 1}, differ=["latency", "width"])
    latencies = np.random.default_rng(0).uniform(1, 30, (2, 1, 40))
    draws = {
        "latency[control]": latencies[0],
        "latency[drug]": latencies[1],
        "width[control]": np.full((1, 40), 0.1),
        "width[drug]": np.full((1, 40), 0.125),
    }
    posterior = cx.Posterior(problem, "auto", draws, {}, problem.prior_draws, {}, [])
    row = cx.contrast(posterior).loc["drug", "upstroke_rate change"]
    expected = 1 / (2 * 0.125) - 1 / (2 * 0.1)
    assert row[["2.5%", "97.5%"]].tolist() == pytest.approx([expected] * 2, abs=0.01)
