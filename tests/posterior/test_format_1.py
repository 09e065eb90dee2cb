"""Files of release 0.1.0 open with the draws, summary and predictions that it gave for them."""

import json

import numpy as np
import pytest

import cardiax as cx
from cardiax.checks import Status
from cardiax.posterior.storage.migration import is_superseded

NAMES = [
    "prepared",
    "raw",
    "raw-paper",
    "durations",
    "current-clamp",
    "conditions",
    "abc",
    "imported",
    "python-model",
]


@pytest.fixture(scope="module")
def expected_results(problems):
    return json.loads((problems / "format-1" / "expected.json").read_text("utf-8"))


@pytest.fixture
def load_with_model(line):
    """A function that loads the file at a path, given the name of its case."""

    def load(path, name):
        if name == "imported":
            pytest.importorskip("myokit")
        return cx.load(path, line.model if name == "python-model" else None)

    return load


def stack_predictions(posterior, draws, **options):
    return np.hstack([prediction.voltage for prediction in posterior.predict(draws, **options)])


@pytest.mark.parametrize("name", NAMES)
def test_migration_keeps_draws_summary_and_predictions(
    problems, load_with_model, expected_results, tmp_path, name
):
    expected = expected_results[name]
    migrated = load_with_model(problems / "format-1" / f"{name}.nc", name)
    migrated.save(tmp_path / "format-2.nc")
    tolerance = 0.002 if name == "durations" else 1e-8  # See test_golden_values.py.
    for posterior in (migrated, load_with_model(tmp_path / "format-2.nc", name)):
        assert str(posterior) == expected["summary"]
        assert posterior.priors == expected["priors"]
        draw_sums = {key: x.ravel() @ np.arange(x.size) for key, x in posterior.draws.items()}
        assert draw_sums == pytest.approx(expected["draw_sums"], rel=1e-12)
        prediction = stack_predictions(posterior, 2)
        np.testing.assert_allclose(prediction, expected["prediction"], rtol=0, atol=tolerance)
        noisy = stack_predictions(posterior, 1, noise=True)
        np.testing.assert_allclose(noisy, expected["noisy_prediction"], rtol=0, atol=tolerance)
    _, curves = migrated.curves(migrated.model.states[-1], draws=1)
    np.testing.assert_allclose(curves[0, ::50], expected["hidden_state"], atol=1e-8)


@pytest.mark.parametrize(
    "name", [name for name in NAMES if name not in ("abc", "conditions", "raw")]
)
def test_migrated_problem_reproduces_the_stored_log_density(problems, load_with_model, x64, name):
    """Format 1 stored six digits of each prior."""
    posterior = load_with_model(problems / "format-1" / f"{name}.nc", name)
    density = posterior.problem.target()
    parameters = np.column_stack([values.ravel()[:64] for values in posterior.draws.values()])
    terms = density.compute_terms(density.to_coordinates(parameters))
    np.testing.assert_allclose(terms.log_density, posterior.stats["lp"].ravel()[:64], atol=0.002)


def test_migration_recovers_the_likelihood_power(problems, x64):
    """The "raw" file was fitted with `samples_per_beat=48`, which format 1 did not store."""
    posterior = cx.load(problems / "format-1" / "raw.nc")
    power = posterior.problem.likelihood_power
    assert power == pytest.approx(36 / 48, rel=0.03)
    density = posterior.problem.target()
    parameters = np.column_stack([values.ravel() for values in posterior.draws.values()])
    terms = density.compute_terms(density.to_coordinates(parameters))
    log_density = terms.log_prior + terms.log_likelihood / power * 36 / 48
    # At a bound, the Jacobian of z is sensitive to the rounding of that bound to six digits.
    is_inside = (np.abs(density.to_coordinates(parameters)) < 2.5).all(axis=1)
    stored = posterior.stats["lp"].ravel()
    assert is_inside.mean() > 0.5
    np.testing.assert_allclose(log_density[is_inside], stored[is_inside], atol=0.002)
    assert cx.load(problems / "format-1" / "conditions.nc").problem.likelihood_power == 1


def test_migration_names_the_failed_checks_and_the_status(problems):
    posterior = cx.load(problems / "format-1" / "conditions.nc")
    failures = {check.name: check.value for check in posterior.checks if not check.passed}
    assert list(failures) == ["completion", "r_hat", "ess"]
    assert failures["r_hat"] == pytest.approx(1.452, abs=1e-3)
    assert posterior.status is Status.BUDGET_EXHAUSTED
    assert posterior.conditions == ("control", "drug")


def test_only_format_1_fits_of_mean_beats_are_superseded(problems, tmp_path):
    superseded = [name for name in NAMES if is_superseded(problems / "format-1" / f"{name}.nc")]
    assert superseded == ["raw", "conditions"]
    cx.load(problems / "format-1" / "raw.nc").save(tmp_path / "format-2.nc")
    assert not is_superseded(tmp_path / "format-2.nc")
