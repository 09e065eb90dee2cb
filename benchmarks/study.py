"""Replicate the study of Nieto Ramos, Fenton and Cherry, "Bayesian inference for fitting cardiac
models to experiments", under the `paper` preset.

Usage: python benchmarks/study.py OUT [--real DIRECTORY [--dt MS] [--fit MS MS MS]]

Each run uses one core and is saved in OUT, so the same command resumes. The findings are then
printed, and their figures written to OUT. Of the recordings in DIRECTORY, those nearest to the
`--fit` cycle lengths are fitted and the rest are held out.
"""

import argparse
import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import numpy as np
from findings import RunKey, print_findings
from published import CYCLE_LENGTHS_MS, DATA_DIRECTORY, MODEL_NAMES

import cardiax as cx
from cardiax.problem.priors import read_priors
from cardiax.recordings.beats import find_beats

REPEAT_COUNT = 10
MAX_PLAIN_NUTS_GRADIENTS = 300_000
NUTS_METHODS = ("plain", "searched")
SIGMA_PRIOR = {"sigma": {"half_normal": 0.1}}
REAL_DATA_MS_BOUNDS = {
    "tau_in": [0.1, 1.5],
    "tau_out": [1, 20],
    "tau_open": [10, 300],
    "tau_close": [10, 300],
    "u_gate": [0.1, 1],
}
"""The uniform priors of Mitchell-Schaeffer for real recordings."""
DATA_VARIANTS = {"fine": (5, 0.03), "quiet": (15, 0.003)}
"""The sample interval in ms and the noise SD. The published data have 15 ms and 0.03."""
PRIOR_FAMILIES = {
    "folded": lambda center: {"folded_normal": [center, 0.2 * center]},
    "gamma2": lambda center: {"gamma": [2, 2 / center]},
    "gamma10": lambda center: {"gamma": [10, 10 / center]},
}
METHODS = {
    "plain": lambda problem, start, seed: cx.nuts(
        problem,
        seed=seed,
        start=start,
        chains=1,
        draws=500,
        max_simulations=MAX_PLAIN_NUTS_GRADIENTS,
    ),
    "four": lambda problem, start, seed: cx.nuts(problem, seed=seed, start=start, draws=2000),
    "searched": lambda problem, start, seed: cx.nuts(problem, seed=seed, draws=1000),
    "abc": lambda problem, start, seed: cx.abc_smc(problem, seed=seed, search=False),
    "hybrid": lambda problem, start, seed: cx.hybrid(problem, seed=seed, draws=1000),
    "default": lambda problem, start, seed: cx.fit(problem, seed=seed),
}


def generate_runs(has_real_data):
    """Yield the key of each run, the slowest kinds first.

    Args:
        has_real_data: Whether to include the fits of real recordings.
    """
    for model in ("fk", "ms"):
        cases = [
            ("synthetic", "uniform", (*NUTS_METHODS, "abc", "hybrid", "default")),
            ("synthetic", "gamma2", NUTS_METHODS),
            ("synthetic", "gamma10", NUTS_METHODS),
            ("quiet", "folded", NUTS_METHODS),
            ("synthetic", "folded", ("four", "default")),
        ]
        if model == "ms":
            cases.append(("fine", "folded", NUTS_METHODS))
        if has_real_data:
            cases += [("real", "folded", (*NUTS_METHODS, "abc")), ("real", "uniform", ("abc",))]
        for data, priors, methods in cases:
            for method in methods:
                yield RunKey(model, data, priors, method)
        for method in (*NUTS_METHODS, "abc"):
            # Plain NUTS on Fenton-Karma takes minutes, and the method "four" already repeats it.
            seed_count = 1 if (model, method) == ("fk", "plain") else REPEAT_COUNT
            for seed in range(seed_count):
                yield RunKey(model, "synthetic", "folded", method, seed)


def load_synthetic_data(model_key, variant):
    """Return the published data, or a variant of them.

    Args:
        model_key: "ms" or "fk".
        variant: "synthetic" for the published data, or a key of `DATA_VARIANTS`.
    """
    if variant == "synthetic":
        return cx.read(DATA_DIRECTORY / f"{model_key}.csv")
    sample_interval, sigma = DATA_VARIANTS[variant]
    recordings = []
    for cycle_length in CYCLE_LENGTHS_MS[model_key]:
        # Beats 5 and 6, sampled every 0.5 ms during the upstroke.
        offsets = np.r_[0:4:0.5, 4:cycle_length:sample_interval]
        times = np.add.outer([4 * cycle_length, 5 * cycle_length], offsets).ravel()
        recording = cx.synthesize(
            MODEL_NAMES[model_key],
            cx.Pacing(cycle_length),
            times=times,
            sigma=sigma,
            seed=cycle_length,
            solver=cx.Solver("euler"),
        )
        recordings.append(recording)
    return recordings


