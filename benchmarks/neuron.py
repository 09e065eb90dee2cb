"""Hodgkin-Huxley fits of simulated cells under the default priors, against NumPyro with Diffrax.

Usage: python benchmarks/neuron.py [cells] [peer]
"""

import subprocess
import sys

import jax
import numpy as np
from harness import disable_disk_cache, select_parts, time_call
from published import compute_max_z_score

import cardiax as cx

MODEL = cx.models.hodgkin_huxley
CURRENT_STEP = cx.Clamp([5, 40], [10, 0])
NOISE_SD_MV = 2.0
ACCURATE_SOLVER = cx.Solver(refine=8)
CELL_COUNT = 10
PEER_TOLERANCE = 1e-5


def build_problem(params, seed):
    data = cx.synthesize(
        MODEL, CURRENT_STEP, params, sigma=NOISE_SD_MV, seed=seed, solver=ACCURATE_SOLVER
    )
    return cx.Problem(MODEL, data, {"sigma": NOISE_SD_MV})


def sample_cell(index):
    """Return a cell's parameters from the priors, and the problem of recovering them.

    Args:
        index: Selects the prior draw, and seeds the noise.
    """
    prior_draws = build_problem({}, index).prior_draws
    truth = {name: values[index] for name, values in prior_draws.items()}
    return truth, build_problem(truth, index)


def fit_cell(index):
    """Fit one cell, and print the start of a line that the parent process completes.

    Args:
        index: As for `sample_cell`.
    """
    truth, problem = sample_cell(index)
    posterior = cx.fit(problem)
    z_score = compute_max_z_score(posterior, truth)
    chi_square = np.median(posterior.stats["sse"]) / NOISE_SD_MV**2
    spike_count = np.sum(np.diff(problem.observed > 0)) // 2  # two zero crossings each
    print(
        f"cell {index}: {spike_count} spikes, truth within {z_score:.1f} SD, chi-square "
        f"{chi_square:.0f} of {len(problem.observed)}, R-hat {max(posterior.r_hat.values()):.3f}, "
        f"ESS {min(posterior.ess.values()):.0f}",
        end=", ",
    )


def time_cold_fits():
    for index in range(CELL_COUNT):
        command = [sys.executable, __file__, "one", str(index)]
        _, seconds = time_call(subprocess.run, command, check=True)
        print(f"{seconds:.1f} s cold", flush=True)


def time_peer(index=0, warmup=300, draws=500):
    """Run one NumPyro chain on one core, started at the true values, with a dense metric.

    Args:
        index: As for `sample_cell`.
        warmup, draws: The numbers of discarded and of kept iterations.
    """
    from peers.with_diffrax import run_nuts_chain, solve_voltage

    truth, problem = sample_cell(index)
    (trial,) = problem.trials
    jump_times = np.append(0.0, CURRENT_STEP.times)
    currents = np.append(0.0, CURRENT_STEP.current)

    def predict_samples(values):
        params = MODEL.with_nominal({name: values[name] for name in truth})
        return solve_voltage(
            MODEL, params, jump_times, currents, trial.time, smooth=False, tolerance=PEER_TOLERANCE
        )

    initial_values = truth | {"sigma": NOISE_SD_MV}
    with jax.enable_x64(True):
        result = run_nuts_chain(
            problem.priors, predict_samples, trial.observed, initial_values, warmup, draws
        )
    z_score = max(
        abs(moments["mean"] - truth[name]) / moments["sd"]
        for name, moments in result["moments"].items()
    )
    print(
        f"NumPyro with Diffrax, cell {index}: ESS {result['ess']:.0f} in "
        f"{result['seconds']:.0f} s, truth within {z_score:.1f} SD"
    )


PARTS = {"cells": time_cold_fits, "peer": time_peer}

if __name__ == "__main__":
    disable_disk_cache()
    if sys.argv[1:2] == ["one"]:
        fit_cell(int(sys.argv[2]))
    else:
        for run_part in select_parts(PARTS, sys.argv[1:]):
            run_part()
