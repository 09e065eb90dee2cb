"""cardiax against its peers, on the same posteriors. Writes the table of docs/performance.md.

Usage: python benchmarks/speed.py OUT [JOB...]

It requires Linux, gcc, CmdStan (conda-forge's `cmdstan`), SUNDIALS (Debian's `libsundials-dev`) and
`pip install cmdstanpy myokit pints pyabc scikit-fda 'multimethod<2' 'gitpython<3.1.46'`.

Each job runs in a new process and writes its result to OUT. A job that has a result there is not
run again. If jobs are named, only they run. The table shows every result in OUT.

A job's name is `MODULE.TASK[.ARGUMENT...][@1|@all]`, where TASK is a key of `peers.MODULE.TASKS`.
The suffix sets the cores. By default a job of cardiax has all cores, and a peer's has one.
"""

import importlib
import json
import os
import re
import subprocess
import sys
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from published import REFERENCE_MOMENTS, format_discrepancy, get_model_key

PERFORMANCE_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
TABLE_HEADER = "| work | by | time | means and SDs within | cardiax's speed |"
TABLE_PATTERN = re.compile(r"^\| work \| by .*(\n\|.*)*", re.MULTILINE)
PEER_NAMES = {
    "with_c": "vectorised C",
    "with_diffrax": "Diffrax",
    "with_diffrax.nuts": "NumPyro with Diffrax",
    "with_myokit": "Myokit",
    "with_pints.mcmc.ms.myokit": "PINTS with Myokit",
    "with_pints": "PINTS with C",
    "with_pyabc": "pyABC with C",
    "with_skfda": "scikit-fda",
    "with_stan": "Stan",
}
"""By prefix of a job's name. The longest matching prefix applies."""
MAX_ESS_SPEEDUP = 100
"""Beyond this ratio, the peer's ESS is too small to be estimated reliably."""


class Metric(Enum):
    """What the jobs of a workload are compared by."""

    GRADIENT_TIME = auto()
    TOTAL_TIME = auto()
    ESS_PER_SECOND = auto()


class Workload(NamedTuple):
    """A group of rows in the table."""

    label: str
    metric: Metric
    cardiax_job: str
    peer_jobs: tuple[str, ...] = ()

    @property
    def jobs(self):
        return (self.cardiax_job, *self.peer_jobs)


WORKLOADS = [
    Workload(
        "MS gradient",
        Metric.GRADIENT_TIME,
        "ours.gradient.ms@1",
        ("with_diffrax.gradient.ms", "with_stan.nuts.ms"),
    ),
    Workload(
        "FK gradient",
        Metric.GRADIENT_TIME,
        "ours.gradient.fk@1",
        ("with_diffrax.gradient.fk", "with_stan.nuts.fk"),
    ),
    Workload(
        "1024 MS simulations, one core",
        Metric.TOTAL_TIME,
        "ours.batch@1",
        ("with_c.batch", "with_myokit.batch"),
    ),
    Workload("1024 MS simulations", Metric.TOTAL_TIME, "ours.batch"),
    Workload(
        "NUTS, MS",
        Metric.ESS_PER_SECOND,
        "ours.cold.ms-informative.nuts",
        ("with_diffrax.nuts.ms", "with_stan.nuts.ms"),
    ),
    Workload(
        "NUTS, FK", Metric.ESS_PER_SECOND, "ours.cold.fk-informative.nuts", ("with_stan.nuts.fk",)
    ),
    Workload(
        "default fit, MS",
        Metric.ESS_PER_SECOND,
        "ours.cold.ms-informative.auto",
        ("with_pints.mcmc.ms.c", "with_pints.mcmc.ms.myokit"),
    ),
    Workload(
        "default fit, MS, with the disk cache",
        Metric.ESS_PER_SECOND,
        "ours.cached.ms-informative.auto",
        ("with_pints.mcmc.ms.c",),
    ),
    Workload(
        "default fit, FK",
        Metric.ESS_PER_SECOND,
        "ours.cold.fk-informative.auto",
        ("with_pints.mcmc.fk.c",),
    ),
    Workload("default fit, FK, wide priors", Metric.ESS_PER_SECOND, "ours.cold.fk-wide.auto"),
    Workload("ABC, MS, once compiled", Metric.TOTAL_TIME, "ours.abc.ms", ("with_pyabc.abc.ms",)),
    Workload("ABC, FK, once compiled", Metric.TOTAL_TIME, "ours.abc.fk", ("with_pyabc.abc.fk",)),
    Workload("ABC, MS, cold", Metric.TOTAL_TIME, "ours.cold.ms-informative.abc"),
    Workload("ABC, FK, cold", Metric.TOTAL_TIME, "ours.cold.fk-informative.abc"),
    Workload(
        "band depth, 20,000 curves", Metric.TOTAL_TIME, "ours.depth", ("with_skfda.depth@all",)
    ),
]


