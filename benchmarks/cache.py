"""The disk cache: the same work in two new processes, the first of which has an empty cache.

Usage: python benchmarks/cache.py [demo] [fit] [MODEL_FILE...]

"demo" is `cardiax demo` with its report, and "fit" is `cx.fit` of a published problem. Their times
include the imports, and that of loading a model file does not. JAX's monitoring events count the
programs that are requested, and those that are read from the cache. The rest are compiled.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import cardiax as cx

REQUEST_EVENT = "/jax/compilation_cache/compile_requests_use_cache"
HIT_EVENT = "/jax/compilation_cache/cache_hits"


def run_demo():
    from cardiax.cli import main

    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        redirect_stdout(None),
        suppress(SystemExit),
    ):
        main(["demo"])


def run_fit():
    from published import load_problem

    cx.fit(load_problem("fk-informative"), seed=0)


WORKLOADS = {"demo": run_demo, "fit": run_fit}


def measure_workload(name):
    """Run a workload in this process, and print its times and its number of compilations.

    Args:
        name: A key of `WORKLOADS`, or the path of a model file.
    """
    if name not in WORKLOADS:
        import_module("cardiax.exchange.assembly")
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    events = []
    import_module("jax").monitoring.register_event_listener(lambda event, **_: events.append(event))
    try:
        WORKLOADS.get(name, partial(cx.load_model, name))()
    except cx.InputError as error:
        sys.exit(str(error))
    counts = Counter(events)
    print(
        f"{time.perf_counter() - start_time:.2f} s, "
        f"{time.process_time() - start_cpu_time:.2f} s of CPU time, "
        f"{counts[REQUEST_EVENT] - counts[HIT_EVENT]} of {counts[REQUEST_EVENT]} programs compiled"
    )


def compare_processes(name):
    """Measure a workload with an empty cache, and again with the cache that this leaves.

    Args:
        name: As in `measure_workload`.
    """
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"CARDIAX_CACHE_DIR": directory, "CARDIAX_CACHE_MAX_MB": ""}
        for label in ("cold", "warm"):
            print(f"{Path(name).name}, {label}: ", end="", flush=True)
            command = [sys.executable, __file__, "--measure", name]
            if subprocess.run(command, env=environment).returncode:
                return
        size = sum(path.stat().st_size for path in Path(directory).rglob("*.entry"))
        print(f"{Path(name).name}, cache: {size / 1e6:.2f} MB", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", workload_name]:
            measure_workload(workload_name)
        case workload_names:
            for workload_name in workload_names or WORKLOADS:
                compare_processes(workload_name)
