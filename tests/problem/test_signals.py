"""Several signals in one trial, and several kinds of data in one problem."""

import warnings
from dataclasses import replace

import jax
import numpy as np
import pytest
from example_problems import MS
from scipy import stats

import cardiax as cx
from cardiax.posterior.checks import check_data
from cardiax.problem.forward_model import ForwardModel
from cardiax.problem.prediction import predict_samples
from cardiax.problem.trial_group import TrialGroup

RAMPS = cx.Model(
    lambda y, p, current: {"x": p.slope, "z": y.x},
    name="ramps",
    initial=lambda p: {"x": p.start, "z": 0.0},
    params={"start": 1.0, "slope": 0.5},
    priors={"start": {"normal": [0, 2]}, "slope": {"normal": [0, 1]}},
    step=1.0,
)
TIME = np.linspace(0.5, 6, 24)
OBSERVE_DYE = {"voltage": "x", "dye": "z"}
TRUTH = {"start": 1.0, "slope": 0.5, "sigma": 0.1}
DYE_TRUTH = {"dye.gain": -300.0, "dye.offset": 2000.0, "dye.sigma": 40.0}


def integrate_ramp(time, start=1.0, slope=0.5):
    return start * time + slope * time**2 / 2


def build_ramp_sweep(seed=0):
    """The dye has a negative gain, and every third sample of it is missing."""
    rng = np.random.default_rng(seed)
    dye = rng.normal(2000 - 300 * integrate_ramp(TIME), 40)
    dye[::3] = np.nan
    return cx.Sweep(TIME, rng.normal(1 + 0.5 * TIME, 0.1), cx.Stimuli([]), signals={"dye": dye})


def build_beats(time, cycle_length=400):
    """Return alternating beats, a transient that is twice as high in long ones, and the parity."""
    index, elapsed = np.divmod(time - 50, cycle_length)
    is_long = index % 2 == 0
    voltage = np.clip(elapsed / 2, 0, 1) * np.exp(-((elapsed / np.where(is_long, 150, 120)) ** 4))
    return -80 + 110 * voltage, np.where(is_long, 2, 1) * compute_transient(elapsed - 1)


def compute_transient(elapsed):
    return np.maximum(elapsed, 0) / 40 * np.exp(1 - elapsed / 40)


def build_raw_recording(frame_interval=1):
    time = np.arange(0, 4450.0)
    voltage, calcium = build_beats(time)
    calcium[time % frame_interval > 0] = np.nan
    return cx.Recording.from_arrays(voltage, dt=1, unit="mV", signals={"calcium": calcium})


@pytest.fixture(scope="module")
def ramp_problem():
    return cx.Problem(RAMPS, build_ramp_sweep(), observe=OBSERVE_DYE)


@pytest.fixture(scope="module")
def linear_problem(ramp_problem):
    return ramp_problem.with_priors({"sigma": 0.1, "dye.sigma": 40.0, "dye.gain": -300.0})


@pytest.fixture(scope="module")
def linear_posterior(linear_problem):
    return cx.fit(linear_problem)


def test_log_likelihood_sums_each_signal_under_its_own_noise():
    sweeps = [build_ramp_sweep(seed) for seed in (0, 1)]
    problem = cx.Problem(RAMPS, sweeps, observe=OBSERVE_DYE, noise={"dye": "student-t"})
    terms = problem.evaluate_log_density(TRUTH | DYE_TRUTH)

    voltage = np.concatenate([sweep.voltage for sweep in sweeps])
    time, dye = np.hstack([sweep.signals["dye"][:2] for sweep in sweeps])
    voltage_errors = voltage - np.tile(1 + 0.5 * TIME, 2)
    dye_errors = dye - (2000 - 300 * integrate_ramp(time))
    expected = (
        stats.norm(0, 0.1).logpdf(voltage_errors).sum() + stats.t(4, 0, 40).logpdf(dye_errors).sum()
    )
    assert terms.log_likelihood == pytest.approx(expected, abs=1e-6)
    scaled_errors = np.append(voltage_errors, dye_errors * np.ptp(voltage) / np.ptp(dye))
    assert terms.sse == pytest.approx(scaled_errors @ scaled_errors)


