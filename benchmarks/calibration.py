"""Calibration of the default fit: coverage, low noise, and the narrow mode under wide priors.

Usage: python benchmarks/calibration.py [coverage] [noise] [seeds]
"""

import sys
import warnings

import jax
import numpy as np
from harness import select_parts, time_call
from published import (
    CYCLE_LENGTHS_MS,
    DATA_DIRECTORY,
    MODEL_NAMES,
    compute_max_z_score,
    load_problem,
)

import cardiax as cx
from cardiax.problem.priors import read_priors

ACCURATE_SOLVER = cx.Solver(refine=64)
CANDIDATE_COUNT = 1000
MIN_APD_MS = 20
NOISE_SDS = (0.03, 0.01, 0.003)
NARROW_MODE_MAX_SSE = 0.2


def build_protocols(model_key):
    return [cx.Pacing(cycle_length) for cycle_length in CYCLE_LENGTHS_MS[model_key]]


def sample_captured_cells(model, protocols, priors, count):
    """Sample parameter sets from the priors, among cells that respond 1:1 to every protocol.

    Such a cell has repolarized before each stimulus, and fires once after it.

    Args:
        model: The model to simulate.
        protocols: The pacing protocols.
        priors: The priors of the model's parameters and of `sigma`.
        count: The maximum number of parameter sets, which is also the seed.
    """
    data = cx.synthesize(model, protocols, solver=ACCURATE_SOLVER)
    prior = cx.Problem(model, data, priors).space
    candidates = prior.sample_parameters(np.random.default_rng(count), CANDIDATE_COUNT)
    params = {name: candidates[:, prior.names.index(name)] for name in model.params}
    is_captured = np.ones(CANDIDATE_COUNT, bool)
    for protocol in protocols:
        trace = cx.simulate(model, protocol, params)
        apd = cx.biomarkers(trace, threshold=0.1, stimuli=protocol.onsets).apd
        is_captured &= np.all((apd > MIN_APD_MS) & (apd < protocol.cycle_length), axis=1)
    return [dict(zip(prior.names, row, strict=True)) for row in candidates[is_captured][:count]]


def measure_coverage(dataset_count=100):
    """Print how often 90% intervals hold true values drawn from the published wide priors.

    Args:
        dataset_count: The number of synthetic data sets to fit.
    """
    model = cx.models.mitchell_schaeffer
    protocols = build_protocols("ms")
    priors = read_priors(DATA_DIRECTORY / "ms-wide.toml") | {"sigma": {"log_uniform": [0.01, 0.05]}}
    truths = sample_captured_cells(model, protocols, priors, dataset_count)

    coverage = []
    durations = []
    pass_count = 0
    for seed, truth in enumerate(truths):
        params = {name: truth[name] for name in model.params}
        data = cx.synthesize(
            model, protocols, params, sigma=truth["sigma"], seed=seed, solver=ACCURATE_SOLVER
        )
        posterior, seconds = time_call(cx.fit, cx.Problem(model, data, priors), seed=seed)
        summary = posterior.summary(level=0.9)
        true_values = list(truth.values())
        is_covered = summary["5%"].le(true_values) & summary["95%"].ge(true_values)
        coverage.append(is_covered.to_numpy(int))
        durations.append(seconds)
        if posterior.ok:
            pass_count += 1
        print(
            f"set {seed}: covered {coverage[-1]}, passed {posterior.ok}, {seconds:.1f} s",
            flush=True,
        )
    fractions = dict(zip(truths[0], np.mean(coverage, axis=0).round(2).tolist(), strict=True))
    print(f"90% intervals cover {fractions}; {pass_count} of {len(truths)} pass their checks")
    print(f"seconds a fit: median {np.median(durations):.1f}, longest {max(durations):.1f}")


def compute_chi_square_excess(posterior, data, sigma):
    """Return the median chi-square of posterior draws, minus that of the nominal parameters.

    Args:
        posterior: A fit of `data`.
        data: A synthetic recording of the model at its nominal parameters.
        sigma: The SD of its noise.
    """
    model = posterior.model
    draws = posterior.params(255)  # with the nominal values, a batch of 256
    params = {name: np.append(draws[name], value) for name, value in model.params.items()}
    errors = []
    with jax.enable_x64(True):
        for sweep in data.sweeps:
            trace = cx.simulate(model, sweep.protocol, params, sweep.time, solver=ACCURATE_SOLVER)
            errors.append(np.asarray(trace.voltage) - sweep.voltage)
    chi_square = np.sum(np.hstack(errors) ** 2, axis=1) / sigma**2
    return np.median(chi_square[:-1]) - chi_square[-1]


def measure_low_noise_accuracy():
    """Fit data from Diffrax with exact switches, under the default priors."""
    for model_key, model_name in MODEL_NAMES.items():
        model = cx.models.get_model(model_name)
        for sigma in NOISE_SDS:
            data = cx.synthesize(model, build_protocols(model_key), sigma=sigma, seed=1)
            posterior, seconds = time_call(cx.fit, cx.Problem(model, data))
            z_score = compute_max_z_score(posterior, model.params)
            print(
                f"{model_key} noise {sigma}: truth within {z_score:.1f} SD, median chi-square "
                f"{compute_chi_square_excess(posterior, data, sigma):+.1f} from the truth's, steps "
                f"{posterior.experiment.solver.refine:g}x finer, ESS "
                f"{min(posterior.ess.values()):.0f}, passed {posterior.ok}, {seconds:.0f} s",
                flush=True,
            )


def compare_seeds(seed_count=10):
    """Print how reliably the fit finds Fenton-Karma's narrow mode under wide priors.

    Args:
        seed_count: The number of fits.
    """
    problem = load_problem("fk-wide")
    for seed in range(seed_count):
        posterior, seconds = time_call(cx.fit, problem, seed=seed)
        fraction = np.mean(posterior.stats["sse"] < NARROW_MODE_MAX_SSE)
        print(
            f"fk-wide seed {seed}: {fraction:.1%} of draws have SSE under "
            f"{NARROW_MODE_MAX_SSE:.2f}, log evidence {posterior.log_evidence:.1f}, SD of k "
            f"{posterior['k'].std():.1f}, passed {posterior.ok}, {seconds:.0f} s",
            flush=True,
        )


PARTS = {
    "coverage": measure_coverage,
    "noise": measure_low_noise_accuracy,
    "seeds": compare_seeds,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", cx.FitWarning)
    for run_part in select_parts(PARTS, sys.argv[1:]):
        run_part()
