"""The range of a state other than the voltage, which a model does not declare as its `span`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from cardiax._parallel.devices import use_double_precision
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.problem.limit_cycle import get_nominal_state
from cardiax.problem.trial import Trial
from cardiax.simulation.protocols import Protocol, Pulse, PulseProtocol, Stimuli
from cardiax.simulation.simulate import simulate

RESPONSE_DURATION_MS = 1000.0
SAMPLE_COUNT = 4000
GAIN_RELATIVE_SD = 0.5
"""Wider than the voltage's, because the range of a gate or a concentration varies between cells."""
MAX_DELAY_FACTOR = 3.0
"""The longest delay, as a multiple of the nominal `Response.latency`."""


class Response(NamedTuple):
    """How a state responds to one pulse from rest, with the nominal parameters.

    Attributes:
        amplitude: Its maximum minus its minimum.
        is_rising: Whether its largest deviation from rest is positive.
        latency: The time in ms at which it first reaches half of that deviation.
    """

    amplitude: float
    is_rising: bool
    latency: float


def simulate_response(model: Model, state: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and the values of a state after one pulse, with the nominal parameters.

    Args:
        model: The model.
        state: One of its states.
    """
    times = np.linspace(0, RESPONSE_DURATION_MS, SAMPLE_COUNT)
    return times, _simulate_state(model, state, Stimuli([0.0], Pulse(model.safe_stimulus)), times)


@lru_cache(maxsize=64)
def measure_response(model: Model, state: str) -> Response:
    """Measure the response of a state to one pulse. The result is concrete under `jax.jit` too.

    Args:
        model: The model.
        state: One of its states.
    """
    times, values = simulate_response(model, state)
    _require_range(model, state, values)
    deviations = values - values[0]
    extreme = deviations[np.abs(deviations).argmax()]
    latency = times[np.argmax(deviations / extreme >= 0.5)]
    return Response(float(np.ptp(values)), bool(extreme > 0), float(latency))


def build_calibration_priors(model: Model, state: str, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return priors of `gain`, `offset` and `delay` that map a state on to raw recordings of it.

    Args:
        model: Its nominal parameters give the state's range at the recorded cycle lengths.
        state: The state that was recorded.
        trials: The mean beats. They point upwards, so a state that falls has a negative gain.
    """
    response = measure_response(model, state)
    values = np.concatenate([_simulate_last_pair(model, state, trial) for trial in trials])
    observed = np.concatenate([trial.observed for trial in trials])
    observed_range = np.ptp(observed)
    gain = observed_range / np.ptp(values)
    gain_prior = {"log_normal": [np.log(gain), GAIN_RELATIVE_SD]}
    baseline = values.min()
    if not response.is_rising:
        gain_prior = {"normal": [-gain, GAIN_RELATIVE_SD * gain]}
        baseline = -values.max()
    offset_sd = GAIN_RELATIVE_SD * np.hypot(gain * baseline, observed_range)
    max_delay = max(MAX_DELAY_FACTOR * response.latency, 5 * model.stimulus_duration)
    return {
        "gain": gain_prior,
        "offset": {"normal": [observed.min() - gain * baseline, offset_sd]},
        "delay": {"uniform": [0, max_delay]},
    }


def build_regression_priors(model: Model, state: str, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return wide priors of `gain` and `offset` about the regression of the data on a state.

    Where the two correlate weakly, the prior of `gain` allows either sign.

    Args:
        model: Its nominal parameters give the state at each sample.
        state: The state that was recorded.
        trials: Samples of that state, in any unit.
    """
    values = np.concatenate([_simulate_samples(model, state, trial) for trial in trials])
    _require_range(model, state, values)
    observed = np.concatenate([trial.observed for trial in trials])
    gain_sd = observed.std() / values.std()
    gain = gain_sd * np.corrcoef(values, observed)[0, 1]
    offset_sd = np.hypot(gain_sd * values.mean(), np.ptp(observed))
    return {
        "gain": {"normal": [gain, gain_sd]},
        "offset": {"normal": [observed.mean() - gain * values.mean(), offset_sd]},
    }


def _simulate_samples(model: Model, state: str, trial: Trial) -> np.ndarray:
    protocol, time_offset = trial.design.time_axis.shift_to_solver_time(trial.protocol)
    initial = None
    if plan := trial.design.time_axis.get_oscillation_plan():  # Its times count from an upstroke.
        initial = dict(zip(model.states, get_nominal_state(model) + plan.offset, strict=True))
        time_offset = 0.0
    times, inverse = np.unique(np.maximum(trial.time + time_offset, 0), return_inverse=True)
    return _simulate_state(model, state, protocol, times, initial)[inverse]


def _simulate_last_pair(model: Model, state: str, trial: Trial) -> np.ndarray:
    assert isinstance(trial.protocol, PulseProtocol) and trial.cycle_length is not None
    stop = trial.protocol.onsets[-1] + trial.cycle_length
    times = np.linspace(max(stop - 2 * trial.cycle_length, 0), stop, SAMPLE_COUNT)
    values = _simulate_state(model, state, trial.protocol, times)
    _require_range(model, state, values)
    return values


def _simulate_state(
    model: Model, state: str, protocol: Protocol, times: np.ndarray, initial: Values | None = None
) -> np.ndarray:
    with jax.core.eval_context(), use_double_precision():
        return np.asarray(simulate(model, protocol, times=times, initial=initial)[state])


def _require_range(model: Model, state: str, values: np.ndarray) -> None:
    if not 0 < np.ptp(values) < np.inf:
        raise InputError(
            f"observe={state!r} has a range of {np.ptp(values):g} when {model.name} runs with "
            "its nominal parameters, so it cannot be scaled to a raw recording. Observe another "
            "state, or give the model other nominal parameters."
        )