@pytest.mark.slow
def test_posterior_of_two_signals_matches_closed_form(linear_problem, linear_posterior):
    voltage, dye = linear_problem.trials
    matrix = np.vstack(
        [
            np.column_stack([np.ones_like(TIME), TIME, 0 * TIME]) / 0.1,
            np.column_stack([-300 * dye.time, -150 * dye.time**2, np.ones_like(dye.time)]) / 40,
        ]
    )
    names = ["start", "slope", "dye.offset"]
    priors = [linear_problem.priors[name] for name in names]
    precisions = np.array([float(prior.scale) ** -2 for prior in priors])
    covariance = np.linalg.inv(np.diag(precisions) + matrix.T @ matrix)
    information = matrix.T @ np.append(voltage.observed / 0.1, dye.observed / 40)
    mean = covariance @ (information + precisions * [float(prior.loc) for prior in priors])
    sd = np.sqrt(np.diag(covariance))

    summary = linear_posterior.summary().loc[names]
    assert np.abs((summary["mean"] - mean) / sd).max() < 0.12
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.08)
    assert linear_posterior.ok
    assert {"fit", "noise", "dye.fit", "dye.noise"} <= {x.name for x in linear_posterior.checks}


@pytest.mark.slow
def test_check_of_one_signal_fails_alone(linear_posterior):
    problem = linear_posterior.problem.with_priors({"dye.sigma": 4.0})
    checks = check_data(replace(linear_posterior, problem=problem))
    (failure,) = [check for check in checks if not check.passed]
    assert failure.name == "dye.noise"
    assert failure.message.startswith("dye: The residuals have SD")


@pytest.mark.slow
def test_predicted_noise_has_the_sd_of_each_signal(linear_posterior):
    pairs = zip(linear_posterior.predict(64, noise=True), linear_posterior.predict(64), strict=True)
    sds = [np.std(noisy.voltage - exact.voltage) for noisy, exact in pairs]
    assert sds == pytest.approx([0.1, 40], rel=0.1)


@pytest.mark.slow
def test_saved_posterior_keeps_its_signals(linear_posterior, tmp_path):
    linear_posterior.save(tmp_path / "posterior.nc")
    loaded = cx.load(tmp_path / "posterior.nc", model=RAMPS)
    assert loaded.problem.noise.members == linear_posterior.problem.noise.members
    assert [trial.signal for trial in loaded.problem.trials] == list(loaded.experiment.signals)
    assert len(ForwardModel.from_experiment(loaded.experiment).groups) == 2
    for actual, expected in zip(loaded.predict(64), linear_posterior.predict(64), strict=True):
        np.testing.assert_array_equal(actual.voltage, expected.voltage)


@pytest.mark.slow
def test_figures_label_and_scale_each_signal(linear_posterior):
    import matplotlib.pyplot as plt

    figure = cx.plots.residuals(linear_posterior)
    voltage_ax, dye_ax, *autocorrelation_axes = [ax for ax in figure.axes if ax.has_data()]
    plt.close(figure)
    assert dye_ax.get_ylabel().endswith("(a.u.)")
    assert voltage_ax.get_ylim()[1] < 1 < 40 < dye_ax.get_ylim()[1]
    assert [ax.get_title() for ax in autocorrelation_axes] == ["prepared", "dye"]


def test_signals_of_a_sweep_share_one_solve(ramp_problem, monkeypatch, x64):
    solved = []
    solve = TrialGroup.solve
    monkeypatch.setattr(TrialGroup, "solve", lambda *x: solved.append(x[0]) or solve(*x))
    forward_model = ForwardModel.from_experiment(ramp_problem.experiment)
    jax.eval_shape(forward_model.predict, TRUTH | DYE_TRUTH)
    assert [group.observation.state for group in solved] == ["x"]


def test_gain_of_one_signal_differs_by_condition():
    data = {"a": build_ramp_sweep(), "b": build_ramp_sweep()}
    problem = cx.Problem(RAMPS, data, observe=OBSERVE_DYE, differ=["dye.gain", "slope"])
    values = {"start": 1, "slope[a]": 0.5, "slope[b]": 2, "dye.gain[a]": 3, "dye.gain[b]": -1}
    draws = {name: np.full(1, float(x)) for name, x in (values | {"dye.offset": 7}).items()}
    _, first, _, second = problem.experiment.split_by_trial(
        predict_samples(problem.experiment, draws)[0]
    )
    time = problem.trials[1].time
    np.testing.assert_allclose(first, 7 + 3 * integrate_ramp(time))
    np.testing.assert_allclose(second, 7 - integrate_ramp(time, slope=2))


