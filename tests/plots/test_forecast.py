"""The hidden states of the report."""

import numpy as np

import cardiax as cx
from cardiax.plots.forecast import predict_hidden_states


def compute_derivatives(y, p, current):
    return {"V": -(y.V + 65) / p.tau + current, "clock": 1.0, "filtered": (y.V - y.filtered) / 50}


def test_hidden_states_of_current_clamp_follow_the_holding_period(posterior_factory):
    model = cx.Model(
        compute_derivatives,
        initial={"V": -65.0, "clock": 0.0, "filtered": -65.0},
        params={"tau": 10.0},
        priors={"tau": {"uniform": [5, 20]}},
        units={"V": "mV", "current": "uA/cm^2"},
    )
    time = np.arange(0, 100, 0.5)
    current = np.where(time < 60, -50.0, 0.0)
    recording = cx.Recording.from_arrays(time - 90, time=time, current=current, unit="mV")
    problem = cx.Problem(model, recording, {"area": 5000})  # 1 uA/cm^2
    _, bands = predict_hidden_states(posterior_factory(problem, log_sd=0), 32)

    times = bands["clock"].time
    np.testing.assert_allclose(bands["clock"].lower, 200 + times)
    elapsed = 200 + times[times < 60]
    expected = -75 + 12.5 * np.exp(-elapsed / 50) - 2.5 * np.exp(-elapsed / 10)
    np.testing.assert_allclose(bands["filtered"].lower[times < 60], expected, atol=1e-3)
