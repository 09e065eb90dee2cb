"""Mapping a function over many parameter sets, on all cores or on an accelerator."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import Any

import jax
import numpy as np
from jax.custom_batching import custom_vmap

from cardiax._parallel.deadline import check_deadline, get_deadline
from cardiax._parallel.devices import get_current_device, get_current_platform
from cardiax._parallel.padding import round_down_to_power_of_two, round_up_to_power_of_two

CPU_BATCH_SIZE = 64
"""Large enough to saturate the vector units, and small enough to stay in the L1 cache."""
CPU_BATCHES_PER_TASK = 16
"""Long maps are split into tasks of about this many batches, for load balancing."""
MAX_GPU_BATCH_SIZE = 2**19
GPU_THREAD_COUNT = 2
"""One thread transfers data while the other computes."""
DEFAULT_DEVICE_MEMORY_BYTES = 2**33
"""Assumed for an accelerator that reports no memory limit."""
BYTES_PER_VALUE = 16
"""Two copies in double precision."""
COMPILER_OPTIONS = {"cpu": {"xla_cpu_prefer_vector_width": 512}}
"""XLA options by platform."""


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def map_threaded[T](function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """Run `map` on all cores.

    Compiled code releases the GIL, and a loop that is compiled as a single call uses one core.

    Args:
        function: The task. It must not wait for other tasks, which share its thread pool.
        *arguments: One iterable for each parameter of `function`.

    Raises:
        DeadlineError: If the caller's deadline has passed.
    """
    check_deadline(get_deadline())
    pool = _get_thread_pool(os.getpid(), get_core_count())
    return list(pool.map(_bind_jax_config(function), *arguments))


def submit_background_task(function: Callable[..., Any], *arguments: Any) -> None:
    """Start a call that only fills caches, on a core that is idle during compilation.

    Args:
        function: The task. Its result and its exceptions are discarded.
        *arguments: The arguments of `function`.
    """
    pool = _get_thread_pool(os.getpid(), get_core_count())
    pool.submit(_bind_jax_config(function), *arguments)


def _bind_jax_config[T](function: Callable[..., T]) -> Callable[..., T]:
    # JAX's precision and default device are thread-local, so a worker does not inherit them.
    is_x64_enabled = jax.config.jax_enable_x64
    device = jax.config.jax_default_device

    def run_task(*args: Any) -> T:
        with jax.enable_x64(is_x64_enabled), jax.default_device(device):
            return function(*args)

    return run_task


@cache
def _get_thread_pool(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    # `process_id` is part of the cache key, because a forked process has none of the threads.
    # Freeing a 16 MiB allocation raises glibc's mmap threshold, so that smaller ones are reused.
    # Otherwise each temporary array is returned to the kernel, and page faults take a third of a
    # sampler's time.
    np.empty(2**24, np.uint8)
    return ThreadPoolExecutor(worker_count, thread_name_prefix="cardiax")


def jit_for_platform[T](
    function: Callable[..., T],
    options_by_platform: Mapping[str, Mapping[str, Any]] = COMPILER_OPTIONS,
    **jit_options: Any,
) -> Callable[..., T]:
    """Apply `jax.jit` with the compiler options of the platform that is current at each call.

    XLA accepts compiler options only on an outermost call, so the result must not be traced.

    Args:
        function: The function to compile.
        options_by_platform: XLA options that affect only speed. Any that XLA rejects is omitted.
        **jit_options: Passed to `jax.jit`.
    """

    @cache
    def get_jitted_function(platform: str) -> Callable[..., T]:
        options = {
            name: value
            for name, value in options_by_platform.get(platform, {}).items()
            if _is_option_supported(platform, name, value)
        }
        return jax.jit(function, compiler_options=options, **jit_options)

    @wraps(function)
    def call_on_current_platform(*args: Any, **kwargs: Any) -> T:
        return get_jitted_function(get_current_platform())(*args, **kwargs)

    return call_on_current_platform


@cache
def _is_option_supported(platform: str, name: str, value: Any) -> bool:
    # XLA does not list its options, and renames some between releases.
    with jax.default_device(platform):
        empty_program = jax.jit(lambda: None).lower()
    try:
        empty_program.compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def choose_batch_size(count: int, working_set_size: int) -> int:
    """Return the number of simulations to run in one compiled call on the current device.

    Args:
        count: The total number of simulations.
        working_set_size: The number of values that one simulation holds in memory.
    """
    if get_current_platform() == "cpu":
        return CPU_BATCH_SIZE
    memory_stats = get_current_device().memory_stats() or {}
    memory_bytes = memory_stats.get("bytes_limit", DEFAULT_DEVICE_MEMORY_BYTES)
    capacity = memory_bytes // (BYTES_PER_VALUE * GPU_THREAD_COUNT * working_set_size)
    return min(
        round_up_to_power_of_two(count), round_down_to_power_of_two(capacity), MAX_GPU_BATCH_SIZE
    )


@custom_vmap
def get_batch_maximum(value: jax.Array) -> jax.Array:
    """Return a scalar `value` or, under `vmap`, its maximum over the batch.

    A loop count or a predicate that the batch shares needs no masks.
    """
    return value


@get_batch_maximum.def_vmap
def _reduce_batch_axis(axis_size: int, in_batched: Any, value: jax.Array) -> tuple[jax.Array, bool]:
    return get_batch_maximum(value.max(axis=0)), False


def map_batched(function: Callable[[Any], Any], rows: Any, batch_size: int) -> Any:
    """Apply a function to consecutive batches of rows, in threads.

    All batches have the same shape, so `function` is compiled once. Memory use beyond the result
    is that of one batch a core.

    Args:
        function: Maps a batch of `rows` to a pytree of arrays with the same leading axis.
        rows: A pytree of arrays with a common leading axis.
        batch_size: The number of rows in a batch. The last batch is padded with its last row.

    Returns:
        The outputs for all rows, as a pytree of NumPy arrays.

    Raises:
        DeadlineError: If the caller's deadline passes before the last batch starts.
    """
    row_count = len(jax.tree.leaves(rows)[0])
    result: Any = None
    allocation_lock = threading.Lock()
    deadline = get_deadline()

    def allocate_output(values: np.ndarray) -> np.ndarray:
        return np.empty_like(values, shape=(row_count, *values.shape[1:]))

    def run_batches(offsets: Iterable[int]) -> None:
        nonlocal result
        for offset in offsets:
            check_deadline(deadline)
            batch = _slice_batch(rows, offset, batch_size, row_count)
            batch_result = jax.tree.map(np.asarray, function(batch))
            with allocation_lock:
                if result is None:
                    result = jax.tree.map(allocate_output, batch_result)
            leaf_pairs = zip(jax.tree.leaves(result), jax.tree.leaves(batch_result), strict=True)
            for output, values in leaf_pairs:
                output[offset : offset + batch_size] = values[: row_count - offset]

    offsets = range(0, row_count, batch_size)
    task_count = _choose_task_count(len(offsets))
    map_threaded(run_batches, [offsets[index::task_count] for index in range(task_count)])
    return result


def _slice_batch(rows: Any, offset: int, batch_size: int, row_count: int) -> Any:
    stop = offset + batch_size
    index: Any = slice(offset, stop)
    if stop > row_count:
        index = np.minimum(np.arange(offset, stop), row_count - 1)
    return jax.tree.map(lambda values: values[index], rows)


def _choose_task_count(batch_count: int) -> int:
    if get_current_platform() != "cpu":
        return min(batch_count, GPU_THREAD_COUNT)
    return min(batch_count, max(get_core_count(), batch_count // CPU_BATCHES_PER_TASK))
