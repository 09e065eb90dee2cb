"""Accuracy, time and memory of the sensor analysis.

    python benchmarks/sensors.py DIRECTORY [decode] [joint] [greedy] [recovery] [large]
                                           [large-joint]

DIRECTORY holds mea/*.npz: a sparse (bin, 61) matrix of 100 ms bins, with the stimulus last.
For "greedy", set OPENBLAS_NUM_THREADS=1, with which SciPy's L-BFGS-B is fastest.
"""

import argparse
import resource
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy

from cardiax import sensors
from cardiax.sensors.newton import build_features
from cardiax.sensors.objective import Objective
from cardiax.sensors.patterns import PatternCounts
from cardiax.sensors.selection import run_forward_selection

SHIFTS_MS = range(-500, 501, 100)
MAXRSS_UNITS_PER_GB = 1e9 if sys.platform == "darwin" else 1e6  # Bytes on macOS, kB on Linux.
PUBLISHED_OPTIMIZER_SETTINGS = {"method": "L-BFGS-B", "tol": 1e-7, "options": {"maxiter": 200}}
RECOVERY_BIN_COUNTS = (10_000, 100_000, 1_000_000)
RECOVERY_REPLICATE_COUNT = 100


@contextmanager
def measure_resources(label):
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    yield
    wall_seconds = time.perf_counter() - wall_start
    cpu_seconds = time.process_time() - cpu_start
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAXRSS_UNITS_PER_GB
    print(
        f"{label}: {wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU), "
        f"peak memory of the process {peak_gb:.2f} GB",
        flush=True,
    )


def run_decoding_benchmark(data):
    with measure_resources("default decode"):
        result = sensors.decode(data)
        print(result)
    sensitivity = result.true_positive_rate_at(0.999)
    print("true positive rate at a true negative rate of 0.999:", sensitivity)
    for options in [
        {"method": "pseudolikelihood"},
        {"method": "exact", "select": 6},
        {"method": "exact", "select": 6, "by": "accuracy"},
        {"split": sensors.Split(folds=2, blocks=2)},
    ]:
        with measure_resources(options):
            print(sensors.decode(data, **options))
    with measure_resources("without electrode 59, and with it alone"):
        print(sensors.decode(data.subset(range(59))))
        print(sensors.decode(data.subset([59])))
    with measure_resources("controls"):
        print(sensors.controls(data))
    with measure_resources("shifts"):
        print(sensors.sweep_shift(data))


def run_joint_fit_benchmark(data):
    for run_label in ("first, with imports and compilation", "second"):
        with measure_resources(f"joint fit of {len(data.electrodes)} electrodes, {run_label}"):
            sensors.fit_ising(data)


def fit_tables_with_scipy(tables, ridge):
    """Fit each table with the published settings and an exact gradient, from independent units.

    Args:
        tables: A column of state frequencies for each candidate model.
        ridge: The coefficient of the penalty on pairwise terms.
    """
    features, masks = build_features(len(tables))
    is_pairwise = np.bitwise_count(masks) == 2
    penalty = np.where(is_pairwise, ridge, 0.0)

    def compute_loss_and_gradient(x, data_moments):
        log_weights = features @ x
        probability = scipy.special.softmax(log_weights)
        log_partition = log_weights.max() - np.log(probability.max())
        loss = log_partition + (penalty / 2 * x - data_moments) @ x
        return loss, probability @ features - data_moments + penalty * x

    solutions = []
    for moments in tables.T @ features:
        initial_x = np.where(is_pairwise, 0, scipy.special.logit(moments))
        result = scipy.optimize.minimize(
            compute_loss_and_gradient, initial_x, moments, jac=True, **PUBLISHED_OPTIMIZER_SETTINGS
        )
        solutions.append(result.x)
    return np.transpose(solutions)


def select_with_newton(data, shift):
    return sensors.select_electrodes(data, 6, shift=shift).electrodes


def select_with_scipy(data, shift):
    pattern_counts = PatternCounts.from_binned(data, shift)
    steps = run_forward_selection(pattern_counts, 6, "log_loss", Objective(), fit_tables_with_scipy)
    return tuple(step.column for step in steps)


