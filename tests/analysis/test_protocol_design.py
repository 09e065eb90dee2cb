"""`rank_protocols`, against closed forms and against the likelihoods of simulated recordings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from example_problems import MS, simulate_current_clamp, simulate_raw_recording

import cardiax as cx

DRAW_SHAPE = (4, 64)
DRAW_COUNT = 256
RAW_VALUES = {
    "gain": 110,
    "offset": -82,
    "delay": 1.0,
    "smoothing": 0.1,
    "pulse_scale": 1.0,
    "sigma": 1.0,
    "correlation_time": 20,
}
CAPACITOR = cx.Model(
    lambda y, p, current: {"x": p.elastance * current},
    initial=lambda p: {"x": p.start},
    params={"start": 1.0, "elastance": 0.5},
    priors={"start": {"normal": [0, 2]}, "elastance": {"normal": [0, 1]}},
    step=1.0,
)
CHANNEL = cx.Model(
    lambda y, p, current: {"V": 0.0, "n": (1 / (1 + jnp.exp(-y.V / 15)) - y.n) / p.tau},
    initial={"V": -80.0, "n": 0.0},
    params={"g": 0.01, "tau": 20.0},
    outputs={"I": lambda y, p: p.g * y.n * (y.V + 90)},
    priors={"g": {"log_uniform": [1e-3, 1]}, "tau": {"log_uniform": [1, 100]}},
    units={"I": "nA"},
    clamped=True,
)


def build_posterior(problem, relative_sd=0.01):
    """Build a posterior whose draws are normal around the nominal values."""
    rng = np.random.default_rng(0)
    means = problem.prior_medians | problem.model.params
    draws = {
        name: means[name] * (1 + relative_sd * rng.standard_normal(DRAW_SHAPE))
        for name in problem.priors
    }
    return cx.Posterior(problem, "auto", draws, {}, problem.prior_draws, {}, [])


def compute_linear_gain(covariance, precision):
    return np.linalg.slogdet(np.eye(len(covariance)) + covariance @ precision)[1] / 2


def compute_likelihood_gain(posterior, problem):
    """Apply the Gaussian formula to the whitened residuals of `problem` in each draw."""
    values = posterior.sample()
    z = problem.space.to_coordinates(np.column_stack([values[name] for name in problem.priors]))
    with jax.enable_x64(True):
        density = problem.target()
        residuals = density.compute_residuals(z)[1][:, : density.data_residual_count]
    variances = np.linalg.svdvals(residuals - residuals.mean(axis=0)) ** 2 / (len(z) - 1)
    return np.log1p(variances[: len(problem.priors)]).sum() / 2


def compute_gain(posterior, protocol, **options):
    return cx.rank_protocols(posterior, [protocol], **options).information_gain.item()


@pytest.fixture(scope="module")
def line_covariance(line):
    return np.linalg.inv(np.diag([1 / 4, 1]) + line.design.T @ line.design / 0.3**2)


@pytest.fixture(scope="module")
def capacitor_posterior():
    data = cx.synthesize(CAPACITOR, cx.Clamp([0], [1]), times=np.arange(12.0), solver=cx.Solver())
    noise = {"sigma": 0.003, "correlation_time": 3, "white_share": 0.2}
    return build_posterior(cx.Problem(CAPACITOR, data, noise, noise="correlated"))


@pytest.fixture(scope="module")
def prepared_posterior():
    data = cx.synthesize(MS, cx.Pacing(400), solver=cx.Solver())
    return build_posterior(cx.Problem(MS, data, {"sigma": 0.03}), 0.03)


@pytest.fixture(scope="module")
def raw_posterior():
    return build_posterior(cx.Problem(MS, simulate_raw_recording(600), RAW_VALUES))


def test_gain_of_repeated_protocol_matches_closed_form(line, line_posterior, line_covariance):
    expected = compute_linear_gain(line_covariance, line.design.T @ line.design / 0.3**2)
    assert compute_gain(line_posterior, cx.Stimuli([])) == pytest.approx(expected, rel=0.1)


def test_gain_matches_closed_form_at_15_nats(line_posterior, line_covariance):
    times = np.linspace(0, 40_000, 4800)
    design = np.column_stack([np.ones_like(times), times])
    precision = design.T @ design / 0.3**2
    updated = np.linalg.inv(np.linalg.inv(line_covariance) + precision)
    expected = compute_linear_gain(line_covariance, precision)
    assert 14 < expected < 16

    def compute_gain_about(about):
        return compute_gain(line_posterior, cx.Stimuli([]), about=about, times=times)

    def compute_expected_gain(weights):
        return np.log(weights @ line_covariance @ weights / (weights @ updated @ weights)) / 2

    assert compute_gain_about(None) == pytest.approx(expected, rel=0.02)
    assert compute_gain_about(["start", "slope"]) == pytest.approx(expected, rel=0.02)
    expected = compute_expected_gain(np.array([1, 0]))
    assert compute_gain_about("start") == pytest.approx(expected, rel=0.1)
    values = line_posterior.sample(500)
    expected = compute_expected_gain(np.array([1, 7]))
    prediction = values["start"] + 7 * values["slope"]
    assert compute_gain_about(prediction) == pytest.approx(expected, rel=0.1)


def test_ranking_under_correlated_noise_matches_closed_form(capacitor_posterior):
    currents = [0.1, 3e5, 2]
    candidates = [cx.Clamp([0], [current]) for current in currents]
    table = cx.rank_protocols(capacitor_posterior, candidates)
    assert table.index.tolist() == [1, 2, 0]
    assert table.protocol.tolist() == [candidates[index] for index in table.index]
    assert not table.blocked.any()

    time = np.arange(12.0)
    correlation = 0.8 * np.exp(-np.abs(time - time[:, None]) / 3) + 0.2 * np.eye(12)
    covariance = np.cov([capacitor_posterior[name].ravel() for name in CAPACITOR.params])
    for index, current in enumerate(currents):
        design = np.column_stack([np.ones(12), current * time]) / 0.003
        expected = compute_linear_gain(covariance, design.T @ np.linalg.solve(correlation, design))
        assert table.information_gain[index] == pytest.approx(expected, rel=0.01)


def test_student_t_noise_counts_by_its_fisher_information(line):
    problem = cx.Problem(line.model, line.data, {"sigma": 0.01}, noise="student-t")
    posterior = build_posterior(problem)
    covariance = np.cov([posterior[name].ravel() for name in line.model.params])
    expected = compute_linear_gain(covariance, 5 / 7 * line.design.T @ line.design / 0.01**2)
    assert compute_gain(posterior, cx.Stimuli([])) == pytest.approx(expected, rel=0.01)


def test_prepared_gain_matches_likelihood_of_synthesized_data(prepared_posterior):
    # These draws are close enough for the predictions to be linear in them.
    posterior = build_posterior(prepared_posterior.problem.with_priors({"sigma": 0.001}), 0.001)
    protocol = cx.Pacing(700)
    problem = cx.Problem(MS, cx.synthesize(MS, protocol, solver=cx.Solver()), {"sigma": 0.001})
    expected = compute_likelihood_gain(posterior, problem)
    assert compute_gain(posterior, protocol) == pytest.approx(expected, rel=0.02)


def test_block_probability_matches_simulated_beats(prepared_posterior):
    candidates = [cx.S1S2(500, s2) for s2 in (150, 260, 275, 290, 400)]
    table = cx.rank_protocols(prepared_posterior, candidates).sort_index()
    curves = cx.restitution(prepared_posterior, [x.s2 for x in candidates], s1=500, beats=8)
    assert table.block_probability.tolist() == pytest.approx(curves.block_probability, abs=0.15)
    assert table.blocked[[0, 4]].tolist() == [True, False]


def test_default_candidates_have_rates_premature_beats_and_random_trains(prepared_posterior):
    table = cx.rank_protocols(prepared_posterior)
    assert set(map(type, table.protocol)) == {cx.Pacing, cx.S1S2, cx.Stimuli}
    assert table.information_gain.is_monotonic_decreasing
    assert table.information_gain.min() > 0
    assert 0 < table.blocked.sum() < len(table) / 2


def test_gain_about_recovery_favors_short_diastole(prepared_posterior):
    candidates = [cx.Pacing(2000), cx.Pacing(330)]
    table = cx.rank_protocols(prepared_posterior, candidates, about="tau_open")
    assert table.information_gain[0] < 0.03 < table.information_gain[1]


@pytest.mark.slow
def test_raw_gain_matches_likelihood_of_steady_recording(raw_posterior):
    problem = cx.Problem(MS, simulate_raw_recording(400, seed=1), RAW_VALUES)
    expected = compute_likelihood_gain(raw_posterior, problem)
    assert compute_gain(raw_posterior, cx.Pacing(400)) == pytest.approx(expected, rel=0.15)


@pytest.mark.slow
def test_raw_gain_matches_likelihood_of_irregular_recording(raw_posterior):
    onsets = np.cumsum([0, 600, 380, 520, 340, 450, 700, 360, 480, 400])
    time = np.arange(0, 8000, 0.5)
    protocol = cx.Stimuli(3000 + onsets, cx.Pulse(MS.trigger_stimulus))
    voltage = -82 + 110 * np.asarray(cx.simulate(MS, protocol, times=time).voltage, float)
    voltage += np.random.default_rng(1).standard_normal(len(time))
    recording = cx.Recording.from_arrays(voltage, time=time, unit="mV")
    problem = cx.Problem(MS, recording, RAW_VALUES | {"pulse_duration": MS.stimulus_duration})
    expected = compute_likelihood_gain(raw_posterior, problem)
    assert compute_gain(raw_posterior, cx.Stimuli(onsets)) == pytest.approx(expected, rel=0.15)


def test_voltage_clamp_gain_matches_likelihood_of_recording():
    time = np.arange(0, 500, 0.1)

    def build_problem(voltage):
        command = np.where((time >= 50) & (time < 400), voltage, -80.0)
        noise = np.random.default_rng(0).normal(0, 5, len(time))
        recording = cx.Recording.from_arrays(command, time=time, current=noise, clamp="voltage")
        return cx.Problem(CHANNEL, recording, {"sigma": 3.0})

    posterior = build_posterior(build_problem(-20))
    expected = compute_likelihood_gain(posterior, build_problem(30))
    protocol = cx.VoltageClamp([0, 50, 400], [-80, 30, -80])
    assert compute_gain(posterior, protocol) == pytest.approx(expected, rel=0.05)


def test_duration_gain_matches_variance_of_predicted_apd():
    posterior = build_posterior(cx.Problem(MS, cx.Durations({600: 275, 500: 265}), {"sigma": 1.0}))
    apds = cx.restitution(posterior, [400], beats=16).apd[:, 0, 1]
    expected = np.log1p(apds.var()) / 2
    assert compute_gain(posterior, cx.Pacing(400)) == pytest.approx(expected, rel=0.05)
    with pytest.raises(cx.InputError, match=r"has a S1S2, but .* takes cx\.Pacing"):
        compute_gain(posterior, cx.S1S2(500, 300))


@pytest.mark.slow
def test_current_clamp_ranks_spiking_step_first():
    posterior = build_posterior(cx.Problem("hodgkin-huxley", simulate_current_clamp()))
    candidates = [cx.Clamp([10, 45], [current, 0]) for current in (0, 2000)]
    table = cx.rank_protocols(posterior, candidates, draws=128)
    assert table.index.tolist() == [1, 0]
    with pytest.raises(cx.InputError, match=r"Give candidates, such as a list of cx\.Clamp"):
        cx.rank_protocols(posterior)


def test_spike_feature_fit_is_refused():
    posterior = build_posterior(cx.Problem("pospischil", simulate_current_clamp()))
    with pytest.raises(cx.InputError, match="cannot be ranked for this fit to spike features"):
        compute_gain(posterior, cx.Clamp([10], [100]))


def test_loaded_posterior_gives_same_gain(line, line_posterior, tmp_path):
    line_posterior.save(tmp_path / "posterior.nc")
    loaded = cx.load(tmp_path / "posterior.nc", model=line.model)
    assert compute_gain(loaded, cx.Stimuli([])) == compute_gain(line_posterior, cx.Stimuli([]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": []}, "number of candidates"),
        ({"candidates": [300]}, "must be a protocol"),
        ({"candidates": [cx.VoltageClamp([0], [0])]}, "has a VoltageClamp"),
        ({"about": "elastanse"}, "Did you mean 'elastance'"),
        ({"about": np.ones(DRAW_COUNT)}, "same value in every draw"),
        ({"about": np.arange(300)}, "300 rows for 256 draws"),
        ({"draws": 10}, "draws must be"),
        ({"times": [2, 1]}, "times must increase"),
        ({"candidates": [cx.Clamp([1e12], [1])]}, "limit"),
    ],
)
def test_invalid_argument_is_refused(capacitor_posterior, options, message):
    with pytest.raises(cx.InputError, match=message):
        cx.rank_protocols(capacitor_posterior, **{"candidates": [cx.Clamp([0], [1])]} | options)


def test_times_are_refused_for_raw_fit(raw_posterior):
    with pytest.raises(cx.InputError, match="times does not apply"):
        compute_gain(raw_posterior, cx.Pacing(300), times=[0, 1])
