"""Default Fenton-Karma fits beside those of version 0.1.0, their accuracy, and their limits.

Usage: python benchmarks/baseline.py DIRECTORY [PART...]

The parts are series, single, synthetic, nuts, accuracy, budget and scaling. DIRECTORY is as for
real_cells.py. Version 0.1.0 is taken from this repository's history. Each of the first three parts
makes three comparisons, with the seeds 0, 1 and 2.
"""

import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import build_protocols
from fits import run_cold_fit
from harness import run_recording_parts
from real_cells import (
    FITTED_CYCLE_LENGTHS_MS,
    MODEL_NAME,
    get_endocardium_paths,
)

import cardiax as cx

BASELINE_COMMIT = "fc0a7ae"
SERIES_CYCLE_LENGTHS_MS = FITTED_CYCLE_LENGTHS_MS, (500, 300, 220), (400, 280, 200)
SINGLE_RATE_OPTIONS = {
    "cardiac/optical_pycardiac/AP_300ms.txt": (),
    "cardiac/atrial_ehm/control_rec2_05Hz.txt": (),
    "cardiac/dose_series/verapamil_baseline/Well3.csv": ("--cycle-length", 1134.6),
}
REFERENCE_PARTICLE_COUNT = 512
REFERENCE_SEED = 3
BUDGET_SECONDS = 20
BUDGET_MODELS = {
    "cardiac/optical_pycardiac/AP_125ms.txt": "fenton-karma",
    "cardiac/atrial_ehm/control_rec2_1Hz.mat": "mitchell-schaeffer",
    "cardiac/spontaneous_abf/19114001.abf": "fenton-karma",
    "neuron/File_axon_5.abf": "hodgkin-huxley",
    "neuron/171116sh_0018.abf": "pospischil",
    "cardiac/atrial_ehm/control_rec2_1Hz.txt": "models/beeler-1977-model.mmt",
    "cardiac/atrial_ehm/control_rec2_05Hz.txt": "models/ohara-2011.mmt",
    "cardiac/atrial_ehm/control_rec2_025Hz.txt": "models/lr-1991.mmt",
    "cardiac/ipsc_christini/pre-drug_spont.csv": "models/pr-2016-with-stimulus.cellml",
    "neuron/190619B_0003.abf": "pospischil",
}
"""The model for each recording: a built-in one's name, or a path under DIRECTORY."""

run_fit_once = cache(run_cold_fit)


def list_series_arguments(directory, cycle_lengths=FITTED_CYCLE_LENGTHS_MS):
    return [*get_endocardium_paths(directory, cycle_lengths), "--dt", 1]


def synthesize_data():
    return cx.synthesize(MODEL_NAME, build_protocols("fk"), sigma=0.01, seed=1)


def compare_with_baseline(argument_lists):
    """Time both versions on each of `argument_lists`, with its index as the seed."""
    with tempfile.TemporaryDirectory() as source_directory:
        command = ["git", "-C", Path(__file__).parents[1], "archive", BASELINE_COMMIT, "cardiax"]
        archive = subprocess.check_output(command)
        subprocess.run(["tar", "-x", "-C", source_directory], input=archive, check=True)
        for seed, arguments in enumerate(argument_lists):
            seeded = [*arguments, "--model", MODEL_NAME, "--seed", seed]
            current = run_fit_once(*seeded)
            baseline = run_cold_fit(*seeded, source_directory=source_directory)
            print(
                f"{Path(arguments[0]).name}, seed {seed}: {baseline.seconds / current.seconds:.1f}x"
                f"\n  0.1.0: {baseline}\n  now: {current}",
                flush=True,
            )


def compare_series(directory):
    compare_with_baseline(list_series_arguments(directory, x) for x in SERIES_CYCLE_LENGTHS_MS)


def compare_single_rates(directory):
    compare_with_baseline([directory / name, *x] for name, x in SINGLE_RATE_OPTIONS.items())


