"""ABC by a distance: the check of its width, and the samples that summaries receive."""

import numpy as np
import pytest

import cardiax as cx
from cardiax.problem.distances import NAMED_SUMMARIES, DistanceDensity
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.prediction import predict_samples

HH = cx.models.hodgkin_huxley
FAST_SPIKING_PARAMS = {"temperature": 15.0, "area": 2500.0}
TIME = np.arange(0, 100, 0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cardiax.FitWarning")
@pytest.mark.parametrize(("relative_width", "is_ok"), [(0.3, False), (1.0, True)])
def test_abc_width_check_measures_width_relative_to_posterior(line, relative_width, is_ok):
    _, (min_sse,), _, _ = np.linalg.lstsq(line.design, line.data.voltage)
    noise_variance = min_sse / (12 - 2)
    exact_sd = np.sqrt(noise_variance * np.linalg.inv(line.design.T @ line.design)[1, 1])
    tolerance = min_sse + (2 + 2) * noise_variance * relative_width**2

    posterior = cx.abc_smc(line.problem, tolerance=tolerance, search=False)
    (check,) = (check for check in posterior.checks if check.name == "abc_width")
    assert check.value == pytest.approx(posterior["slope"].std() / exact_sd, rel=0.1)
    assert check.passed == posterior.ok == is_ok


@pytest.fixture(scope="module")
def passive_problem():
    """A recording without spikes, so that it is thinned to one sample each ms."""
    current = np.where(TIME >= 5, 400.0, 0.0)
    voltage = -65 + current / 100 + np.random.default_rng(0).normal(0, 0.2, len(TIME))
    recording = cx.Recording.from_arrays(voltage, time=30 + TIME, current=current, unit="mV")
    priors = dict(HH.params) | FAST_SPIKING_PARAMS | {"area": {"uniform": [2000, 3000]}}
    return cx.Problem(HH, recording, priors, noise="independent").with_priors({"sigma": 1})


@pytest.fixture(scope="module")
def fast_spiking_voltage(passive_problem):
    protocol = cx.Clamp([205], [400])
    trace = cx.simulate(passive_problem.model, protocol, FAST_SPIKING_PARAMS, 200 + TIME)
    return np.asarray(trace.voltage)


def count_spikes(voltage):
    return np.sum(np.diff((voltage > 0).astype(int)) == 1)


@pytest.mark.slow
def test_summaries_count_spikes_between_fitted_samples(passive_problem, fast_spiking_voltage, x64):
    expected_count = count_spikes(fast_spiking_voltage)
    thinned_voltage = np.interp(passive_problem.trials[0].time, TIME, fast_spiking_voltage)
    assert count_spikes(thinned_voltage) < expected_count

    density = DistanceDensity.from_problem(
        passive_problem,
        distance=lambda simulated, observed: simulated[0] - observed[0],
        summaries=NAMED_SUMMARIES["spikes"],
    )
    terms = density.compute_terms(density.to_coordinates(np.array([[2500.0]])))
    assert -terms.log_likelihood[0] == expected_count
    expected_sse = np.sum((thinned_voltage - passive_problem.observed) ** 2)
    assert terms.sse[0] == pytest.approx(expected_sse, rel=0.01)


@pytest.mark.slow
def test_spike_check_counts_spikes_between_fitted_samples(passive_problem, fast_spiking_voltage):
    experiment = passive_problem.experiment
    values = passive_problem.fixed | FAST_SPIKING_PARAMS
    draws = {name: np.array([value]) for name, value in values.items()}

    def predict(count, trials):
        return [predict_samples(experiment.with_trials(trials), draws)]

    fit = FitStatistics(experiment.observed, 1.0, 0.0, predict, None, None, experiment.solver)
    (check,) = experiment.observation.check_features(experiment.model, experiment.trials, fit)
    assert f"has 0 spikes and the fit {count_spikes(fast_spiking_voltage)}" in check.message
