"""The fit of one cell, in the current process."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from cardiax.checks import Status
from cardiax.cohort.config import CohortConfig
from cardiax.cohort.files import read_embedded_files
from cardiax.cohort.outcome import CellOutcome, CellStatus, CellSummary, Estimate, FitStatistics
from cardiax.errors import FitWarning
from cardiax.inference import methods
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.storage.result_files import encode_result_files
from cardiax.problem.data import Data
from cardiax.problem.problem import Problem

ESTIMATE_COLUMNS = ("mean", "sd", "2.5%", "97.5%")
"""The columns of `Posterior.summary` that give the fields of `Estimate`."""


def fit_cell(config: CohortConfig, data: Any, seed: int) -> CellOutcome:
    """Fit one cell. An exception becomes the cell's outcome, so that the cohort continues.

    Args:
        config: How to read and fit the cell.
        data: The cell's data, with its files embedded.
        seed: The cell's seed.

    Raises:
        KeyboardInterrupt: On Ctrl-C, where a single fit would return its partial draws.
    """
    try:
        with (
            tempfile.TemporaryDirectory(prefix="cardiax-") as directory_name,
            warnings.catch_warnings(action="ignore", category=FitWarning),  # the table has them
        ):
            recordings = read_embedded_files(data, Path(directory_name), config.read_options)
            posterior = _sample_posterior(config, recordings, seed)
            return CellOutcome(_summarize_posterior(posterior), encode_result_files(posterior))
    except Exception as error:
        return CellOutcome.from_error(error)


def _sample_posterior(config: CohortConfig, data: Data, seed: int) -> Posterior:
    problem = Problem(config.model, data, config.priors, **config.problem_options)
    method = getattr(methods, config.method)
    posterior = method(problem, seed=seed, progress=False, **config.method_options)
    if posterior.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    return posterior


def _summarize_posterior(posterior: Posterior) -> CellSummary:
    parameter_table = posterior.summary()
    estimates = {
        name: Estimate(*(float(parameter_table.at[name, column]) for column in ESTIMATE_COLUMNS))
        for name in parameter_table.index
    }
    statistics = FitStatistics(
        pseudo_r2=float(np.median(posterior.stats["pseudo_r2"])),
        r_hat=float(parameter_table["r_hat"].max()),
        ess=float(parameter_table["ess"].min()),
    )
    return CellSummary(
        status=CellStatus.OK if posterior.ok else CellStatus.FAILED,
        message=" ".join(posterior.failures),
        estimates=estimates,
        statistics=statistics,
        notes=" ".join(posterior.notes),
    )