def compare_synthetic(directory):
    with tempfile.TemporaryDirectory() as data_directory:
        path = Path(data_directory) / "synthetic.csv"
        tables = [
            pd.DataFrame({"cycle_length": x.protocol.cycle_length, "time": x.time, "u": x.voltage})
            for x in synthesize_data().sweeps
        ]
        pd.concat(tables).to_csv(path, index=False)
        compare_with_baseline([[path]] * 3)


def compare_nuts(directory):
    """Time NUTS beside the default fit, on the endocardial series under `directory`."""
    for model_name in ("mitchell-schaeffer", MODEL_NAME):
        arguments = [*list_series_arguments(directory), "--model", model_name, "--seed", 0]
        default = run_fit_once(*arguments)
        nuts = run_cold_fit(*arguments, "--method", "nuts")
        print(f"{model_name}\n  default: {default}\n  NUTS: {nuts}")
        print_differences(default.posterior, nuts.posterior)


def print_differences(posterior, reference):
    """Print the largest differences of the means and of two quantiles, in SDs of `reference`."""
    draws, expected = (pd.DataFrame(x.sample())[list(x.draws)] for x in (posterior, reference))
    differences = {"mean": draws.mean() - expected.mean()}
    differences |= {q: draws.quantile(q) - expected.quantile(q) for q in (0.05, 0.95)}
    table = pd.DataFrame(differences).abs().div(expected.std(), axis=0)
    print(" ", table.max().round(2).to_dict(), table.idxmax().tolist(), flush=True)


def measure_accuracy(directory):
    """Compare default fits with twice the walkers, on ungraded steps of half the length.

    Args:
        directory: The root of the recordings.
    """
    series = get_endocardium_paths(directory, SERIES_CYCLE_LENGTHS_MS[1])
    for data in (synthesize_data(), [cx.read(path, dt=1) for path in series]):
        problem = cx.Problem(MODEL_NAME, data)
        fine = problem.with_solver(replace(problem.solver, refine=2))
        reference = cx.smc(fine, particles=REFERENCE_PARTICLE_COUNT, seed=REFERENCE_SEED)
        print_differences(cx.fit(problem), reference)


def measure_budgets(directory):
    cases = [(list_series_arguments(directory), MODEL_NAME)]
    cases += [([directory / name], model) for name, model in BUDGET_MODELS.items()]
    clamp_arguments = [directory / "voltage_clamp" / "sine-cell-5.zip", "--clamp", "voltage"]
    cases.append((clamp_arguments, "models/beattie-2017-ikr-hh.mmt"))
    for arguments, model in cases:
        model_argument = directory / model if "/" in model else model
        fit = run_cold_fit(*arguments, "--model", model_argument, "--max-seconds", BUDGET_SECONDS)
        name = Path(arguments[0]).name
        print(f"{name}, {model}: {fit.seconds:.1f} s, exit {fit.exit_status}", flush=True)


def measure_scaling(directory):
    """Fit 2 and 20 raw recordings of one simulated cell."""
    rng = np.random.default_rng(0)
    model = cx.models.mitchell_schaeffer
    for count in (2, 20):
        with tempfile.TemporaryDirectory() as data_directory:
            paths = [Path(data_directory) / f"{index}.txt" for index in range(count)]
            for path, cycle_length in zip(paths, np.linspace(450, 800, count), strict=True):
                protocol = cx.Pacing(cycle_length, 14, cx.Pulse(model.trigger_stimulus))
                times = np.arange(4 * cycle_length - 20, 14 * cycle_length - 20)
                voltage = np.asarray(cx.simulate(model, protocol, times=times).voltage)
                np.savetxt(path, 100 * voltage - 80 + rng.normal(0, 1, len(times)))
            fit = run_cold_fit(*paths, "--dt", 1, "--model", model.name)
        print(f"{count} recordings: {fit}", flush=True)


PARTS = {
    "series": compare_series,
    "single": compare_single_rates,
    "synthetic": compare_synthetic,
    "nuts": compare_nuts,
    "accuracy": measure_accuracy,
    "budget": measure_budgets,
    "scaling": measure_scaling,
}

if __name__ == "__main__":
    run_recording_parts(PARTS, __doc__)
