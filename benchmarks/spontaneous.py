"""Default fits of spontaneous cells, and of a cell under its recorded current.

Usage: python benchmarks/spontaneous.py DIRECTORY [PART...]

The parts are real, calibration and preparation. DIRECTORY is that of real_cells.py.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import run_recording_parts
from scipy.integrate import solve_ivp

import cardiax as cx

SPONTANEOUS_FITS = [
    ("ipsc_christini/pre-drug_spont.csv", "mitchell-schaeffer"),
    ("spontaneous_abf/19114001.abf", "bueno-orovio"),
    ("spontaneous_abf/19114001.abf", "fenton-karma"),
    ("spontaneous_abf/19114001.abf", "mitchell-schaeffer"),
]
IONIC_MODEL_FILES = "pr-2016-with-stimulus.cellml", "lr-1991.mmt"
OSCILLATOR = replace(
    cx.models.morris_lecar,
    name="oscillator",
    params={**cx.models.morris_lecar.params, "EL": -10.0},
    priors={name: cx.models.morris_lecar.priors[name] for name in ("gCa", "gK", "phi")},
    step=0.25,
)
"""Morris-Lecar, with a leak reversal that stands for a current of 100 uA/cm^2."""
CELL_COUNT = 10
CELL_RELATIVE_SD = 0.08
SAMPLE_INTERVAL_MS = 0.2
GUINEA_PIG_ROW_COUNT = 8


def run_fit(label, problem):
    """Fit `problem` by default, and print its cost and its checks after `label`."""
    start_time = time.process_time()
    posterior = cx.fit(problem, progress=False)
    failed_names = [check.name for check in posterior.checks if not check.passed]
    print(
        f"{label}: {time.process_time() - start_time:.0f} s of CPU, pseudo-R^2 "
        f"{np.median(posterior.stats['pseudo_r2']):.4f}, failed checks: {failed_names}",
        flush=True,
    )
    return posterior


def run_command(*arguments):
    """Run `cardiax fit` with `arguments`, and print its CPU time and every check."""
    command = [Path(sys.executable).with_name("cardiax"), "fit", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = sum(os.times()[2:4])
        status = subprocess.run([*command, "--out", output_directory], check=False).returncode
        print(f"Exit status {status} after {sum(os.times()[2:4]) - start_time:.0f} s of CPU")
        for check in cx.load(Path(output_directory) / "posterior.nc").checks:
            print(f"  {check.name}: {check.value:.3g}")


def fit_real_cells(directory):
    """Fit the spontaneous cells, and the guinea pig's paced beat as a table with its current."""
    for path, model_name in SPONTANEOUS_FITS:
        run_command(directory / "cardiac" / path, "--model", model_name)

    cell_directory = directory / "cardiac" / "guinea_pig"
    protocol_path = cell_directory / "Protocol_Cell_1.dat"
    voltage = np.loadtxt(cell_directory / "Objective_Cell_1.dat", max_rows=1)
    current = 1e12 * np.loadtxt(protocol_path, max_rows=1)
    capacitance = float(np.loadtxt(protocol_path, skiprows=GUINEA_PIG_ROW_COUNT))
    columns = np.column_stack([0.1 * np.arange(len(voltage)), voltage, current])
    with tempfile.TemporaryDirectory() as table_directory:
        path = Path(table_directory) / "guinea_pig.csv"
        np.savetxt(path, columns, "%.6g", ",", header="t (ms),Vm (mV),I (pA)", comments="")
        options = "--capacitance", capacitance, "--cycle-length", 500
        for model_file in IONIC_MODEL_FILES:
            run_command(path, "--model", directory / "models" / model_file, *options)


def record_oscillator(params, rng):
    """Solve the oscillator with SciPy, and add a gain, an offset and noise of 0.5 mV."""
    p = OSCILLATOR.with_nominal(params)

    def compute_rates(_, state):
        voltage, gate = state
        calcium = p["gCa"] * (1 + np.tanh((voltage + 1.2) / 18)) / 2 * (voltage - 120)
        current = calcium + p["gK"] * gate * (voltage + 84) + 2 * (voltage - p["EL"])
        steady_gate = (1 + np.tanh((voltage - 2) / 30)) / 2
        return [-current / 20, p["phi"] * (steady_gate - gate) * np.cosh((voltage - 2) / 60)]

    times = np.arange(500, 2000, SAMPLE_INTERVAL_MS)
    voltage = solve_ivp(compute_rates, (0, times[-1]), [-60, 0], t_eval=times, rtol=1e-9).y[0]
    return cx.Recording.from_arrays(3 + 0.02 * rng.normal(voltage, 0.5), dt=SAMPLE_INTERVAL_MS)


def measure_coverage(directory):
    """Print how often the 90% intervals hold the parameters of simulated oscillators."""
    is_covered = []
    for seed in range(CELL_COUNT):
        rng = np.random.default_rng(seed)
        truth = {
            name: OSCILLATOR.params[name] * rng.lognormal(0, CELL_RELATIVE_SD)
            for name in OSCILLATOR.priors
        }
        posterior = run_fit(f"cell {seed}", cx.Problem(OSCILLATOR, record_oscillator(truth, rng)))
        for name, value in truth.items():
            lower, upper = np.quantile(posterior.draws[name], [0.05, 0.95])
            is_covered.append(lower <= value <= upper)
    print(f"90% intervals hold {sum(is_covered)} of {len(is_covered)} true values")


def time_preparation(directory):
    """Print the CPU time that O'Hara's 41 states take to reach their limit cycle."""
    model = cx.load_model(directory / "models" / "ohara-2011.mmt")
    recording = cx.read(directory / "cardiac" / "atrial_ehm" / "control_rec2_05Hz.txt")
    start_time = time.process_time()
    cx.Problem(model, recording)
    print(f"Problem: {time.process_time() - start_time:.0f} s of CPU")


PARTS = {"real": fit_real_cells, "calibration": measure_coverage, "preparation": time_preparation}

if __name__ == "__main__":
    run_recording_parts(PARTS, __doc__)
