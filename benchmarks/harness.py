"""Timers and command-line dispatch that the benchmarks share."""

import os
import sys
import time
import warnings
from pathlib import Path


def disable_disk_cache():
    """Make every first call compile, in this process and in those that it starts."""
    os.environ["CARDIAX_CACHE_MAX_MB"] = "0"


def time_call(function, *args, **kwargs):
    """Return the result of one call and its wall time in seconds.

    Args:
        function: The function to call.
        args, kwargs: Its arguments.
    """
    start_time = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start_time


def measure_best_ms(function, repeats=30):
    """Return the minimum wall time of a function in ms, after one call that compiles it.

    Args:
        function: A function without arguments. JAX arrays in its result are awaited.
        repeats: The number of timed calls.
    """
    import jax

    def call_synchronously():
        jax.block_until_ready(function())

    call_synchronously()
    return 1000 * min(time_call(call_synchronously)[1] for _ in range(repeats))


def select_parts(parts, names):
    """Return the parts of a benchmark that its command line names.

    Args:
        parts: Functions by their name on the command line.
        names: The names that were given. An empty list selects all parts.
    """
    for name in names:
        if name not in parts:
            sys.exit(f"Unknown part {name!r}. Choose from: {', '.join(parts)}.")
    return [parts[name] for name in names or parts]


def run_recording_parts(parts, usage):
    """Run a benchmark whose command line is DIRECTORY [PART...], without warnings of failed checks.

    Args:
        parts: As in `select_parts`. Each takes the directory of the recordings.
        usage: The message for a command line without arguments.
    """
    from cardiax.errors import FitWarning

    if len(sys.argv) < 2:
        sys.exit(usage)
    warnings.simplefilter("ignore", FitWarning)
    for run_part in select_parts(parts, sys.argv[2:]):
        run_part(Path(sys.argv[1]))
