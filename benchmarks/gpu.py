"""Compare a GPU with the CPU of the same machine, and with a naive scan on the GPU.

Usage: python benchmarks/gpu.py [million] [crossover] [fits]
"""

import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from harness import disable_disk_cache, measure_best_ms, select_parts, time_call
from peers.common import PublishedProblem
from published import ABC_TOLERANCES, REFERENCE_MOMENTS, format_discrepancy, load_problem

import cardiax as cx
from cardiax._parallel.batches import get_core_count
from cardiax.inference.driver import use_device

EULER = cx.Solver("euler")
MAX_POINT_COUNT = 2**20
CROSSOVER_POINT_COUNTS = (2**10, 2**13, 2**16, MAX_POINT_COUNT)
MAX_CPU_POINT_COUNT = 2**16
"""The CPU's throughput is constant beyond this many points, so no more are timed."""
CPU_COMPARISON_POINT_COUNT = 4096


def build_naive_scan():
    """Build the baseline: the SSE of Mitchell-Schaeffer, by `vmap` of a scan over single steps."""
    published = PublishedProblem("ms")
    schedule = published.schedule | {"observed": np.zeros_like(published.schedule["step"])}
    schedule["observed"][schedule["sampled"] > 0] = published.observed

    def compute_sse(tau_in, tau_out, tau_open, tau_close, u_gate):
        def take_step(carry, row):
            u, h, sse = carry
            u = jnp.where(row["restart"], 0.0, u)
            h = jnp.where(row["restart"], 1.0, h)
            sse += row["sampled"] * (u - row["observed"]) ** 2
            du = h * u**2 * (1 - u) / tau_in - u / tau_out + row["stimulus"]
            dh = jnp.where(u < u_gate, (1 - h) / tau_open, -h / tau_close)
            return (u + row["step"] * du, h + row["step"] * dh, sse), None

        (_, _, sse), _ = jax.lax.scan(take_step, (0.0, 1.0, 0.0), schedule)
        return sse

    return jax.jit(jax.vmap(compute_sse))


def sample_points(density, count):
    return density.sample_prior(np.random.default_rng(0), count)


def benchmark_million():
    """Time 2^20 evaluations, from parameters in NumPy to results in NumPy."""
    problem = load_problem("ms-informative")
    with use_device("gpu"):
        density = problem.target(EULER)
        z = sample_points(density, MAX_POINT_COUNT)
        cardiax_ms = measure_best_ms(partial(density.compute_terms, z), repeats=9)
        gpu_sse = density.compute_terms(z).sse

        compute_naive_sse = build_naive_scan()
        params = np.ascontiguousarray(density.to_parameters(z).T[: len(problem.model.params)])
        naive_ms = measure_best_ms(lambda: np.asarray(compute_naive_sse(*params)), repeats=2)
        naive_sse = np.asarray(compute_naive_sse(*params))
    with use_device("cpu"):
        cpu_sse = density.compute_terms(z[:CPU_COMPARISON_POINT_COUNT]).sse

    # The quantile excludes the few solves that are unstable.
    naive_difference = np.nanquantile(np.abs(gpu_sse / naive_sse - 1), 0.999)
    cpu_difference = np.nanmax(np.abs(gpu_sse[: len(cpu_sse)] / cpu_sse - 1))
    print(f"2^20 MS simulations: {cardiax_ms:.0f} ms; the naive scan {naive_ms:.0f} ms")
    print(
        f"relative difference from that scan {naive_difference:.0e} (99.9% quantile), "
        f"from the CPU {cpu_difference:.0e}"
    )


def measure_throughput(problem, solver, platform, point_count):
    """Return the number of evaluations a second.

    Args:
        problem, solver: Define the density.
        platform: "cpu" or "gpu".
        point_count: The number of points in one call.
    """
    with use_device(platform):
        density = problem.target(solver)
        z = sample_points(density, point_count)
        return 1000 * point_count / measure_best_ms(partial(density.compute_terms, z), repeats=3)


def benchmark_crossover():
    """Print both throughputs by batch size. `MIN_GPU_BATCH_SIZE` should be where they cross."""
    print(f"evaluations a second, with {get_core_count()} CPU cores")
    for model_key, solver in (("ms", EULER), ("fk", cx.Solver())):
        problem = load_problem(f"{model_key}-informative")
        for count in CROSSOVER_POINT_COUNTS:
            cpu_rate = measure_throughput(problem, solver, "cpu", min(count, MAX_CPU_POINT_COUNT))
            gpu_rate = measure_throughput(problem, solver, "gpu", count)
            print(
                f"{model_key}, {count:9,} points: CPU {cpu_rate:,.0f}, GPU {gpu_rate:,.0f}",
                flush=True,
            )


def benchmark_fits():
    """Time large populations on both devices: the first call, which compiles, and the second."""
    for model_key, method, options in [
        ("ms", cx.abc_smc, {"particles": 100_000, "tolerance": ABC_TOLERANCES["ms"]}),
        ("fk", cx.abc_smc, {"particles": 100_000, "distance": "noise"}),
        ("fk", cx.smc, {"particles": 16_384}),
    ]:
        problem_name = f"{model_key}-informative"
        problem = load_problem(problem_name)
        for platform in ("cpu", "gpu"):
            _, first_seconds = time_call(method, problem, device=platform, **options)
            posterior, second_seconds = time_call(method, problem, device=platform, **options)
            message = (
                f"{model_key} {method.__name__} {options} on the {platform}: "
                f"{first_seconds:.1f} s, then {second_seconds:.1f} s; "
                f"{posterior.info['simulations']:,} simulations, passed {posterior.ok}"
            )
            # ABC with a fixed tolerance does not converge to the reference posterior.
            if "tolerance" not in options:
                moments = posterior.summary()[["mean", "sd"]].T.to_dict()
                message += f", {format_discrepancy(moments, REFERENCE_MOMENTS[problem_name])}"
            print(message, flush=True)


PARTS = {"million": benchmark_million, "crossover": benchmark_crossover, "fits": benchmark_fits}

if __name__ == "__main__":
    disable_disk_cache()
    warnings.simplefilter("ignore", cx.FitWarning)
    for run_part in select_parts(PARTS, sys.argv[1:]):
        run_part()
