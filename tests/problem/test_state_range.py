"""Raw recordings of a state other than the voltage."""

import jax
import numpy as np
import pytest
from example_problems import MS
from scipy.integrate import solve_ivp

import cardiax as cx
from cardiax.problem.kinds.prepared import Signal
from cardiax.problem.state_range import measure_response

CYCLE_LENGTH_MS = 600.0
RESTING_CALCIUM = 1e-4


def compute_derivatives(y, p, current, g):
    calcium_rate = (RESTING_CALCIUM + 1e-3 * y.u - y.calcium) / p.tau_calcium
    return {**MS.field(y, p, current, g), "calcium": calcium_rate, "constant": 0 * y.u}


CALCIUM_MODEL = cx.Model(
    compute_derivatives,
    initial={**MS.initial, "calcium": RESTING_CALCIUM, "constant": 1.0},
    switches=MS.switches,
    params={**MS.params, "tau_calcium": 15.0},
    priors={"tau_calcium": {"uniform": [5, 40]}},
    stimulus=MS.stimulus,
)


@pytest.fixture(scope="module")
def reference_beats():
    """The states of the first and the fourth beat by SciPy, every ms from each stimulus."""

    def compute_rates(_, states, current):
        u, h, calcium = states
        return [
            h * u**2 * (1 - u) / 0.3 - u / 6 + current,
            -h / 150 if u > 0.13 else (1 - h) / 120,
            (RESTING_CALCIUM + 1e-3 * u - calcium) / 15,
        ]

    states = [0, 1, RESTING_CALCIUM]
    beats = []
    for _ in range(4):
        options = {"rtol": 1e-7, "atol": 1e-10}
        after_pulse = solve_ivp(compute_rates, (0, 1), states, args=(0.66,), **options).y[:, -1]
        times = np.arange(1, CYCLE_LENGTH_MS + 1)
        rest = solve_ivp(
            compute_rates, times[[0, -1]], after_pulse, t_eval=times, args=(0,), **options
        ).y
        beat = np.column_stack([states, rest[:, :-1]])
        beats.append(dict(zip(["u", "h", "calcium"], beat, strict=True)))
        states = rest[:, -1]
    return beats[0], beats[-1]


def build_raw_recording(signal):
    return cx.Recording.from_arrays(np.roll(np.tile(signal, 8), 50), dt=1, unit="a.u.")


@pytest.mark.parametrize(("state", "gain", "offset"), [("calcium", 4e5, 70), ("h", -300, 500)])
def test_calibration_priors_center_on_the_true_values(reference_beats, state, gain, offset):
    signal = offset + gain * reference_beats[1][state]
    medians = cx.Problem(CALCIUM_MODEL, build_raw_recording(signal), observe=state).prior_medians
    assert medians["gain"] == pytest.approx(gain, rel=0.15)
    assert medians["offset"] == pytest.approx(offset, abs=0.15 * np.ptp(signal))


@pytest.mark.parametrize("state", ["h", "calcium"])
def test_signal_scale_is_the_range_of_its_state_under_jit(reference_beats, state):
    measure_response.cache_clear()
    scale = jax.jit(lambda x: x * Signal(state).get_scale(CALCIUM_MODEL))(1.0)
    assert scale == pytest.approx(np.ptp(reference_beats[0][state]), rel=0.01)


def test_signal_scale_of_the_voltage_is_the_span():
    assert Signal("u").get_scale(CALCIUM_MODEL) == 1


def test_problem_rejects_raw_recording_of_constant_state(reference_beats):
    with pytest.raises(cx.InputError, match="observe='constant' has a range of 0"):
        cx.Problem(CALCIUM_MODEL, build_raw_recording(reference_beats[1]["u"]), observe="constant")


@pytest.mark.slow
def test_fit_of_raw_calcium_recovers_gain_and_time_constant(reference_beats):
    recording = build_raw_recording(70 + 4e5 * reference_beats[1]["calcium"])
    posterior = cx.fit(cx.Problem(CALCIUM_MODEL, recording, observe="calcium"))
    assert posterior["tau_calcium"].mean() == pytest.approx(15, rel=0.1)
    assert posterior["gain"].mean() == pytest.approx(4e5, rel=0.05)
