"""Myokit's CVODES simulation, at its default tolerances."""

import myokit
import numpy as np

from peers.common import (
    BATCH_SIZE,
    DERIVATIVES,
    PULSE_DURATION_MS,
    SMOOTH_SWITCH_TEMPLATE,
    SWITCH_ARGUMENTS,
    PublishedProblem,
    get_cpu_seconds,
)


def build_myokit_model(published, smooth):
    model = published.model
    switch_template = SMOOTH_SWITCH_TEMPLATE if smooth else "if({} >= 0, 1, 0)"
    switch_arguments = SWITCH_ARGUMENTS[published.model_key]
    lines = [
        "[[model]]",
        *(f"c.{state} = {float(value)}" for state, value in model.start(model.params).items()),
        "[c]",
        "t = 0 bind time",
        "current = 0 bind pace",
        *(f"{name} = {value}" for name, value in model.params.items()),
        *(f"{name} = {switch_template.format(x)}" for name, x in switch_arguments.items()),
        *(f"dot({state}) = {rate}" for state, rate in DERIVATIVES[published.model_key].items()),
    ]
    return myokit.parse_model("\n".join(lines))


def build_simulator(published, smooth):
    """Return a function from a parameter vector to the predicted samples.

    Args:
        published: A `PublishedProblem`.
        smooth: Whether switches are sigmoids rather than steps.
    """
    myokit_model = build_myokit_model(published, smooth)
    simulations = []
    for trial in published.trials:
        protocol = myokit.pacing.blocktrain(
            trial.cycle_length, PULSE_DURATION_MS, level=published.model.stimulus
        )
        simulations.append(myokit.Simulation(myokit_model, protocol))

    def predict_samples(parameters):
        voltages = []
        for simulation, trial in zip(simulations, published.trials, strict=True):
            simulation.reset()
            for name, value in zip(published.parameter_names, parameters, strict=True):
                simulation.set_constant(f"c.{name}", value)
            duration = trial.time[-1] + 0.01  # Myokit does not log the end time
            voltages.append(simulation.run(duration, log=["c.u"], log_times=trial.time)["c.u"])
        return np.hstack(voltages)

    return predict_samples


def time_batch():
    """Time `BATCH_SIZE` Mitchell-Schaeffer simulations at three rates."""
    published = PublishedProblem("ms")
    predict_samples = build_simulator(published, smooth=False)
    prior_draws = published.problem.prior_draws
    batch = np.column_stack([prior_draws[name][:BATCH_SIZE] for name in published.parameter_names])
    start_time = get_cpu_seconds()
    for parameters in batch:
        predict_samples(parameters)
    return {"seconds": get_cpu_seconds() - start_time}


TASKS = {"batch": time_batch}