def build_problem(run, real_recordings):
    """Build the problem of one run.

    Args:
        run: Its `RunKey`.
        real_recordings: The recordings to fit if `run.data` is "real".

    Returns:
        The problem, and the center of its priors: the true values, or a least-squares fit of real
        data. Uniform priors have no center.
    """
    is_real = run.data == "real"
    wide_priors = read_priors(DATA_DIRECTORY / f"{run.model}-wide.toml")
    if is_real and run.model == "ms":
        wide_priors |= {name: {"uniform": bounds} for name, bounds in REAL_DATA_MS_BOUNDS.items()}
    data = real_recordings if is_real else load_synthetic_data(run.model, run.data)
    problem = cx.Problem(MODEL_NAMES[run.model], data, wide_priors, preset="paper")
    if run.priors == "uniform":  # the true u_v is on its prior's bound, where no chain can start
        return problem, {}
    center = cx.optimize(problem, starts=32).params if is_real else problem.model.params
    priors = {name: PRIOR_FAMILIES[run.priors](value) for name, value in center.items()}
    return problem.with_priors(priors | SIGMA_PRIOR), center


def execute_run(run, real_recordings, path):
    """Fit one run, save its posterior with the CPU time as its seconds, and return a status line.

    Args:
        run, real_recordings: As for `build_problem`.
        path: The file of the posterior.
    """
    warnings.simplefilter("ignore", cx.FitWarning)
    problem, start = build_problem(run, real_recordings)
    start_time = time.process_time()
    posterior = METHODS[run.method](problem, start, run.seed)
    seconds = time.process_time() - start_time
    replace(posterior, info={**posterior.info, "seconds": seconds}).save(path)
    return f"{path.stem}: {seconds:.0f} s, {'passed' if posterior.ok else 'failed'}"


def pin_to_free_core(free_cores):
    os.sched_setaffinity(0, {free_cores.get()})


def execute_missing_runs(paths, real_recordings):
    """Execute the runs that have no saved posterior, in one process for each core.

    Args:
        paths: The file of each run's posterior, by `RunKey`.
        real_recordings: As for `build_problem`.
    """
    context = multiprocessing.get_context("spawn")
    cores = os.sched_getaffinity(0)
    free_cores = context.Queue()
    for core in cores:
        free_cores.put(core)
    with ProcessPoolExecutor(len(cores), context, pin_to_free_core, (free_cores,)) as pool:
        futures = [
            pool.submit(execute_run, run, real_recordings, path)
            for run, path in paths.items()
            if not path.exists()
        ]
        try:
            for future in as_completed(futures):
                print(future.result(), flush=True)
        finally:
            pool.shutdown(cancel_futures=True)


def read_paced_recordings(directory, dt):
    """Read the regularly paced recordings of a directory into a dict by cycle length.

    Args:
        directory: The directory. A file that cannot be read is reported and skipped.
        dt: The sample interval in ms, for files without times.
    """
    recordings = {}
    for path in sorted(directory.iterdir()):
        try:
            recording = cx.read(path, dt=dt)
            beats = find_beats(recording.sweeps[0])
        except (cx.InputError, OSError) as error:
            print(f"Skipped: {error}")
            continue
        if beats.cycle_length and not beats.irregularity:
            recordings.setdefault(round(beats.cycle_length), recording)
    if not recordings:
        raise SystemExit(f"{directory} holds no regularly paced recording.")
    return recordings


def select_nearest_recordings(recordings, cycle_lengths):
    selected = {}
    for requested in cycle_lengths:
        nearest = min(recordings, key=lambda available: abs(available - requested))
        selected[nearest] = recordings[nearest]
    return selected


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--real", type=Path)
    parser.add_argument("--dt", type=float)
    parser.add_argument("--fit", type=float, nargs="+", default=[400, 220, 160])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    recordings = {}
    fitted_recordings = {}
    real_label = ""
    if arguments.real:
        recordings = read_paced_recordings(arguments.real, arguments.dt)
        fitted_recordings = select_nearest_recordings(recordings, arguments.fit)
        # File names include the recordings, so that a fit of other recordings is never reused.
        real_label = "-".join([arguments.real.resolve().name, *map(str, fitted_recordings)])

    paths = {}
    for run in generate_runs(has_real_data=bool(recordings)):
        name_parts = run._replace(data=real_label) if run.data == "real" else run
        paths[run] = arguments.out / f"{'-'.join(map(str, name_parts))}.nc"
    execute_missing_runs(paths, list(fitted_recordings.values()))
    posteriors = {run: cx.load(path) for run, path in paths.items()}
    print_findings(posteriors, recordings, arguments.out)


if __name__ == "__main__":
    main()
