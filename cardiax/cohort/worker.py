"""The entry points of a worker process. Its inputs and outputs are passed by value.

A Dask scheduler imports this module too, so JAX is imported only when there is a cell to fit.
"""

import os
import pickle
import signal
import threading
import time
from functools import cache, lru_cache
from typing import Any, NamedTuple

from tqdm import tqdm

from cardiax import __version__
from cardiax.cohort.outcome import CellOutcome

MAX_CACHED_SHAPES = 16
"""After this many cells that compiled new code, a worker clears JAX's caches to bound memory."""
PARENT_POLL_SECONDS = 0.5
WORKER_DIED_MESSAGE = "Its worker died, perhaps out of memory. Fit this cell alone to see why."

# A fit uses every core and changes process-wide settings, so a worker runs one at a time.
_fit_lock = threading.Lock()


class CellJob(NamedTuple):
    """A cell's name, its data with the files embedded, and its seed."""

    name: str
    data: Any
    seed: int


def build_task_arguments(serialized_config: bytes, job: CellJob) -> tuple[str, bytes, bytes, int]:
    """Build the arguments of `fit_serialized_cell`.

    Args:
        serialized_config: The result of `CohortConfig.serialize`.
        job: The cell to fit.
    """
    return __version__, serialized_config, pickle.dumps(job.data), job.seed


def fit_serialized_cell(
    version: str, serialized_config: bytes, serialized_data: bytes, seed: int
) -> CellOutcome:
    """Run `fit_cell` in a worker.

    Args:
        version: The caller's version of cardiax, which the worker must have too.
        serialized_config: The result of `CohortConfig.serialize`.
        serialized_data: The pickle of the cell's data.
        seed: The cell's seed.
    """
    if version != __version__:
        message = f"A worker has cardiax {__version__}. Install {version} there."
        return CellOutcome.from_error(message)

    from cardiax.cohort.fitting import fit_cell

    with _fit_lock:
        _get_cache_limiter().clear_if_full()
        config = _deserialize_config(serialized_config)
        return fit_cell(config, pickle.loads(serialized_data), seed)


def initialize_worker(parent_pid: int) -> None:
    """Make a local worker ignore Ctrl-C, and exit when its parent does.

    Args:
        parent_pid: The ID of the process that runs the cohort.
    """

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    tqdm.set_lock(threading.RLock())  # the default is a semaphore, which a killed process leaks
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


@lru_cache(maxsize=4)
def _deserialize_config(serialized_config: bytes) -> Any:
    """JAX caches compiled code by model identity, so all cells must get the same object."""
    return pickle.loads(serialized_config)


class _CompilationCacheLimiter:
    """Counts the cells for which this process has compiled code."""

    def __init__(self) -> None:
        import jax.monitoring

        self.shape_count = 0
        self.has_compiled = False
        jax.monitoring.register_event_duration_secs_listener(self._record_event)

    def _record_event(self, event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            self.has_compiled = True

    def clear_if_full(self) -> None:
        """Count the previous cell, and clear JAX's caches at `MAX_CACHED_SHAPES`."""
        import jax

        if self.has_compiled:
            self.shape_count += 1
            self.has_compiled = False
        if self.shape_count >= MAX_CACHED_SHAPES:
            self.shape_count = 0
            jax.clear_caches()


@cache
def _get_cache_limiter() -> _CompilationCacheLimiter:
    return _CompilationCacheLimiter()
