"""Compiling a loop into one function."""

from collections.abc import Callable

from jax.experimental.xla_metadata import xla_metadata_call

from cardiax._parallel.devices import get_current_platform


def compile_as_single_call[T](loop: Callable[..., T]) -> Callable[..., T]:
    """On a CPU, make XLA compile `loop` whole. By default it does so only for small loops."""
    if get_current_platform() != "cpu":
        return loop
    return xla_metadata_call(loop, xla_cpu_small_call="true", inlineable="false")
