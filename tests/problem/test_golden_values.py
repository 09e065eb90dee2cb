"""Log densities and residuals at fixed points, as release 0.1.0 computed them."""

import numpy as np
import pytest
from example_problems import build_problem

# Release 0.1.0 did not sample the rest before each beat, so its solver steps fell elsewhere.
DURATION_TOLERANCE_MS = 0.002


@pytest.fixture(scope="module")
def load_golden_values(problems):
    """A function from the name of a problem to its arrays."""
    with np.load(problems / "golden.npz") as file:
        arrays = dict(file)
    return lambda name: {
        key.partition(".")[2]: values
        for key, values in arrays.items()
        if key.startswith(f"{name}.")
    }


def split_residuals(problem, density, residuals, constraint_count):
    """Separate the residuals of the data from those of the constraints, and check their padding."""
    data, constraints = np.split(residuals, [density.data_residual_count], axis=1)
    sample_count = len(problem.observed)
    assert not data[:, sample_count:].any()
    assert not constraints[:, constraint_count:].any()
    return data[:, :sample_count], constraints[:, :constraint_count]


@pytest.mark.parametrize(
    "name",
    [
        "prepared",
        "prepared-paper",
        "prepared-student-t",
        "raw-paper",
        "current-clamp",
        "current-clamp-paper",
    ],
)
def test_density_matches_golden_values(x64, load_golden_values, name):
    expected = load_golden_values(name)
    problem = build_problem(name)
    density = problem.target()
    terms, residuals = density.compute_residuals(expected["z"])
    constraint_count = expected["constraint_residuals"].shape[1]
    data, constraints = split_residuals(problem, density, residuals, constraint_count)
    actual = terms._asdict() | {
        "parameters": density.to_parameters(expected["z"]),
        "data_residuals": data,
        "constraint_residuals": constraints,
    }
    for key, values in actual.items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-11, atol=1e-9, err_msg=key)


@pytest.mark.parametrize("name", ["durations", "durations-paper"])
def test_predicted_durations_match_golden_values(x64, load_golden_values, name):
    expected = load_golden_values(name)
    problem = build_problem(name)
    density = problem.target()
    terms, residuals = density.compute_residuals(expected["z"])
    data, _ = split_residuals(problem, density, residuals, len(problem.observed))
    sigma = expected["parameters"][:, [list(problem.priors).index("sigma")]]
    np.testing.assert_allclose(
        sigma * data, sigma * expected["data_residuals"], atol=DURATION_TOLERANCE_MS
    )
    np.testing.assert_allclose(terms.log_prior, expected["log_prior"], atol=1e-3)
