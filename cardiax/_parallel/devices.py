"""Device selection. A GPU outperforms the CPU only on thousands of simulations at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from cardiax._cache.compilation import install_compilation_cache
from cardiax.errors import InputError

install_compilation_cache()  # Every module that simulates imports this one.

MIN_GPU_BATCH_SIZE = 8192
"""The smallest batch that runs on a GPU by default."""


def get_current_device() -> Any:
    """Return the calling thread's default JAX device."""
    default_device = jax.config.jax_default_device
    if isinstance(default_device, jax.Device):
        return default_device
    return jax.devices(default_device)[0]


def get_current_platform() -> str:
    """Return the platform of the calling thread's default device, such as "cpu" or "gpu"."""
    return get_current_device().platform


def select_device(count: int, name: str | None = None) -> Any:
    """Select the device for a batch of simulations.

    Args:
        count: The number of simulations in the batch.
        name: A platform, "cpu" or "gpu". If it is None, the caller's `jax.default_device` applies.
            If that is unset too, a batch below `MIN_GPU_BATCH_SIZE` runs on the CPU and any other
            on JAX's default backend.
    """
    if name is None and (count >= MIN_GPU_BATCH_SIZE or jax.config.jax_default_device):
        return get_current_device()
    try:
        return jax.devices(name or "cpu")[0]
    except RuntimeError as error:
        if name is None:  # JAX_PLATFORMS excludes the CPU.
            return get_current_device()
        raise InputError(
            f"device={name!r} is not available to JAX. Use 'cpu', or install JAX with support for "
            "your GPU."
        ) from error


@contextmanager
def use_double_precision(count: int = 1, name: str | None = None) -> Iterator[None]:
    """Enable double precision and set the default device, in the calling thread.

    Args:
        count: The number of simulations in a batch.
        name: A platform, as in `select_device`.
    """
    with jax.enable_x64(True), jax.default_device(select_device(count, name)):
        yield
