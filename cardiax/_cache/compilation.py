"""JAX's persistent compilation cache, enabled only for the compilations that cardiax requests.

JAX has one cache a process, and its public options would apply to the user's code too. So two of
its private functions are wrapped. JAX still computes the keys, serializes the executables and
reports the hits and misses. A call with no frame of cardiax on its stack passes through unchanged.
"""

import inspect
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import jax

from cardiax._cache.store import DiskCache, open_cache


@cache
def install_compilation_cache() -> None:
    """Route cardiax's compilations, in all threads, to its disk cache.

    With a version of JAX that lacks the private functions, nothing is cached.
    """
    with suppress(ImportError, AttributeError):
        from jax._src import compilation_cache, compiler, config

        get_user_cache = compilation_cache._get_cache
        compile_or_get_cached = compiler.compile_or_get_cached
        set_min_compile_time = config.persistent_cache_min_compile_time_secs

        @wraps(get_user_cache)
        def get_cache(*args: Any, **kwargs: Any) -> Any:
            if _is_cardiax_compilation():
                return _open_compilation_cache()
            return get_user_cache(*args, **kwargs)

        @wraps(compile_or_get_cached)
        def compile_with_cache(*args: Any, **kwargs: Any) -> Any:
            if not _is_cardiax_compilation():
                return compile_or_get_cached(*args, **kwargs)
            # Most of cardiax's programs compile in less than JAX's default threshold of 1 s.
            with set_min_compile_time(0.0):  # thread-local
                return compile_or_get_cached(*args, **kwargs)

        compilation_cache._get_cache = get_cache
        compiler.compile_or_get_cached = compile_with_cache


def _is_cardiax_compilation() -> bool:
    """Return whether cardiax is on this thread's stack, and the user has set no cache for JAX."""
    if jax.config.jax_compilation_cache_dir:
        return False
    frame = inspect.currentframe()
    while frame is not None:
        module_name = str(frame.f_globals.get("__name__"))
        if module_name.startswith("cardiax.") and module_name != __name__:
            return True
        frame = frame.f_back
    return False


def _open_compilation_cache() -> DiskCache | None:
    # JAX's key covers the program, the compiler options, jaxlib's version and the topology of the
    # devices, which for a CPU holds its model and its instruction set extensions.
    return open_cache(f"executable, jax {jax.__version__}")
