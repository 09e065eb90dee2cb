"""Fits of a current under voltage clamp, and the curves that they predict."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import cardiax as cx
from cardiax.problem.prediction import sample_noise

TIME = np.arange(0, 400, 0.1)
HOLDING_MV = -80.0
NOISE_SD_PA = 5.0
TRUTH = {"g": 0.01, "tau": 20.0}
DYE_GAIN = -2e-7
DYE_OFFSET = 5e-7
DYE_SD = 4e-9


def compute_rates(y, p, current):
    return {"V": 0.0, "n": (1 / (1 + jnp.exp(-y.V / 15)) - y.n) / p.tau}


CHANNEL = cx.Model(
    compute_rates,
    initial={"V": HOLDING_MV, "n": 0.0},
    params=TRUTH,
    outputs={"I": lambda y, p: p.g * y.n * (y.V + 90)},
    priors={"g": {"log_uniform": [1e-3, 1]}, "tau": {"log_uniform": [1, 100]}},
    units={"I": "nA"},
    clamped=True,
)


def compute_current(elapsed, voltage, g, tau):
    """Return the current in pA during a step from the holding voltage."""
    initial, final = (1 / (1 + np.exp(-x / 15)) for x in (HOLDING_MV, voltage))
    return 1000 * g * (final + (initial - final) * np.exp(-elapsed / tau)) * (voltage + 90)


def predict_sweep(voltage, **params):
    elapsed = TIME - TIME[500]
    command = np.where(elapsed >= 0, voltage, HOLDING_MV)
    return command, compute_current(np.maximum(elapsed, 0), command, **params)


@pytest.fixture(scope="module")
def recording():
    commands, currents = np.stack([predict_sweep(x, **TRUTH) for x in (-20, 30)], axis=1)
    currents += NOISE_SD_PA * np.random.default_rng(0).standard_normal(currents.shape)
    currents[:, 500:540] += 5000 * np.exp(-TIME[:40])  # the capacitive spike
    return cx.Recording.from_arrays(commands, time=TIME, current=currents, clamp="voltage")


@pytest.fixture(scope="module")
def posterior(recording):
    return cx.fit(cx.Problem(CHANNEL, recording), draws=1000)


def test_fit_recovers_truth_despite_capacitive_spikes(posterior):
    assert not posterior.failures
    for name, value in TRUTH.items():
        assert abs(posterior[name].mean() - value) < 3 * posterior[name].std() < 0.02 * value


def predict_dye(voltage, tau):
    """Return a signal of the gate, in a unit that makes it tiny."""
    command, current = predict_sweep(voltage, g=1e-3, tau=tau)
    return DYE_OFFSET + DYE_GAIN * current / (command + 90)


def test_independent_noise_gives_likelihood_of_raw_samples_of_current_and_dye(recording):
    # The dye has every other sample, and the sweeps start at 1000 ms.
    rng = np.random.default_rng(1)
    sweeps = []
    for sweep in recording.sweeps:
        dye = rng.normal(predict_dye(sweep.voltage[-1], TRUTH["tau"]), DYE_SD)
        dye[1::2] = np.nan
        sweeps.append(replace(sweep, time=TIME + 1000, signals={"dye": dye}))
    data = replace(recording, sweeps=tuple(sweeps))
    problem = cx.Problem(CHANNEL, data, noise="independent", observe={"dye": "n"})

    def compute_log_likelihood(sweep, g, tau, sigma):
        voltage = sweep.voltage[-1]
        current = stats.norm(predict_sweep(voltage, g=g, tau=tau)[1], sigma).logpdf(sweep.current)
        dye = stats.norm(predict_dye(voltage, tau)[::2], DYE_SD).logpdf(sweep.signals["dye"].values)
        return np.delete(current, slice(500, 550)).sum() + dye.sum()

    points = {"g": [0.01, 0.0101, 0.01], "tau": [20, 20.3, 20], "sigma": [5, 5, 5.5]}
    expected = [
        sum(compute_log_likelihood(sweep, *point) for sweep in sweeps)
        for point in zip(*points.values(), strict=True)
    ]
    points |= {"dye.gain": DYE_GAIN, "dye.offset": DYE_OFFSET, "dye.sigma": DYE_SD}
    actual = problem.evaluate_log_density(points).log_likelihood
    np.testing.assert_allclose(actual, expected, atol=40)
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), rtol=0.02)
    assert len(problem.observed) < len(TIME) / 5


def test_independent_noise_of_bin_is_that_of_mean(recording):
    problem = cx.Problem(CHANNEL, recording, noise="independent")
    draws = {"sigma": np.full(2000, NOISE_SD_PA)}
    noise = sample_noise(problem.experiment, problem.noise, draws, np.random.default_rng(0))
    np.testing.assert_allclose(noise.std(axis=0), problem.experiment.preprocessing_sd, rtol=0.12)


def test_default_noise_widens_posterior_of_wrong_model(recording, posterior):
    drift = 30 * np.sin(TIME / 10)
    sweeps = tuple(replace(sweep, current=sweep.current + drift) for sweep in recording.sweeps)
    drifted = cx.fit(cx.Problem(CHANNEL, replace(recording, sweeps=sweeps)), draws=1000)
    assert drifted["sigma"].mean() == pytest.approx(drift.std(), rel=0.15)
    for name, value in TRUTH.items():
        assert drifted[name].std() > 10 * posterior[name].std()
        assert abs(drifted[name].mean() - value) < 3 * drifted[name].std()


def test_load_restores_likelihood_and_predictions(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    loaded = cx.load(tmp_path / "fit.nc", model=CHANNEL)
    point = posterior.sample(1)
    expected = posterior.problem.evaluate_log_density(point).log_density
    assert loaded.problem.evaluate_log_density(point).log_density == pytest.approx(expected)


def test_curves_are_in_unit_of_recording(posterior):
    voltages = np.array([-60.0, 0.0, 40.0])
    peaks = cx.compute_iv_curve(posterior, voltages, duration=30, draws=8)
    np.testing.assert_allclose(peaks.mean(0), compute_current(30, voltages, **TRUTH), rtol=0.01)
    tails = cx.compute_iv_curve(posterior, voltages, duration=30, tail_voltage=-120, draws=8)
    np.testing.assert_allclose(tails, peaks * -30 / (voltages + 90), rtol=1e-9)
    gates = cx.compute_steady_state(CHANNEL, voltages, observe="n")
    np.testing.assert_allclose(gates, 1 / (1 + np.exp(-voltages / 15)))


def test_current_density_adds_capacitance(recording):
    problem = cx.Problem(replace(CHANNEL, units={"I": "uA/uF"}), recording)
    observation = problem.trials[0].observation
    assert "capacitance" in problem.priors
    assert observation.get_calibration({"capacitance": 30.0}) == pytest.approx((30, 0))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mitchell-schaeffer", {}, "has no current"),
        (CHANNEL, {"observe": "n"}, "is not a current"),
        (CHANNEL, {"capacitive_mask": -1}, "capacitive_mask"),
        (replace(CHANNEL, outputs=dict.fromkeys("AB", CHANNEL.outputs["I"])), {}, "A, B"),
    ],
)
def test_problem_rejects_unsuitable_model(recording, model, options, message):
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(model, recording, **options)


def test_channel_rejects_current_clamp():
    with pytest.raises(cx.InputError, match="needs recordings in voltage clamp"):
        cx.Problem(CHANNEL, cx.Recording.from_arrays(np.sin(TIME), time=TIME))
