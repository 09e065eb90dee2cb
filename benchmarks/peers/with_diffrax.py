"""Diffrax's Tsit5 with forward-mode differentiation, and NumPyro's NUTS on it."""

from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from harness import measure_best_ms
from numpyro.infer import MCMC, NUTS, init_to_value

from cardiax.simulation.rules import evaluate_vector_field
from peers.common import (
    PULSE_DURATION_MS,
    TRUE_SIGMA,
    PublishedProblem,
    get_cpu_seconds,
    summarize_draws,
)

TOLERANCE = 1e-6
"""At 1e-4, the Mitchell-Schaeffer gradient has an error of several percent."""


def solve_voltage(model, params, jump_times, currents, sample_times, *, smooth, tolerance):
    """Solve a model adaptively, with steps that end on the jumps of the current.

    Args:
        model: A cardiax model.
        params: All of its parameters.
        jump_times: The times in ms at which the current changes, starting with 0.
        currents: The current from each of those times on.
        sample_times: The times in ms at which to return the voltage.
        smooth: Whether switches are sigmoids rather than steps.
        tolerance: The relative tolerance. The absolute one is a hundredth of it.
    """

    def compute_derivative(time, state_vector, _):
        index = jnp.searchsorted(jump_times, time, side="right", method="compare_all") - 1
        state = dict(zip(model.states, state_vector, strict=True))
        rates = evaluate_vector_field(model, state, params, jnp.asarray(currents)[index], smooth)
        return jnp.stack([rates[name] for name in model.states])

    controller = diffrax.PIDController(rtol=tolerance, atol=tolerance / 100, jump_ts=jump_times[1:])
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(compute_derivative),
        diffrax.Tsit5(),
        t0=0.0,
        t1=sample_times[-1],
        dt0=0.01,
        y0=jnp.array(list(model.start(params).values())),
        saveat=diffrax.SaveAt(ts=sample_times),
        stepsize_controller=controller,
        adjoint=diffrax.ForwardMode(),
        throw=False,
        max_steps=100_000,
    )
    return solution.ys[:, 0]


def run_nuts_chain(priors, predict, observed, initial_values, warmup, draws):
    """Run one chain with a dense metric. Its time includes compilation.

    Args:
        priors: The distribution of each free parameter.
        predict: A function from parameter values by name to the predicted samples.
        observed: The samples, which have independent Gaussian noise of SD `sigma`.
        initial_values: The start of the chain, and the value of each fixed parameter.
        warmup, draws: The numbers of discarded and of kept iterations.
    """

    def sample_joint():
        free_values = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
        values = initial_values | free_values
        likelihood = numpyro.distributions.Normal(predict(values), values["sigma"])
        numpyro.sample("observed", likelihood, obs=observed)

    kernel = NUTS(
        sample_joint,
        dense_mass=True,
        init_strategy=init_to_value(values=initial_values),
        forward_mode_differentiation=True,
    )
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    start_time = get_cpu_seconds()
    mcmc.run(jax.random.key(0))
    samples = mcmc.get_samples()
    chain = np.column_stack(list(samples.values()))  # waits for the asynchronous computation
    return summarize_draws(list(samples), chain, get_cpu_seconds() - start_time)


def predict_samples(published, values):
    model = published.model
    params = {name: values[name] for name in published.parameter_names}
    voltages = []
    for trial in published.trials:
        onsets = trial.protocol.onsets
        jump_times = np.add.outer(onsets, [0, PULSE_DURATION_MS]).ravel()
        currents = np.tile([model.stimulus, 0], len(onsets))
        voltage = solve_voltage(
            model, params, jump_times, currents, trial.time, smooth=True, tolerance=TOLERANCE
        )
        voltages.append(voltage)
    return jnp.concatenate(voltages)


def time_gradient(model_key):
    published = PublishedProblem(model_key)

    @jax.jit
    @jax.jacfwd
    def compute_gradient(parameters):
        values = dict(zip(published.parameter_names, parameters, strict=True))
        return jnp.sum((predict_samples(published, values) - published.observed) ** 2)

    return {"gradient": measure_best_ms(lambda: compute_gradient(published.prior_centers)) / 1000}


def time_nuts(model_key):
    published = PublishedProblem(model_key)
    return run_nuts_chain(
        published.problem.priors,
        partial(predict_samples, published),
        published.observed,
        initial_values={**published.model.params, "sigma": TRUE_SIGMA},
        warmup=500,
        draws=1000,
    )


TASKS = {"gradient": time_gradient, "nuts": time_nuts}
