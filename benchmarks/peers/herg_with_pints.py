"""PINTS's Metropolis sampler on Myokit's CVODES, for the hERG sine protocol.

Every choice favors PINTS. The chain starts in the posterior, with the optimal proposal that an
adaptive sampler only approaches, so it needs no search and no warm-up.
"""

import myokit
import numpy as np
import pints

from cardiax.posterior.diagnostics import compute_bulk_ess
from peers.common import get_cpu_seconds

ITERATION_COUNT = 2500
DISCARDED_COUNT = 500
"""Neither these first draws nor their time are counted."""
OPTIMAL_PROPOSAL_SCALE = 2.38
"""Of a random walk on a normal density, in SDs times the root of the dimension."""
TOLERANCE = 1e-10
"""At 1e-8 a solve is 10% faster, but its error in the log likelihood is about 0.4."""
SINE_WINDOW_MS = (3000.1, 6500.1)
SINE_EQUATION = (
    "-30 + 54 * sin(0.007 * (engine.time - 2500.1)) + 26 * sin(0.037 * (engine.time - 2500.1))"
    " + 10 * sin(0.19 * (engine.time - 2500.1))"
)
"""CVODES is fastest with the steps as events and the sine waves as a formula."""


def build_simulation(model_path, time, voltage):
    start, stop = SINE_WINDOW_MS
    model = myokit.load_model(str(model_path))
    model.get("membrane.V").set_rhs(
        f"if(engine.time >= {start} and engine.time < {stop}, {SINE_EQUATION}, engine.pace)"
    )
    levels = np.where((time > start - 1e-6) & (time < stop - 1e-6), 0, voltage)
    onsets = np.flatnonzero(np.diff(levels, prepend=np.inf))
    protocol = myokit.Protocol()
    ends = np.append(time[onsets[1:]], time[-1] + 1)
    for index, end in zip(onsets, ends, strict=True):
        protocol.schedule(levels[index], time[index], end - time[index])
    simulation = myokit.Simulation(model, protocol)
    simulation.set_tolerance(TOLERANCE, TOLERANCE)
    return simulation


class LogLikelihood(pints.LogPDF):
    """Independent normal errors. The priors are flat over the width of the posterior.

    Args:
        simulation: The result of `build_simulation`.
        names: The free constants, p1 to p9.
        time, current: The samples to fit, in ms and nA.
        holding_voltage: The gates start in their steady state at this voltage.
        sigma: The SD of the noise in nA.
    """

    def __init__(self, simulation, names, time, current, holding_voltage, sigma):
        self.simulation = simulation
        self.names = names
        self.time = time
        self.current = current
        self.holding_voltage = holding_voltage
        self.sigma = sigma

    def n_parameters(self):
        return len(self.names)

    def __call__(self, parameters):
        exponents = parameters[1:8:2] * self.holding_voltage * [1, -1, 1, -1]
        k1, k2, k3, k4 = parameters[0:8:2] * np.exp(exponents)
        self.simulation.reset()
        self.simulation.set_state([k1 / (k1 + k2), k4 / (k3 + k4)])
        for name, value in zip(self.names, parameters, strict=True):
            self.simulation.set_constant(name, value)
        log = self.simulation.run(self.time[-1] + 0.01, log=["ikr.IKr"], log_times=self.time)
        residuals = (np.asarray(log["ikr.IKr"]) - self.current) / self.sigma
        return -residuals @ residuals / 2


def time_mcmc(model_path, time, voltage, current, draws, constants, sigma):
    """Run one chain, and return its CPU time, its draws and the ESS of each parameter.

    Args:
        model_path: The .mmt file.
        time, voltage, current: The recording, with NaN for the masked samples of the current.
        draws: Posterior draws of each free constant, which give the start and the proposal.
        constants: The values of other constants.
        sigma: The SD of the noise in nA.
    """
    simulation = build_simulation(model_path, time, voltage)
    for name, value in constants.items():
        simulation.set_constant(name, value)
    is_kept = np.isfinite(current)
    log_likelihood = LogLikelihood(
        simulation, list(draws), time[is_kept], current[is_kept], voltage[0], sigma
    )
    points = np.array(list(draws.values()))
    covariance = np.cov(points) * OPTIMAL_PROPOSAL_SCALE**2 / len(points)
    controller = pints.MCMCController(
        log_likelihood, 1, [points.mean(axis=1)], covariance, method=pints.MetropolisRandomWalkMCMC
    )
    controller.set_max_iterations(ITERATION_COUNT)
    controller.set_log_to_screen(False)
    np.random.seed(0)  # noqa: NPY002  PINTS draws from NumPy's global state
    start_time = get_cpu_seconds()
    chains = controller.run()[:, DISCARDED_COUNT:]
    seconds = (get_cpu_seconds() - start_time) * (1 - DISCARDED_COUNT / ITERATION_COUNT)
    return seconds, chains[0], compute_bulk_ess(chains)