@pytest.mark.parametrize("frame_interval", [1, 5])
def test_raw_signal_is_averaged_over_the_beats_of_the_voltage(frame_interval):
    problem = cx.Problem(MS, build_raw_recording(frame_interval), observe={"calcium": "h"})
    voltage, calcium = problem.trials
    assert {"gain", "delay", "calcium.gain", "calcium.offset", "calcium.sigma"} < {*problem.priors}
    assert "calcium.delay" not in problem.parameters

    offsets = calcium.observation.get_abscissa(calcium).reshape(2, -1)[0]
    assert np.diff(offsets).min() >= frame_interval - 1e-9
    is_first_long = np.subtract(*voltage.observed.reshape(2, -1).sum(axis=1)) > 0
    expected = np.outer([2, 1] if is_first_long else [1, 2], compute_transient(offsets))
    np.testing.assert_allclose(calcium.observed.reshape(2, -1), expected, atol=0.07)


@pytest.mark.slow
def test_alternans_of_a_signal_keeps_the_order_of_the_voltage():
    # With these values the model alternates at 400 ms, and the dye is a copy of the voltage.
    problem = cx.Problem(MS, build_raw_recording(), observe={"calcium": "u"})
    voltage, calcium = problem.trials
    dye = replace(calcium, time=voltage.time, observed=voltage.observed, preprocessing_error=None)
    swapped = replace(voltage, observed=np.roll(voltage.observed, len(voltage.time) // 2))
    trials = [voltage, dye, replace(swapped, sweep_index=2), replace(dye, sweep_index=2)]
    experiment = problem.experiment.with_trials(trials)
    values = {**MS.params, "tau_close": 235, "gain": 110, "offset": -80, "delay": 2}
    values |= {"smoothing": 0.1, "calcium.gain": 110, "calcium.offset": -80}
    predicted = predict_samples(experiment, {x: np.full(1, float(values[x])) for x in values})
    sums = predicted[0].reshape(4, 2, -1)[..., 8:].sum(axis=2)
    differences = sums[:, 0] - sums[:, 1]
    assert abs(differences[0]) > 10
    np.testing.assert_allclose(differences / differences[0], [1, 1, -1, -1], rtol=0.2)


def test_kinds_of_data_have_their_own_parameters_in_any_order():
    table = cx.Sweep(TIME, TIME / 6, cx.Pacing(400, 1))
    lists = [cx.Durations({500: 200}), cx.Durations({400: 100}, percent=50)]
    with warnings.catch_warnings(action="error"):
        problem = cx.Problem(MS, [*lists, table, build_raw_recording()])
    assert problem.noise.parameters == (
        "sigma",
        "correlation_time",
        "apd90.sigma",
        "apd50.sigma",
        "prepared.sigma",
    )
    assert "recording: the signal 'calcium' was not fitted" in " ".join(problem.notes)


def test_pulse_scale_of_raw_data_leaves_other_signals_alone():
    table = cx.Sweep(TIME, TIME / 6, cx.Pacing(400, 1))
    problem = cx.Problem(MS, [table, build_raw_recording()], observe={"calcium": "h"})
    values = problem.prior_medians
    selected = {
        signal.name: signal.select_parameters(values, MS.params)
        for signal in problem.experiment.signals
    }
    assert "pulse_scale" not in selected["prepared"]
    assert selected["prepared"]["sigma"] == values["prepared.sigma"]
    assert selected["calcium"]["pulse_scale"] == values["pulse_scale"]
    assert selected["calcium"]["gain"] == values["calcium.gain"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": {"z": "dye"}}, "names the signal 'z', but the data hold dye, voltage"),
        ({"observe": {"dye": "y"}}, "Unknown state.* 'y'"),
        ({"observe": ["x", "z"]}, "observe must be the name of a state, or a dict"),
        ({"observe": OBSERVE_DYE, "noise": {"die": "correlated"}}, "Did you mean 'dye'"),
        ({"observe": OBSERVE_DYE, "priors": {"dye.sigma": -1}}, "dye.sigma must be a positive"),
    ],
)
def test_problem_rejects_invalid_signal_options(options, message):
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(RAMPS, build_ramp_sweep(), **options)


@pytest.mark.parametrize(
    ("values", "message"),
    [(0 * TIME, "Every sample of 'dye' has the same value"), (np.nan * TIME, "dye has 0 samples")],
)
def test_problem_rejects_signal_without_information(values, message):
    sweep = cx.Sweep(TIME, TIME, cx.Stimuli([]), signals={"dye": values})
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(RAMPS, sweep, observe=OBSERVE_DYE)


def test_paper_preset_rejects_raw_signal():
    with pytest.raises(cx.InputError, match="recording, calcium cannot be fitted"):
        cx.Problem(MS, build_raw_recording(), observe={"calcium": "h"}, preset="paper")
