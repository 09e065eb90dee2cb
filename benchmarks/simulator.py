"""How the simulator scales with the number of beats, of parameter sets and of states.

Usage: python benchmarks/simulator.py [beats] [million] [states]
"""

import resource
import sys
from functools import partial

import jax
import numpy as np
from harness import measure_best_ms, select_parts, time_call
from published import load_problem

import cardiax as cx

CYCLE_LENGTH_MS = 300
BATCH_SIZE = 256


@jax.jit
@jax.grad
def compute_gradient(z, density):
    terms, _ = density.evaluate(z)
    return terms.log_density


def time_evaluation(beat_count):
    """Return the time in ms of one Fenton-Karma gradient, and of one batch of log densities.

    Args:
        beat_count: The number of paced beats.
    """
    model = cx.models.fenton_karma
    protocol = cx.Pacing(CYCLE_LENGTH_MS, beat_count)
    sample_times = np.arange(0, protocol.duration, 10.0)
    data = cx.synthesize(model, protocol, times=sample_times, solver=cx.Solver())
    density = cx.Problem(model, data).target()
    z = np.zeros((BATCH_SIZE, density.dimension))
    gradient_ms = measure_best_ms(partial(compute_gradient, z[0], density))
    batch_ms = measure_best_ms(partial(density.compute_terms, z), repeats=5)
    return gradient_ms, batch_ms


def measure_beat_scaling():
    gradient_ratio, batch_ratio = np.divide(time_evaluation(60), time_evaluation(6))
    print(f"ten times the beats: gradient {gradient_ratio:.1f}x the time, batch {batch_ratio:.1f}x")


def measure_large_batch(point_count=10**6):
    density = load_problem("ms-wide").target(cx.Solver("euler"))
    z = density.sample_prior(np.random.default_rng(0), point_count)
    _, seconds = time_call(density.compute_terms, z)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{point_count:,} simulations and their distances: {seconds:.1f} s, {peak_gb:.2f} GB")


def build_coupled_model(state_count):
    """Return Mitchell-Schaeffer with added states, whose sum is a current.

    Args:
        state_count: The total number of states.
    """
    names = [f"z{index}" for index in range(state_count - 2)]

    def field(y, p, current, gate):
        load = 1e-4 * sum(getattr(y, name) for name in names)
        rates = {name: (y.u - getattr(y, name)) / (5.0 + index) for index, name in enumerate(names)}
        rates["u"] = y.h * y.u**2 * (1 - y.u) / p.tau_in - y.u / 6 + current - load
        rates["h"] = (1 - gate) * (1 - y.h) / 120 - gate * y.h / 150
        return rates

    return cx.Model(
        field,
        initial={"u": 0.0, "h": 1.0} | dict.fromkeys(names, 0.0),
        params={"tau_in": 0.3},
        switches=lambda y, p: {"gate": y.u - 0.13},
        stimulus=0.66,
    )


def time_state_update(state_count, batch_size=64):
    """Return the ns a state and step of a simulation, of one row of a batch and of a gradient.

    Args:
        state_count: The number of states of the model.
        batch_size: The number of simulations in the batch.
    """
    model = build_coupled_model(state_count)
    protocol = cx.Pacing(500, 20)
    sample_times = np.arange(0, protocol.duration, 50.0)

    def compute_total(tau_in):
        return cx.simulate(model, protocol, {"tau_in": tau_in}, sample_times).voltage.sum()

    compute_compiled = jax.jit(compute_total)
    batch = np.linspace(0.27, 0.33, batch_size)
    single_ms = measure_best_ms(partial(compute_compiled, 0.3), repeats=5)
    row_ms = measure_best_ms(partial(compute_compiled, batch), repeats=3) / batch_size
    gradient_ms = measure_best_ms(partial(jax.jit(jax.grad(compute_total)), 0.3), repeats=5)
    update_count = state_count * protocol.duration / model.step
    return 1e6 * np.array([single_ms, row_ms, gradient_ms]) / update_count


def measure_state_scaling(state_counts=(24, 48, 96, 200)):
    for state_count in state_counts:
        single_ns, row_ns, gradient_ns = time_state_update(state_count)
        print(
            f"{state_count} states, ns a state and step: single {single_ns:.1f}, "
            f"in a batch {row_ns:.2f}, gradient {gradient_ns:.1f}"
        )


PARTS = {
    "beats": measure_beat_scaling,
    "million": measure_large_batch,
    "states": measure_state_scaling,
}

if __name__ == "__main__":
    with jax.enable_x64(True):
        for run_part in select_parts(PARTS, sys.argv[1:]):
            run_part()
