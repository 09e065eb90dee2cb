"""Current-voltage and steady-state curves, as a fit or a model predicts them."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import require_count, require_known, require_positive, to_finite_vector
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.currents import select_current
from cardiax.models.model import Model, Values
from cardiax.posterior.posterior import Posterior
from cardiax.simulation.protocols import VoltageClamp
from cardiax.simulation.simulate import simulate

type Source = Posterior | Model | str
type Curves = Float[np.ndarray, "*draw voltage"]

MAX_VOLTAGE_COUNT = 1000
PEAK_GRID_SIZE = 1000
MIN_RELATIVE_PEAK_TIME = 1e-5
"""The peak is sought on a geometric grid, which starts at this fraction of its interval."""


def compute_iv_curve(
    source: Source,
    voltages: ArrayLike,
    *,
    holding: float = -80.0,
    duration: float = 1000.0,
    measure: str = "peak",
    tail_voltage: float | None = None,
    observe: str | None = None,
    params: Values | None = None,
    draws: int = 200,
) -> Curves:
    """Predict the current of a step to each voltage, with the shape (draw, voltage).

    The fitted current is in the recording's unit, and any other in the model's.

    Args:
        source: A posterior, or a model, whose result has the axes of `params` in place of draws.
        voltages: The test voltages in mV.
        holding: The voltage before each step, at which the gates are in their steady state.
        duration: The length of each step in ms.
        measure: "peak" for the current of the largest magnitude, or "end" for the last.
        tail_voltage: Measure during a second step of `duration` ms to this voltage instead. The
            peaks of those tail currents give the activation curve.
        observe: The current. By default the fitted one, or else as in `Problem`.
        params: For a model, the values that differ from the nominal ones.
        draws: For a posterior, how many draws to predict with.
    """
    require_positive(duration=duration)
    require_known("measure", measure, ("peak", "end"))
    offsets = duration * np.append(0, np.geomspace(MIN_RELATIVE_PEAK_TIME, 1, PEAK_GRID_SIZE))
    if measure == "end":
        offsets = offsets[-1:]
    tail = [] if tail_voltage is None else [tail_voltage]
    step_times = [0.0, 1.0, *([1.0 + duration] if tail else [])]

    columns = []
    for voltage in _validate_voltages(voltages):
        protocol = VoltageClamp(step_times, [holding, voltage, *tail])
        currents = _predict(source, protocol, step_times[-1] + offsets, observe, params, draws)
        columns.append(np.take_along_axis(currents, np.abs(currents).argmax(-1)[..., None], -1))
    return np.concatenate(columns, axis=-1)


def compute_steady_state(
    source: Source,
    voltages: ArrayLike,
    *,
    observe: str | None = None,
    params: Values | None = None,
    draws: int = 200,
) -> Curves:
    """Predict a gate or an output with the gates in their steady state, as (draw, voltage).

    Other states, such as concentrations, keep their initial values.

    Args:
        source, voltages, params, draws: As in `compute_iv_curve`.
        observe: Any state or output. By default the current, as in `compute_iv_curve`.
    """
    columns = [
        _predict(source, VoltageClamp([0.0], [voltage]), [0.0], observe, params, draws)
        for voltage in _validate_voltages(voltages)
    ]
    return np.concatenate(columns, axis=-1)


def _validate_voltages(voltages: ArrayLike) -> np.ndarray:
    vector = to_finite_vector("voltages", voltages)
    require_count("The number of voltages", len(vector), 1, MAX_VOLTAGE_COUNT)
    return vector


def _predict(
    source: Source,
    protocol: VoltageClamp,
    times: Any,
    name: str | None,
    params: Values | None,
    draws: int,
) -> Float[np.ndarray, "*draw time"]:
    if not isinstance(source, Posterior):
        model = get_model(source)
        with jax.enable_x64(True):
            return np.asarray(simulate(model, protocol, params, times)[select_current(model, name)])
    if params is not None:
        raise InputError("A posterior brings its own parameters. Leave out params.")
    clamped = (x for x in source.experiment.trials if isinstance(x.protocol, VoltageClamp))
    trial = next(clamped, None)
    if name is None and trial is not None:
        name = trial.observation.state
    name = select_current(source.model, name)
    values = np.asarray(source.simulate(protocol, times, draws=draws)[name])
    if trial is None or name != trial.observation.state:
        return values
    gain, _ = trial.observation.get_calibration(trial.signal.select_own(source.sample(draws)))
    return np.reshape(gain, (-1, 1)) * values
