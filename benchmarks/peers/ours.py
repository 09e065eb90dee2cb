"""The same tasks, run by cardiax."""

import compileall
import tempfile
from pathlib import Path

import jax
from fits import run_published_cold_fit
from harness import measure_best_ms, time_call
from published import ABC_TOLERANCES, generate_random_walks, load_problem

import cardiax as cx
from cardiax._parallel.batches import jit_for_platform
from peers.common import BATCH_SIZE


def time_gradient(model_key):
    @jit_for_platform
    @jax.value_and_grad
    def compute_gradient(z, density):
        terms, _ = density.evaluate(z)
        return terms.log_density

    density = load_problem(f"{model_key}-informative").target()
    z = jax.numpy.zeros(density.dimension)
    return {"gradient": measure_best_ms(lambda: compute_gradient(z, density), repeats=200) / 1000}


def time_batch():
    """Time `BATCH_SIZE` Mitchell-Schaeffer simulations at three rates."""
    problem = load_problem("ms-informative")
    solver = cx.Solver("euler")
    params = {name: problem.prior_draws[name][:BATCH_SIZE] for name in problem.model.params}

    def simulate_trials():
        return [
            cx.simulate(problem.model, trial.protocol, params, trial.time, solver=solver)
            for trial in problem.trials
        ]

    return {"seconds": measure_best_ms(simulate_trials, repeats=100) / 1000}


def time_band_depth():
    curves = generate_random_walks()
    return {"seconds": measure_best_ms(lambda: cx.band_depth(curves), repeats=5) / 1000}


def time_cold_fit(problem_name, method, cache_directory=None):
    """Time `cardiax fit`, as the median of three new processes.

    Args:
        problem_name: A name that `load_problem` takes.
        method: The value of `--method`.
        cache_directory: As in `run_cold_fit`.
    """
    compileall.compile_dir(Path(cx.__file__).parent, quiet=1)  # as pip does on installation
    cold_fits = [run_published_cold_fit(problem_name, method, cache_directory) for _ in range(3)]
    median_fit = sorted(cold_fits, key=lambda cold_fit: cold_fit.seconds)[1]
    return {
        "seconds": median_fit.seconds,
        "ess": min(median_fit.posterior.ess.values()),
        "moments": median_fit.posterior.summary()[["mean", "sd"]].T.to_dict(),
    }


def time_cached_fit(problem_name, method):
    """Apply `time_cold_fit` to `problem_name` and `method`, after one fit has filled the cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        run_published_cold_fit(problem_name, method, cache_directory)
        return time_cold_fit(problem_name, method, cache_directory)


def time_compiled_abc(model_key):
    """Time ABC as the fastest of four calls, which excludes compilation.

    Args:
        model_key: "ms" or "fk".
    """
    problem = load_problem(f"{model_key}-informative")
    durations = []
    for _ in range(4):
        posterior, seconds = time_call(cx.abc_smc, problem, tolerance=ABC_TOLERANCES[model_key])
        durations.append(seconds)
    return {"seconds": min(durations), "ess": min(posterior.ess.values())}


TASKS = {
    "gradient": time_gradient,
    "batch": time_batch,
    "depth": time_band_depth,
    "cold": time_cold_fit,
    "cached": time_cached_fit,
    "abc": time_compiled_abc,
}
