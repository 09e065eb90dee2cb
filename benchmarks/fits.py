"""Cold `cardiax fit` commands, timed as a whole process and without the report."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from published import ABC_TOLERANCES, DATA_DIRECTORY, MODEL_NAMES, get_model_key

import cardiax as cx

KIB_PER_GIB = 2**20


class ColdFit(NamedTuple):
    """The result and the resource usage of one command."""

    posterior: cx.Posterior | None
    seconds: float
    exit_status: int
    peak_memory_gb: float

    def __str__(self):
        failed_names = [check.name for check in self.posterior.checks if not check.passed]
        return (
            f"exit {self.exit_status} {failed_names}, "
            f"{self.seconds:.1f} s, {self.peak_memory_gb:.2f} GB, "
            f"ESS {min(self.posterior.ess.values()):.0f}, "
            f"R-hat {max(self.posterior.r_hat.values()):.3f}, "
            f"pseudo-R^2 {np.median(self.posterior.stats['pseudo_r2']):.4f}"
        )


def run_cold_fit(*arguments, source_directory=None, cache_directory=None):
    """Run `cardiax fit` in a new process, by default with an empty disk cache.

    Args:
        arguments: Its files and options, except `--out` and `--no-report`.
        source_directory: Holds another version of the package, to run in place of this one.
        cache_directory: A disk cache to use and to keep.
    """
    with (
        tempfile.TemporaryDirectory() as output_directory,
        tempfile.TemporaryDirectory() as empty_directory,
    ):
        environment = os.environ | {"CARDIAX_CACHE_DIR": cache_directory or empty_directory}
        if source_directory:
            environment["PYTHONPATH"] = source_directory
        command = [Path(sys.executable).with_name("cardiax"), "fit", *map(str, arguments)]
        command += ["--out", output_directory, "--no-report"]
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        posterior_path = Path(output_directory) / "posterior.nc"
        posterior = cx.load(posterior_path) if posterior_path.exists() else None
    exit_status = os.waitstatus_to_exitcode(wait_status)
    return ColdFit(posterior, seconds, exit_status, usage.ru_maxrss / KIB_PER_GIB)


def run_published_cold_fit(problem_name, method, cache_directory=None):
    """Run `cardiax fit` on a published problem in a new process.

    Args:
        problem_name: A name that `load_problem` takes.
        method: The value of `--method`.
        cache_directory: As in `run_cold_fit`.
    """
    model_key = get_model_key(problem_name)
    options = ["--model", MODEL_NAMES[model_key], "--method", method, "--preset", "paper"]
    options += ["--priors", DATA_DIRECTORY / f"{problem_name}.toml"]
    if method == "abc":
        options += ["--tolerance", ABC_TOLERANCES[model_key]]
    return run_cold_fit(
        DATA_DIRECTORY / f"{model_key}.csv", *options, cache_directory=cache_directory
    )