def run_selection_benchmark(data):
    # A warm-up keeps imports out of both timings.
    sensors.select_electrodes(data, 1)
    select_with_scipy(data, 0)
    with measure_resources("six electrodes at eleven shifts"):
        newton_selections = {shift: select_with_newton(data, shift) for shift in SHIFTS_MS}
    with measure_resources("the same with SciPy's L-BFGS-B"):
        scipy_selections = {shift: select_with_scipy(data, shift) for shift in SHIFTS_MS}
    for shift in SHIFTS_MS:
        is_identical = newton_selections[shift] == scipy_selections[shift]
        comparison = "identical" if is_identical else scipy_selections[shift]
        print(shift, newton_selections[shift], comparison)
    with measure_resources("selection in every fold, with held-out scores"):
        # The scores are lazy, and repr evaluates them.
        repr(sensors.sweep_shift(data, select=6, method="exact"))


def fit_replicates(model, bin_count, method):
    seeds = range(bin_count, bin_count + RECOVERY_REPLICATE_COUNT)
    samples = (model.sample(bin_count, seed=seed) for seed in seeds)
    return [sensors.fit_ising(sample, method=method).couplings for sample in samples]


def run_recovery_benchmark(_):
    model = sensors.Ising([[-3, 0.25, 1.5], [0.25, -2.5, 1], [1.5, 1, -4.5]])
    for method in ("exact", "pseudolikelihood"):
        # The axes are (sample size, replicate, unit, unit).
        estimates = np.array([fit_replicates(model, size, method) for size in RECOVERY_BIN_COUNTS])
        variance = estimates.var(axis=1, ddof=1).mean(axis=(1, 2))
        slope = np.polyfit(np.log(RECOVERY_BIN_COUNTS), np.log(variance), 1)[0]
        bias = np.abs(estimates[-1].mean(axis=0) - model.couplings).max()
        print(
            f"{method}: N var = {variance * RECOVERY_BIN_COUNTS}, slope {slope:.3f}, "
            f"bias at the largest N {bias:.4f}"
        )


def simulate_culture(bin_count, electrode_count=600):
    """Simulate a culture whose odd electrodes respond to a rare stimulus. All of them burst.

    Args:
        bin_count: The number of bins.
        electrode_count: The number of electrodes.
    """
    rng = np.random.default_rng(0)
    stimulus = rng.random(bin_count) < 0.0215
    is_burst = rng.random(bin_count) < 0.02
    columns = []
    for electrode in range(electrode_count):
        log_odds = np.full(bin_count, rng.uniform(-6, -4))
        log_odds[is_burst] += rng.uniform(1, 4)
        response = rng.uniform(1.5, 4)
        if electrode % 2 == 1:
            log_odds[stimulus] += response
        is_active = rng.random(bin_count) < scipy.special.expit(log_odds)
        columns.append(scipy.sparse.csc_array(is_active[:, None]))
    return sensors.Binned(scipy.sparse.hstack(columns), stimulus)


def run_large_decoding_benchmark(data):
    culture = simulate_culture(len(data))
    with measure_resources(f"decode {culture}"):
        print(sensors.decode(culture))
    with measure_resources("selection of six electrodes"):
        sensors.select_electrodes(culture, 6)


def run_large_joint_fit_benchmark(_):
    culture = simulate_culture(72_000)
    with measure_resources(f"joint fit of {culture}"):
        sensors.fit_ising(culture)


BENCHMARKS = {
    "decode": run_decoding_benchmark,
    "joint": run_joint_fit_benchmark,
    "greedy": run_selection_benchmark,
    "recovery": run_recovery_benchmark,
    "large": run_large_decoding_benchmark,
    "large-joint": run_large_joint_fit_benchmark,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("benchmarks", nargs="*", default=list(BENCHMARKS))
    arguments = parser.parse_args()
    matrix = scipy.sparse.load_npz(next(arguments.directory.glob("mea/*.npz")))
    for name in arguments.benchmarks:
        BENCHMARKS[name](sensors.Binned(matrix[:, :-1], matrix[:, -1]))


if __name__ == "__main__":
    main()
