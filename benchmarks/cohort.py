"""Whole `cardiax cohort` commands on synthetic Mitchell-Schaeffer cells. Requires Dask.

Usage: python benchmarks/cohort.py [hundred] [cluster]
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import disable_disk_cache, select_parts

import cardiax as cx

MODEL = cx.models.mitchell_schaeffer
SCRIPTS_DIRECTORY = Path(sys.executable).parent
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
PARAMETER_LOG_SD = 0.15
MAX_DROPPED_SAMPLES = 3
MEMORY_BIN_COUNT = 5
CELLS_BEFORE_FAULT = 3


def write_synthetic_cells(directory, cell_count):
    """Write cells that differ in their parameters and, slightly, in their length.

    Args:
        directory: A new directory for their files.
        cell_count: The number of cells.

    Returns:
        The true parameters, with a row for each cell.
    """
    rng = np.random.default_rng(0)
    protocols = [cx.Pacing(cycle_length) for cycle_length in (400, 350, 310)]
    directory.mkdir()
    true_params = {}
    for index in range(cell_count):
        truth = {
            name: nominal * rng.lognormal(0, PARAMETER_LOG_SD)
            for name, nominal in MODEL.params.items()
        }
        data = cx.synthesize(MODEL, protocols, truth, seed=index, solver=cx.Solver(refine=16))
        table = pd.concat(
            pd.DataFrame(
                {"cycle_length": sweep.cycle_length, "time": sweep.time, "u": sweep.voltage}
            )
            for sweep in data.sweeps
        )
        row_count = len(table) - index % (MAX_DROPPED_SAMPLES + 1)
        table[:row_count].to_csv(directory / f"cell_{index}.csv", index=False)
        true_params[f"cell_{index}"] = truth
    return pd.DataFrame(true_params).T


def start_command(cells_directory, output_directory, *options):
    command = [SCRIPTS_DIRECTORY / "cardiax", "cohort", cells_directory, "--model", MODEL.name]
    command += ["--out", output_directory, *options]
    return psutil.Popen(command, stdout=subprocess.PIPE, text=True)


def wait_for_summary_line(process):
    return process.communicate()[0].splitlines()[0]


def count_finished_cells(output_directory):
    return len(list(output_directory.glob("fits/*/record.json")))


def measure_process_tree_rss(process):
    return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])


def measure_large_cohort(directory, cell_count=100):
    """Print the time, memory and coverage of a cohort on this machine, and the time of a rerun.

    Args:
        directory: An empty working directory.
        cell_count: The number of cells.
    """
    cells_directory = directory / "cells"
    output_directory = directory / "out"
    true_params = write_synthetic_cells(cells_directory, cell_count)

    peak_rss = {}
    start_time = time.perf_counter()
    driver = start_command(cells_directory, output_directory)
    while driver.poll() is None:
        progress_bin = MEMORY_BIN_COUNT * count_finished_cells(output_directory) // cell_count
        progress_bin = min(progress_bin, MEMORY_BIN_COUNT - 1)
        with suppress(psutil.Error):
            rss = measure_process_tree_rss(driver)
            peak_rss[progress_bin] = max(peak_rss.get(progress_bin, 0), rss)
        time.sleep(0.5)
    print(f"{time.perf_counter() - start_time:.0f} s:", driver.stdout.read())
    print("Peak GB in each fifth of the cells:", *(f"{x / 2**30:.2f}" for x in peak_rss.values()))

    table = pd.read_csv(output_directory / "cohort.csv", index_col=0)
    is_covered = [
        true_params[name].between(table[f"{name}_lower"], table[f"{name}_upper"])
        for name in true_params
    ]
    print(
        f"{np.mean(is_covered):.1%} of true values in the 95% intervals, "
        f"ESS {table['ess'].min():.0f}+"
    )
    start_time = time.perf_counter()
    summary_line = wait_for_summary_line(start_command(cells_directory, output_directory))
    print(f"Rerun, {time.perf_counter() - start_time:.1f} s: {summary_line}")


@contextmanager
def start_cluster(directory):
    """Start a scheduler and two workers on loopback. A killed worker is not restarted.

    Args:
        directory: Where the scheduler writes its address.

    Yields:
        The scheduler's address and the workers' processes.
    """
    scheduler_file = directory / "scheduler.json"
    options = [*LOOPBACK_OPTIONS, "--scheduler-file", scheduler_file]
    scheduler_arguments = ["scheduler", *options, "--port", "0"]
    worker_arguments = ["worker", *options, "--nthreads", "1", "--no-nanny"]
    processes = [
        subprocess.Popen([SCRIPTS_DIRECTORY / "dask", *arguments], stderr=subprocess.DEVNULL)
        for arguments in (scheduler_arguments, worker_arguments, worker_arguments)
    ]
    try:
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            time.sleep(0.2)
        yield json.loads(scheduler_file.read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()


def has_equal_results(actual_directory, expected_directory):
    expected_table = (expected_directory / "cohort.csv").read_bytes()
    if (actual_directory / "cohort.csv").read_bytes() != expected_table:
        return False
    for path in expected_directory.glob("fits/*/posterior.nc"):
        expected = cx.load(path)
        actual = cx.load(actual_directory / path.relative_to(expected_directory))
        if not all(np.array_equal(actual[name], expected[name]) for name in expected.draws):
            return False
    return True


def check_cluster_fault_tolerance(directory, cell_count=8):
    """Compare a local run with runs on a cluster in which the driver or a worker is killed.

    Args:
        directory: An empty working directory.
        cell_count: The number of cells.
    """
    cells_directory = directory / "cells"
    local_directory = directory / "local"
    write_synthetic_cells(cells_directory, cell_count)
    start_command(cells_directory, local_directory).communicate()

    def run_until_fault(output_directory):
        driver = start_command(cells_directory, output_directory, "--scheduler", address)
        while count_finished_cells(output_directory) < CELLS_BEFORE_FAULT and driver.poll() is None:
            time.sleep(0.1)
        return driver

    def print_comparison(scenario, driver, output_directory):
        summary_line = wait_for_summary_line(driver)
        comparison = (
            "the same" if has_equal_results(output_directory, local_directory) else "DIFFER"
        )
        print(f"{scenario}: table and draws {comparison}. {summary_line}")

    with start_cluster(directory) as (address, workers):
        output_directory = directory / "no_fault"
        print_comparison("No fault", run_until_fault(output_directory), output_directory)

        output_directory = directory / "driver_killed"
        run_until_fault(output_directory).kill()
        driver = start_command(cells_directory, output_directory, "--scheduler", address)
        print_comparison("Driver killed and restarted", driver, output_directory)

        output_directory = directory / "worker_killed"
        driver = run_until_fault(output_directory)
        workers[0].kill()
        print_comparison("One worker killed", driver, output_directory)


PARTS = {"hundred": measure_large_cohort, "cluster": check_cluster_fault_tolerance}

if __name__ == "__main__":
    disable_disk_cache()
    for run_part in select_parts(PARTS, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as working_directory:
            run_part(Path(working_directory))
