"""The equations and the step schedule, in a syntax that C, Stan and Myokit all accept."""

import resource

import numpy as np
from published import load_problem

from cardiax.curves.weights import compute_kish_ess
from cardiax.posterior.diagnostics import compute_bulk_ess

SWITCH_ARGUMENTS = {"ms": {"g": "u - u_gate"}, "fk": {"g": "u - u_c", "q": "u - u_v"}}
DERIVATIVES = {
    "ms": {
        "u": "h * u * u * (1 - u) / tau_in - u / tau_out + current",
        "h": "(1 - g) * (1 - h) / tau_open - g * h / tau_close",
    },
    "fk": {
        "u": "g * (1 - u) * (u - u_c) * v / tau_d - g / tau_r - (1 - g) * u / tau_0"
        " + w / (tau_si * (1 + exp(-2 * k * (u - u_c_si)))) + current",
        "v": "(1 - g) * (1 - v) * (q / tau_v1_minus + (1 - q) / tau_v2_minus) - g * v / tau_v_plus",
        "w": "(1 - g) * (1 - w) / tau_w_minus - g * w / tau_w_plus",
    },
}
SMOOTH_SWITCH_TEMPLATE = "1 / (1 + exp(-100 * ({})))"

UPSTROKE_DURATION_MS = 4
UPSTROKE_STEP_MS = 0.1
PLATEAU_STEP_MS = {"ms": 0.25, "fk": 0.5}
PULSE_DURATION_MS = 1
RELATIVE_PRIOR_SD = 0.2
SIGMA_PRIOR_SCALE = 0.1
TRUE_SIGMA = 0.03
BATCH_SIZE = 1024
"""The number of Mitchell-Schaeffer parameter sets in each "batch" task."""


class PublishedProblem:
    """A published problem with informative priors, and its forward Euler schedule.

    Args:
        model_key: "ms" or "fk".

    Attributes:
        prior_centers: The nominal parameters, in the order of `parameter_names`.
        schedule: For every step of every trial: its size ("step"), its current ("stimulus"),
            whether it begins a trial ("restart") and whether it begins at a sample ("sampled").
    """

    def __init__(self, model_key):
        self.model_key = model_key
        self.problem = load_problem(f"{model_key}-informative")
        self.model = self.problem.model
        self.trials = self.problem.trials
        self.observed = self.problem.observed
        self.parameter_names = list(self.model.params)
        self.prior_centers = np.array(list(self.model.params.values()))
        rows = np.hstack([self._build_schedule(trial) for trial in self.trials])
        self.schedule = dict(zip(("step", "stimulus", "restart", "sampled"), rows, strict=True))
        assert self.schedule["sampled"].sum() == len(self.observed)

    def _build_schedule(self, trial):
        offsets = np.append(
            np.arange(0, UPSTROKE_DURATION_MS, UPSTROKE_STEP_MS),
            np.arange(UPSTROKE_DURATION_MS, trial.cycle_length, PLATEAU_STEP_MS[self.model_key]),
        )
        onsets = trial.protocol.onsets
        start_times = np.add.outer(onsets, offsets).ravel().round(6)
        step_sizes = np.diff(start_times, append=trial.protocol.duration)
        is_pulse = offsets < PULSE_DURATION_MS - UPSTROKE_STEP_MS / 2
        currents = np.tile(np.where(is_pulse, self.model.stimulus, 0.0), len(onsets))
        is_sampled = np.isin(start_times, trial.time.round(6))
        schedule = np.array([step_sizes, currents, start_times == 0, is_sampled])
        return schedule[:, start_times <= trial.time[-1]]

    def generate_euler_step(self, real_type, switch_template, index_base):
        """Generate the body of a loop over `schedule` by `i`, which counts samples in `n`.

        Args:
            real_type: The language's name for a floating-point type.
            switch_template: The expression of a switch, with `{}` for its argument.
            index_base: The index of the first element of the array `out`.
        """
        derivatives = DERIVATIVES[self.model_key]
        initial_state = self.model.start(self.model.params)
        resets = " ".join(f"{state} = {float(initial_state[state])};" for state in derivatives)
        lines = [
            f"if (restart[i] > 0) {{ {resets} }}",
            f"if (sampled[i] > 0) {{ out[n + {index_base}] = u; n += 1; }}",
        ]
        for name, argument in SWITCH_ARGUMENTS[self.model_key].items():
            lines.append(f"{real_type} {name} = {switch_template.format(argument)};")
        for state, expression in derivatives.items():
            lines.append(f"{real_type} d{state} = {expression.replace('current', 'stimulus[i]')};")
        lines += [f"{state} += step[i] * d{state};" for state in derivatives]
        return "\n".join(lines)


def get_cpu_seconds():
    """Return the CPU time of this process and of its finished child processes."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def summarize_draws(names, draws, seconds, weights=None):
    """Build the result of a sampling job.

    Args:
        names: The parameter names.
        draws: One chain, or particles, of shape (draw, parameter).
        seconds: The sampler's time.
        weights: The weights of the particles, or None for a chain.
    """
    means = np.average(draws, axis=0, weights=weights)
    sds = np.sqrt(np.average((draws - means) ** 2, axis=0, weights=weights))
    ess = compute_bulk_ess(draws[None]).min() if weights is None else compute_kish_ess(weights)
    moments = {
        name: {"mean": mean, "sd": sd} for name, mean, sd in zip(names, means, sds, strict=True)
    }
    return {"seconds": seconds, "ess": float(ess), "moments": moments}
