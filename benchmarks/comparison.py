"""The error of the evidence, and how often it selects the model that simulated the data.

Usage: python benchmarks/comparison.py COUNT [PART...]

The parts are errors, in which COUNT is the number of seeds, and selection, in which it is the
number of data sets from each model.
"""

import sys
import time
import warnings
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from harness import select_parts
from scipy import stats

import cardiax as cx
from cardiax.problem.trial import Constraint

MODELS = {
    "MS": cx.models.mitchell_schaeffer,
    "CN": cx.models.corrado_niederer,
    "FK": cx.models.fenton_karma,
}
PROTOCOL = cx.Stimuli([0, 450], cx.Pulse(0.5, 1))
"""A beat from rest and a premature one. All models get the same pulse."""
TIMES = np.add.outer([0, 450], np.r_[0.5, 1, 2, 4, 10:450:22]).ravel()
MAX_TIE_DIFFERENCE = 1.0
"""In log evidence, besides two standard errors. A Bayes factor under e decides nothing."""

LINE = cx.Model(
    lambda y, p, current: {"x": p.slope},
    initial=lambda p: {"x": p.start},
    params={"start": 1.0, "slope": 0.5},
    priors={"start": {"normal": [0, 2]}, "slope": {"normal": [0, 1]}},
    step=1.0,
)
LINE_TIMES = np.linspace(0, 5, 12)
LINE_SIGMA = 0.3
CONSTRAINT_MEAN = 0.5
CONSTRAINT_SD = 0.01


@dataclass(frozen=True)
class SlopeConstraint(Constraint):
    """Keeps about 1% of the prior, which stays normal."""

    def compute_residuals(self, solution, points):
        return jnp.atleast_1d((solution.params["slope"] - CONSTRAINT_MEAN) / CONSTRAINT_SD)


def build_line_case(*, is_constrained):
    """Return the problem of a straight line, and its exact log evidence."""
    data = cx.synthesize(
        LINE, cx.Stimuli([]), None, LINE_TIMES, sigma=LINE_SIGMA, solver=cx.Solver()
    )
    (trial,) = cx.Problem(LINE, data).trials
    mean = 0
    variance = 1
    if is_constrained:
        trial = replace(trial, design=replace(trial.design, constraints=(SlopeConstraint(),)))
        variance = 1 / (1 + CONSTRAINT_SD**-2)
        mean = variance * CONSTRAINT_MEAN / CONSTRAINT_SD**2
    covariance = 4 + variance * np.outer(LINE_TIMES, LINE_TIMES)
    covariance += LINE_SIGMA**2 * np.eye(len(LINE_TIMES))
    exact = stats.multivariate_normal(mean * LINE_TIMES, covariance).logpdf(data.voltage)
    return cx.Problem(LINE, trial, {"sigma": LINE_SIGMA}), exact


def simulate_cell(model, seed):
    """Simulate a cell whose parameters are within about 20% of the nominal ones."""
    rng = np.random.default_rng(seed)
    cell = {name: value * rng.lognormal(0, 0.1) for name, value in model.params.items()}
    return cx.synthesize(model, PROTOCOL, cell, TIMES, seed=seed, solver=cx.Solver(refine=16))


def run_errors(seed_count):
    """Print the spread of the evidence over seeds, beside its standard error."""
    cases = {
        "line": build_line_case(is_constrained=False),
        "constrained line": build_line_case(is_constrained=True),
        "MS": (cx.Problem(MODELS["MS"], simulate_cell(MODELS["MS"], 0)), np.nan),
    }
    for name, (problem, exact) in cases.items():
        fits = [cx.fit(problem, seed=seed, progress=False) for seed in range(seed_count)]
        values, errors = np.transpose([(fit.log_evidence, fit.log_evidence_se) for fit in fits])
        print(
            f"{name}: exact {exact:.3f}, mean {values.mean():.3f}, SD {values.std(ddof=1):.4f}, "
            f"RMS standard error {np.sqrt(np.mean(errors**2)):.4f}",
            flush=True,
        )


def run_selection(set_count):
    """Print how often the true model has the highest evidence, or ties with it."""
    success_counts = dict.fromkeys(MODELS, 0)
    for seed in range(set_count):
        for true_name, true_model in MODELS.items():
            data = simulate_cell(true_model, seed)
            fits = {
                name: cx.fit(cx.Problem(model, data), seed=seed, progress=False)
                for name, model in MODELS.items()
            }
            table = cx.compare_models(fits, refit=False)
            best = table.iloc[0]
            true = table.loc[true_name]
            error = np.hypot(best["log_evidence_se"], true["log_evidence_se"])
            deficit = best["log_evidence"] - true["log_evidence"]
            success_counts[true_name] += int(deficit <= MAX_TIE_DIFFERENCE + 2 * error)
            ranking = ", ".join(
                f"{row.Index} {row.log_evidence:.1f} ({row.log_evidence_se:.2f})"
                for row in table.itertuples()
            )
            print(f"{true_name} {seed}: {ranking}; {time.process_time():.0f} s of CPU", flush=True)
    print(f"The true model wins or ties in {success_counts} of {set_count} sets")


if __name__ == "__main__":
    warnings.simplefilter("ignore", cx.FitWarning)  # A wrong model may fail its checks.
    for run_part in select_parts({"errors": run_errors, "selection": run_selection}, sys.argv[2:]):
        run_part(int(sys.argv[1]))
