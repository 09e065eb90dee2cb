"""`DaskExecutor`: fitting cells on a Dask cluster."""

import logging
import queue
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any

from cardiax._validation import import_optional
from cardiax.cohort.outcome import CellOutcome
from cardiax.cohort.worker import (
    WORKER_DIED_MESSAGE,
    CellJob,
    build_task_arguments,
    fit_serialized_cell,
)
from cardiax.errors import InputError

CONNECT_TIMEOUT_SECONDS = 5
WORKER_RECOUNT_SECONDS = 2
"""Workers are counted at least this often, so that those that join during a fit are given cells."""
PAUSE_TIMEOUT_SECONDS = 10
"""A worker that is paused and idle for this long is stalled: it has nothing left to free."""
PAUSE_REMEDY = "Give the workers more memory (dask worker --memory-limit)."
CONNECTION_LOST_MESSAGE = (
    "The Dask scheduler was lost, or cancelled the work. Finished cells are kept, so run again."
)


class DaskExecutor:
    """Fits cells on a Dask cluster.

    Dask reschedules the task of a lost worker, and fails a task that has killed several workers.
    It leaves a task with a worker that is paused at its memory limit, so that is resubmitted here.

    Args:
        serialized_config: The result of `CohortConfig.serialize`.
        scheduler: The address of a scheduler, or a `distributed.Client`, which is left open.
    """

    def __init__(self, serialized_config: bytes, scheduler: Any) -> None:
        self.distributed = import_optional("distributed", "A Dask cluster")
        self.serialized_config = serialized_config
        self.pending: dict[Any, CellJob] = {}
        self.pause_times: dict[str, float] = {}
        self.reported_addresses: set[str] = set()
        # Filled by callbacks. `distributed.wait` works only with the process's default client.
        self.completed: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.owns_client = not isinstance(scheduler, self.distributed.Client)
        self.client = self._connect_client(scheduler) if self.owns_client else scheduler

    def fit_cells(self, jobs: Iterator[CellJob]) -> Iterator[tuple[str, CellOutcome]]:
        # Dask attributes a worker's death to every task that it held, so each is retried alone.
        retry_jobs = []
        for job, outcome in self._run_jobs(jobs):
            if outcome is None:
                retry_jobs.append(job)
            else:
                yield job.name, outcome
        for retry_job in retry_jobs:
            for job, outcome in self._run_jobs(iter([retry_job])):
                yield job.name, outcome or CellOutcome.from_error(WORKER_DIED_MESSAGE)

    def close(self) -> None:
        for future in self.pending:
            future.release()
        if not self.owns_client:
            return
        logger = logging.getLogger("distributed.client")
        was_disabled = logger.disabled
        logger.disabled = True  # closing a client that is reconnecting logs a traceback
        try:
            self.client.close()
        finally:
            logger.disabled = was_disabled

    def _connect_client(self, address: Any) -> Any:
        try:
            return self.distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address!r}. Give the address that "
                "`dask scheduler` printed, such as tcp://127.0.0.1:8786."
            ) from error

    def _run_jobs(self, jobs: Iterator[CellJob]) -> Iterator[tuple[CellJob, CellOutcome | None]]:
        """Yield each job with its outcome, which is None if Dask reported a killed worker.

        Args:
            jobs: Consumed only as workers become free.
        """
        had_workers = True
        while True:
            workers = self._fetch_workers()
            worker_count = sum(worker["status"] == "running" for worker in workers.values())
            # One spare task stays queued, so that a worker that finishes does not idle.
            for job in islice(jobs, max(worker_count + 1 - len(self.pending), 0)):
                self._submit_job(job)
            if not self.pending:
                return
            if had_workers and not workers:
                warnings.warn("The cluster has no workers. Waiting for one.", stacklevel=1)
            had_workers = bool(workers)
            try:
                future = self.completed.get(timeout=WORKER_RECOUNT_SECONDS)
            except queue.Empty:
                self._handle_stalled_workers(workers)
                continue
            if future in self.pending:  # Otherwise its job was resubmitted.
                yield self.pending.pop(future), self._fetch_outcome(future)

    def _handle_stalled_workers(self, workers: Mapping[str, Any]) -> None:
        """Resubmit the jobs of stalled workers, or raise `InputError` if all `workers` are."""
        now = time.monotonic()
        self.pause_times = {
            address: self.pause_times.get(address, now)
            for address, worker in workers.items()
            if worker["status"] == "paused"
            and not worker["metrics"].get("task_counts", {}).get("executing")
        }
        stalled_addresses = {
            address
            for address, pause_time in self.pause_times.items()
            if now > pause_time + PAUSE_TIMEOUT_SECONDS
        }
        if not stalled_addresses:
            return
        if len(stalled_addresses) == len(workers):
            raise InputError(
                f"Every Dask worker is paused at its memory limit. {PAUSE_REMEDY} Finished cells "
                "are kept, so run again."
            )
        for address in stalled_addresses - self.reported_addresses:
            message = f"The Dask worker {address} is paused at its memory limit. {PAUSE_REMEDY}"
            warnings.warn(message, stacklevel=1)
        self.reported_addresses |= stalled_addresses

        keys_by_address = self.client.processing()
        keys = {key for address in stalled_addresses for key in keys_by_address.get(address, ())}
        for future in [future for future in self.pending if future.key in keys]:
            future.release()
            self._submit_job(self.pending.pop(future))

    def _submit_job(self, job: CellJob) -> None:
        arguments = build_task_arguments(self.serialized_config, job)
        key = f"cardiax-{uuid.uuid4().hex}"
        with warnings.catch_warnings(action="ignore"):  # Dask warns of large files in a task graph
            future = self.client.submit(fit_serialized_cell, *arguments, key=key)
        self.pending[future] = job
        future.add_done_callback(self.completed.put)

    def _fetch_workers(self) -> Mapping[str, Any]:
        """Return the scheduler's description of each worker, by address."""
        if self.client.status != "running":
            raise ConnectionError(CONNECTION_LOST_MESSAGE)
        try:
            return self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
        except OSError as error:
            raise ConnectionError(CONNECTION_LOST_MESSAGE) from error

    def _fetch_outcome(self, future: Any) -> CellOutcome | None:
        try:
            return future.result()
        except self.distributed.KilledWorker:
            return None
        except CancelledError as error:
            raise ConnectionError(CONNECTION_LOST_MESSAGE) from error
        except Exception as error:  # raised on a worker or on the scheduler
            return CellOutcome.from_error(
                f"The cluster could not run it ({type(error).__name__}: {error}). Install the same "
                "packages for the scheduler and the workers as here."
            )
        finally:
            future.release()