def count_job_cores(job):
    default_suffix = "all" if job.startswith("ours") else "1"
    suffix = job.partition("@")[2] or default_suffix
    return 1 if suffix == "1" else len(os.sched_getaffinity(0))


def execute_job(job, result_path):
    """Run a job in this process.

    Args:
        job: The job's name.
        result_path: The JSON file to write.
    """
    if count_job_cores(job) == 1:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    import jax  # after the affinity is set, from which JAX sizes its thread pools

    module_name, task_name, *arguments = job.partition("@")[0].split(".")
    with jax.enable_x64(True):
        result = importlib.import_module(f"peers.{module_name}").TASKS[task_name](*arguments)
    result_path.write_text(json.dumps(result))


def get_result_path(job, output_directory):
    return output_directory / f"{job}.json"


def load_or_run_job(job, output_directory):
    path = get_result_path(job, output_directory)
    if not path.exists():
        print(f"running {job}", flush=True)
        subprocess.run([sys.executable, __file__, "--execute", job, path], check=True)
    return json.loads(path.read_text())


def get_seconds(result, metric):
    return result["gradient" if metric is Metric.GRADIENT_TIME else "seconds"]


def format_duration(seconds):
    value, unit = (1000 * seconds, "ms") if seconds < 0.09 else (seconds, "s")
    if value < 1:
        return f"{value:.2f} {unit}"
    if value < 20:
        return f"{value:.1f} {unit}"
    return f"{value:.0f} {unit}"


def format_cost(result, metric):
    text = format_duration(get_seconds(result, metric))
    if "ess" in result and metric is not Metric.GRADIENT_TIME:
        text += f", ESS {result['ess']:.0f}"
    return text


def format_accuracy(job, metric, output_directory):
    """Compare a sampler's moments with the reference posterior's or, for pyABC, with cardiax's ABC.

    Args:
        job: A job that has a result.
        metric: The metric of its workload.
        output_directory: The directory of the results.

    Returns:
        The discrepancy, or an empty string if the job has no reference.
    """
    result = load_or_run_job(job, output_directory)
    has_reference = "wide" not in job and not job.endswith("abc")
    if "moments" not in result or metric is Metric.GRADIENT_TIME or not has_reference:
        return ""
    problem_name = f"{get_model_key(job.split('.')[2])}-informative"
    if job.startswith("with_pyabc"):
        reference = load_or_run_job(f"ours.cold.{problem_name}.abc", output_directory)["moments"]
    else:
        reference = REFERENCE_MOMENTS[problem_name]
    return format_discrepancy(result["moments"], reference)


def format_speedup(workload, peer_job, output_directory):
    """Format the speed of cardiax relative to a peer, per core.

    Args:
        workload: A workload whose `cardiax_job` has a result.
        peer_job: One of its peers' jobs that has a result.
        output_directory: The directory of the results.
    """

    def compute_cost(job):
        result = load_or_run_job(job, output_directory)
        core_seconds = get_seconds(result, workload.metric) * count_job_cores(job)
        if workload.metric is Metric.ESS_PER_SECOND:
            return core_seconds / result["ess"]
        return core_seconds

    speedup = compute_cost(peer_job) / compute_cost(workload.cardiax_job)
    if workload.metric is Metric.ESS_PER_SECOND and speedup > MAX_ESS_SPEEDUP:
        return f"**over {MAX_ESS_SPEEDUP}x**"
    return f"**{speedup:.1f}x**" if speedup < 10 else f"**{speedup:.0f}x**"


def format_row(workload, job, output_directory):
    cost = format_cost(load_or_run_job(job, output_directory), workload.metric)
    accuracy = format_accuracy(job, workload.metric, output_directory)
    if job == workload.cardiax_job:
        return f"| {workload.label} | cardiax | {cost} | {accuracy} |  |"
    peer_name = PEER_NAMES[max(filter(job.startswith, PEER_NAMES), key=len)]
    speedup = format_speedup(workload, job, output_directory)
    return f"|  | {peer_name} | {cost} | {accuracy} | {speedup} |"


def format_table(output_directory):
    lines = [TABLE_HEADER, "|---" * 5 + "|"]
    for workload in WORKLOADS:
        jobs = [job for job in workload.jobs if get_result_path(job, output_directory).exists()]
        if workload.cardiax_job in jobs:
            lines += [format_row(workload, job, output_directory) for job in jobs]
    return "\n".join(lines)


def update_performance_page(output_directory, jobs):
    output_directory.mkdir(parents=True, exist_ok=True)
    for job in jobs or [job for workload in WORKLOADS for job in workload.jobs]:
        load_or_run_job(job, output_directory)
    table = format_table(output_directory)
    print(table)
    PERFORMANCE_PAGE.write_text(TABLE_PATTERN.sub(table, PERFORMANCE_PAGE.read_text()))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--execute", job_name, path]:
            execute_job(job_name, Path(path))
        case [directory, *job_names]:
            update_performance_page(Path(directory), job_names)
        case _:
            sys.exit(__doc__)
