"""The published synthetic problems and their reference posteriors."""

import json
from pathlib import Path

import numpy as np

import cardiax as cx

DATA_DIRECTORY = Path(__file__).parents[1] / "tests" / "data"
MODEL_NAMES = {"ms": "mitchell-schaeffer", "fk": "fenton-karma"}
"""By model key, which also names the files in `DATA_DIRECTORY`."""
CYCLE_LENGTHS_MS = {"ms": (400, 350, 310), "fk": (400, 350, 300)}
ABC_TOLERANCES = {"ms": 1.5 * 0.142586, "fk": 1.5 * 0.149476}
"""1.5 times the SSE at the true parameters."""
REFERENCE_MOMENTS = json.loads((DATA_DIRECTORY / "reference.json").read_text())
"""By problem name: the posterior mean and SD of each parameter."""


def get_model_key(problem_name):
    return problem_name.partition("-")[0]


def load_problem(name):
    """Load a published problem, under the paper preset.

    Args:
        name: A model key and a set of priors, such as "ms-informative" or "fk-wide".
    """
    model_key = get_model_key(name)
    data = cx.read(DATA_DIRECTORY / f"{model_key}.csv")
    return cx.Problem(MODEL_NAMES[model_key], data, DATA_DIRECTORY / f"{name}.toml", preset="paper")


def format_discrepancy(moments, reference):
    """Format the largest error of a mean, in reference SDs, and the largest relative SD error.

    Args:
        moments: By parameter name, a dict of "mean" and "sd".
        reference: The expected values, in the same form.
    """
    mean_errors = []
    sd_errors = []
    for name, expected in reference.items():
        mean_errors.append(abs(moments[name]["mean"] - expected["mean"]) / expected["sd"])
        sd_errors.append(abs(moments[name]["sd"] / expected["sd"] - 1))
    return f"{max(mean_errors):.2f} SD, {max(sd_errors):.0%}"


def compute_max_z_score(posterior, truth):
    """Return the largest distance of a true value from its posterior mean, in posterior SDs.

    Args:
        posterior: The result of a fit.
        truth: The true values by parameter name.
    """
    return max(
        abs(posterior[name].mean() - value) / posterior[name].std() for name, value in truth.items()
    )


def generate_random_walks():
    """Generate the curves on which band depth is timed."""
    return np.random.default_rng(0).normal(size=(20_000, 501)).cumsum(axis=1)
