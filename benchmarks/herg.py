"""The hERG benchmark of Beattie et al. 2018: the search, the posterior and its validation.

Usage: python benchmarks/herg.py DIRECTORY [PART...]

The parts are search, posterior and pints. The last needs PINTS, and SUNDIALS for Myokit.

DIRECTORY holds models/beattie-2017-ikr-hh.mmt and voltage_clamp/{sine,ap}-cell-{1,5}.zip, from the
repository CardiacModelling/FourWaysOfFitting. Each fit compiles, as in a first run.
"""

import time
from functools import cache
from pathlib import Path

import jax
import numpy as np
from harness import disable_disk_cache, run_recording_parts, time_call

import cardiax as cx

MODEL_PATH = Path("models/beattie-2017-ikr-hh.mmt")
CURRENT = "ikr.IKr"
NAMES = [f"ikr.p{number}" for number in range(1, 10)]
PRIORS = {
    **{name: {"log_uniform": [1e-7, 1e3]} for name in NAMES[0:8:2]},
    **{name: {"uniform": [1e-7, 0.4]} for name in NAMES[1:8:2]},
    "ikr.p9": {"log_uniform": [0.01, 1]},
}
REVERSAL_POTENTIALS_MV = {5: -88.36, 1: -88.33}
LEAST_SQUARES_OPTIMA = {
    5: [2.262e-4, 0.06991, 3.450e-5, 0.05461, 0.08734, 8.941e-3, 5.149e-3, 0.03155, 0.1525],
    1: [1.974e-4, 0.05940, 7.162e-5, 0.04934, 0.10446, 0.013772, 3.818e-3, 0.03608, 0.1350],
}
PUBLISHED_MEANS = [
    2.26e-4,
    0.06992,
    3.447e-5,
    0.05462,
    0.08733,
    8.915e-3,
    5.152e-3,
    0.03158,
    0.1524,
]
PUBLISHED_SIGMA_PA = 4.6
PA_PER_NA = 1000
MASK_MS = 5.0
SEED_COUNT = 10


def read_cell(directory, protocol_name, cell):
    return cx.read(directory / f"voltage_clamp/{protocol_name}-cell-{cell}.zip", clamp="voltage")


def build_problem(directory, cell, noise=None, protocol_name="sine"):
    priors = PRIORS | {"nernst.EK": REVERSAL_POTENTIALS_MV[cell]}
    if noise == "independent":
        priors["sigma"] = PUBLISHED_SIGMA_PA
    recording = read_cell(directory, protocol_name, cell)
    return cx.Problem(cx.load_model(directory / MODEL_PATH), recording, priors, noise=noise)


def select_unmasked(sweep):
    """Return which samples are not within `MASK_MS` of a change of over 2 mV between samples."""
    is_kept = np.ones(len(sweep.time), bool)
    for index in np.flatnonzero(np.abs(np.diff(sweep.voltage)) > 2) + 1:
        is_kept[index : index + round(MASK_MS / sweep.dt)] = False
    return is_kept


@cache
def load_sweep(directory, protocol_name, cell):
    """Return a raw sweep, and the model and the protocol that predict it."""
    (sweep,) = read_cell(directory, protocol_name, cell).sweeps
    problem = build_problem(directory, cell, protocol_name=protocol_name)
    return sweep, problem.model, problem.trials[0].protocol


def compute_rms_error(directory, protocol_name, cell, params):
    """Return the RMS error in nA of the mean prediction, over the raw samples of one protocol."""
    sweep, model, protocol = load_sweep(directory, protocol_name, cell)
    with jax.enable_x64(True):
        trace = cx.simulate(model, protocol, params, sweep.time)
        errors = np.atleast_2d(trace[CURRENT]).mean(axis=0) - sweep.current / PA_PER_NA
    return np.sqrt(np.mean(errors[select_unmasked(sweep)] ** 2))


def search_from_wide_priors(directory):
    for noise in (None, "independent"):
        for cell, expected in LEAST_SQUARES_OPTIMA.items():
            problem = build_problem(directory, cell, noise)
            for seed in range(SEED_COUNT):
                params = cx.optimize(problem, seed=seed).params
                deviation = np.abs(np.divide([params[name] for name in NAMES], expected) - 1).max()
                rms_error = compute_rms_error(directory, "sine", cell, params)
                print(
                    f"cell {cell}, {problem.noise.name} noise, seed {seed}: RMS {rms_error:.4f} "
                    f"nA, parameters within {deviation:.1%} of least squares",
                    flush=True,
                )


def fit_cell(directory, noise):
    """Fit cell 5, print its agreement with the published chain, and return it and its CPU time."""
    jax.clear_caches()
    start_time = time.process_time()
    posterior, seconds = time_call(lambda: cx.fit(build_problem(directory, 5, noise)))
    cpu_seconds = time.process_time() - start_time
    print(posterior, f"{seconds:.0f} s, {cpu_seconds:.0f} s of CPU", sep="\n")
    for name, published in zip(NAMES, PUBLISHED_MEANS, strict=True):
        draws = posterior[name] / published
        print(
            f"{name}: mean {draws.mean() - 1:+.2%} from the published, SD {draws.std():.3%}, "
            f"with the published mean at its quantile {np.mean(draws < 1):.2f}"
        )
    rms_error = compute_rms_error(directory, "ap", 5, posterior.params(64))
    print(f"validation RMS {rms_error:.4f} nA")
    return posterior, cpu_seconds


def sample_posteriors(directory):
    for noise in (None, "independent"):
        fit_cell(directory, noise)


def compare_with_pints(directory):
    """Compare our smallest ESS, from a cold start, with the largest of PINTS's sampling alone."""
    from peers.herg_with_pints import time_mcmc

    posterior, seconds = fit_cell(directory, "independent")
    draws = {name: np.ravel(posterior[name]) for name in NAMES}
    (sweep,) = read_cell(directory, "sine", 5).sweeps
    peer_seconds, peer_draws, peer_ess = time_mcmc(
        directory / MODEL_PATH,
        sweep.time,
        sweep.voltage,
        np.where(select_unmasked(sweep), sweep.current / PA_PER_NA, np.nan),
        draws,
        {"nernst.EK": REVERSAL_POTENTIALS_MV[5]},
        PUBLISHED_SIGMA_PA / PA_PER_NA,
    )
    print(f"PINTS: {len(peer_draws)} draws in {peer_seconds:.0f} s of CPU, ESS {peer_ess.round()}")
    for name, values in zip(NAMES, peer_draws.T, strict=True):
        scores = (values - draws[name].mean()) / draws[name].std()
        print(f"{name}: its mean is {scores.mean():+.2f} and its SD {scores.std():.2f} of our SD")
    ess = min(posterior.ess.values())
    equal_seconds = peer_seconds * ess / peer_ess.max()
    print(
        f"CPU time for an ESS of {ess:.0f}: {seconds:.0f} s against {equal_seconds:.0f} s, "
        f"{equal_seconds / seconds:.0f} times"
    )


PARTS = {
    "search": search_from_wide_priors,
    "posterior": sample_posteriors,
    "pints": compare_with_pints,
}

if __name__ == "__main__":
    disable_disk_cache()
    run_recording_parts(PARTS, __doc__)
