"""Executors, which fit cells in this process, in local worker processes or on a Dask cluster."""

import os
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from itertools import islice
from typing import Any, NamedTuple, Protocol

import loky

from cardiax._parallel.batches import get_core_count
from cardiax._validation import require_count
from cardiax.cohort.config import CohortConfig
from cardiax.cohort.dask_executor import DaskExecutor
from cardiax.cohort.fitting import fit_cell
from cardiax.cohort.outcome import CellOutcome
from cardiax.cohort.worker import (
    WORKER_DIED_MESSAGE,
    CellJob,
    build_task_arguments,
    fit_serialized_cell,
    initialize_worker,
)
from cardiax.errors import InputError

MAX_DEFAULT_WORKERS = 8
"""Each worker takes 0.5 GB or more, and can use several cores."""
MAX_WORKERS = 1024


class CellExecutor(Protocol):
    """Fits the cells of one cohort."""

    def fit_cells(self, jobs: Iterator[CellJob]) -> Iterator[tuple[str, CellOutcome]]:
        """Yield each cell's name and outcome, in order of completion.

        Args:
            jobs: Consumed only as workers become free, which bounds the file content in memory.
        """

    def close(self) -> None:
        """Abandon the running jobs and release the workers."""


def create_executor(config: CohortConfig, workers: int | None, scheduler: Any) -> CellExecutor:
    """Create the executor that the arguments of `fit_cohort` select. The caller must close it.

    Args:
        config: How to read and fit each cell.
        workers: The number of local processes, 0 for this process, or None for the default.
        scheduler: A Dask client, the address of a Dask scheduler, or None.
    """
    if scheduler is not None:
        if workers is not None:
            raise InputError(
                f"workers={workers} cannot be combined with scheduler, because a cluster has its "
                "own workers. Omit one of them."
            )
        return DaskExecutor(config.serialize(), scheduler)
    if workers is None:
        uses_gpu = config.method_options.get("device") == "gpu"
        workers = 1 if uses_gpu else min(get_core_count(), MAX_DEFAULT_WORKERS)
    require_count("workers", workers, 0, MAX_WORKERS)
    if workers == 0:
        return SerialExecutor(config)
    return ProcessExecutor(config.serialize(), workers)


class SerialExecutor:
    """Fits one cell after another in this process."""

    def __init__(self, config: CohortConfig) -> None:
        self.config = config

    def fit_cells(self, jobs: Iterator[CellJob]) -> Iterator[tuple[str, CellOutcome]]:
        for job in jobs:
            yield job.name, fit_cell(self.config, job.data, job.seed)

    def close(self) -> None:
        """There is nothing to release."""


class _Attempt(NamedTuple):
    job: CellJob
    pool: loky.ProcessPoolExecutor
    is_retry: bool


class ProcessExecutor:
    """Fits cells in local processes. A cell whose process dies is retried once.

    The death of a process breaks its whole pool, so each process has a pool of its own.

    Args:
        serialized_config: The result of `CohortConfig.serialize`.
        worker_count: The maximum number of processes.
    """

    def __init__(self, serialized_config: bytes, worker_count: int) -> None:
        self.serialized_config = serialized_config
        self.worker_count = worker_count
        self.idle_pools: list[loky.ProcessPoolExecutor] = []
        self.running: dict[Future[CellOutcome], _Attempt] = {}

    def fit_cells(self, jobs: Iterator[CellJob]) -> Iterator[tuple[str, CellOutcome]]:
        while True:
            for job in islice(jobs, self.worker_count - len(self.running)):
                pool = self.idle_pools.pop() if self.idle_pools else _create_pool()
                self._submit_attempt(_Attempt(job, pool, is_retry=False))
            if not self.running:
                return

            future = wait(self.running, return_when=FIRST_COMPLETED).done.pop()
            job, pool, is_retry = self.running.pop(future)
            error = future.exception()
            if not isinstance(error, BrokenExecutor):
                self.idle_pools.append(pool)
                yield job.name, future.result() if error is None else CellOutcome.from_error(error)
                continue
            pool.shutdown(kill_workers=True)
            if is_retry:
                yield job.name, CellOutcome.from_error(WORKER_DIED_MESSAGE)
            else:
                self._submit_attempt(_Attempt(job, _create_pool(), is_retry=True))

    def _submit_attempt(self, attempt: _Attempt) -> None:
        arguments = build_task_arguments(self.serialized_config, attempt.job)
        try:
            future = attempt.pool.submit(fit_serialized_cell, *arguments)
        except BrokenExecutor:  # the process died while idle
            self._submit_attempt(attempt._replace(pool=_create_pool()))
        else:
            self.running[future] = attempt

    def close(self) -> None:
        busy_pools = [attempt.pool for attempt in self.running.values()]
        for pool in self.idle_pools + busy_pools:
            pool.shutdown(kill_workers=True)


def _create_pool() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        max_workers=1,
        initializer=initialize_worker,
        initargs=(os.getpid(),),
        env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # the processes may share a GPU
    )
