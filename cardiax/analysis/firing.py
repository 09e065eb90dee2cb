"""The f-I curve: how a neuron's firing rate, and its other spike features, depend on a step."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._parallel.batches import choose_batch_size, jit_for_platform, map_batched
from cardiax._parallel.devices import use_double_precision
from cardiax._validation import require_count, require_known, require_positive, to_finite_vector
from cardiax.analysis.restitution import SUMMARY_QUANTILES
from cardiax.curves.epochs import find_epochs
from cardiax.curves.spike_features import SpikeFeatures
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.models.whole_cell import HOLDING_TIME_MS
from cardiax.posterior.posterior import Posterior
from cardiax.problem.experiment import Experiment
from cardiax.recordings.spike_table import tabulate_epochs
from cardiax.simulation.limits import validate_work
from cardiax.simulation.protocols import Clamp
from cardiax.simulation.scan import get_initial_state
from cardiax.simulation.schedule import Schedule, build_schedule, build_stimulus
from cardiax.simulation.solver import Solver
from cardiax.simulation.spike_tracking import track_spikes

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_DURATION_MS = 500.0
DEFAULT_CURRENT_COUNT = 31
EXTRAPOLATION_FACTOR = 1.25
"""The default currents extend to this multiple of the recorded range."""
DURATION_TOLERANCE = 0.01
"""Recorded steps whose duration is within this fraction of the curve's are shown with it."""
MAX_SOLVE_COUNT = 10**6


@dataclass(frozen=True, eq=False)
class FiCurve:
    """The predicted response to steps of current. `curve["latency"]` is one feature.

    Attributes:
        currents: The current during each step, in the model's unit: pA for a recorded cell.
        duration: The length of a step in ms.
        features: `rate` in Hz, which is the spike count over the duration, and each feature of
            `measure_spike_features`.
        recorded: The same features, and the `current`, of the fitted steps of that duration.
    """

    currents: Float[np.ndarray, " current"]
    duration: float
    features: dict[str, Float[np.ndarray, "draw current"]]
    recorded: "pd.DataFrame"

    def __getitem__(self, feature: str) -> Float[np.ndarray, "draw current"]:
        require_known("feature", feature, self.features)
        return self.features[feature]

    def summarize(self, feature: str = "rate") -> "pd.DataFrame":
        """Tabulate the median and the 95% interval of a feature, by current.

        Args:
            feature: Its name. The result is NaN where most draws have too few spikes for it.
        """
        import pandas as pd

        values = self[feature]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            quantiles = np.nanquantile(values, SUMMARY_QUANTILES, axis=0)
        quantiles[:, np.isnan(values).mean(axis=0) > 0.5] = np.nan
        index = pd.Index(self.currents, name="current")
        return pd.DataFrame(quantiles.T, index, ["median", "2.5%", "97.5%"])


def compute_fi_curve(
    posterior: Posterior,
    currents: ArrayLike | None = None,
    *,
    duration: float | None = None,
    draws: int = 128,
) -> FiCurve:
    """Predict a neuron's firing rate and spike features under steps of current.

    Each step starts from the holding current of the recorded steps, or else from 0.

    Args:
        posterior: A fit of a model whose voltage is in mV.
        currents: The current during each step, in the model's unit: pA for a recorded cell. By
            default they span the fitted currents, and a quarter more.
        duration: The length of a step in ms. By default that of the recorded steps, or else 500.
        draws: The number of draws to simulate.
    """
    if not isinstance(posterior, Posterior):
        raise InputError(f"posterior must be one posterior, not a {type(posterior).__name__}.")
    posterior = select_clamped_signal(posterior)
    model = posterior.model
    if model.units.get(model.states[0]) != "mV":
        raise InputError(f"An f-I curve needs a voltage in mV, which {model.name} does not have.")
    require_positive(duration=duration)
    params = posterior.params(draws)
    if currents is None:
        currents = _choose_currents(posterior.experiment)
    currents = to_finite_vector("currents", np.atleast_1d(currents))

    steps = _tabulate_recorded_steps(posterior.experiment)
    holding_current = 0.0
    if len(steps):
        holding_current = float(steps["holding_current"].median())
        duration = duration or float(steps["duration"].quantile(0.5, "lower"))
    duration = duration or DEFAULT_DURATION_MS
    solver = posterior.experiment.solver
    features = _simulate_steps(model, solver, params, currents, duration, holding_current)

    recorded = steps[np.isclose(steps["duration"], duration, rtol=DURATION_TOLERANCE)]
    recorded = recorded[["current", *SpikeFeatures._fields]]
    return FiCurve(
        currents,
        duration,
        {"rate": 1000 * features.spike_count / duration, **features._asdict()},
        recorded.assign(rate=1000 * recorded["spike_count"] / duration),
    )


def select_clamped_signal(posterior: Posterior) -> Posterior:
    """Restrict `posterior` to its first signal in current clamp, whose model takes that current."""
    experiment = posterior.experiment
    signals = [trial.signal for trial in experiment.trials if isinstance(trial.protocol, Clamp)]
    if not signals or len(experiment.signals) == 1:
        return posterior
    problem = posterior.problem.with_experiment(experiment.select_signal(signals[0]))
    return replace(posterior, problem=problem)


def _choose_currents(experiment: Experiment) -> np.ndarray:
    protocols = [trial.protocol for trial in experiment.trials]
    fitted = [np.ravel(protocol.current) for protocol in protocols if isinstance(protocol, Clamp)]
    if not fitted:
        raise InputError("The fit has no current clamp to take a range from. Give currents.")
    levels = np.concatenate([[0], *fitted])
    return levels.min() + np.ptp(levels) * np.linspace(
        0, EXTRAPOLATION_FACTOR, DEFAULT_CURRENT_COUNT
    )


def _tabulate_recorded_steps(experiment: Experiment) -> "pd.DataFrame":
    """Measure the first step of each raw sweep that has one. Later steps do not start from rest."""
    import pandas as pd

    rows = {}
    for trial in experiment.trials:
        excerpt = trial.provenance.excerpt
        if excerpt is None or not isinstance(trial.protocol, Clamp):
            continue
        time = excerpt.time - excerpt.time[0]
        piece_times = np.asarray(trial.protocol.times)
        end_time = max(time[-1], piece_times[-1])
        epochs = find_epochs(piece_times, np.asarray(trial.protocol.current), end_time)
        if len(epochs.current) > 1 and epochs.is_constant[:2].all():
            step = tabulate_epochs(time, excerpt.voltage, epochs).iloc[1]
            duration = step["stop"] - step["start"]
            rows[trial.name] = {**step, "duration": duration, "holding_current": epochs.current[0]}
    columns = ["current", "duration", "holding_current", *SpikeFeatures._fields]
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=float)


def _simulate_steps(
    model: Model,
    solver: Solver,
    params: Values,
    currents: np.ndarray,
    duration: float,
    holding_current: float,
) -> SpikeFeatures:
    """Return the features of each draw under each step, in arrays of shape (draw, current)."""
    draw_count = len(next(iter(params.values())))
    solve_count = draw_count * len(currents)
    require_count("The number of draws times that of currents", solve_count, 1, MAX_SOLVE_COUNT)
    validate_work(
        solve_count * len(model.states) * duration / model.step,
        f"{draw_count} draws at {len(currents)} currents for {duration:g} ms",
        "Use fewer draws or currents, or a shorter duration.",
    )
    times = HOLDING_TIME_MS + np.array([0, duration])
    results = []
    with use_double_precision(draw_count):
        batch_size = choose_batch_size(draw_count, len(model.states))
        for current in currents:
            protocol = Clamp([0, times[0]], [holding_current, current])
            schedule = build_schedule(build_stimulus(model, protocol, solver), times)
            measure_batch = partial(_measure_batch, model, solver.method, schedule, times)
            results.append(map_batched(measure_batch, params, batch_size))
    return jax.tree.map(lambda *columns: np.column_stack(columns), *results)


@partial(jit_for_platform, static_argnums=(0, 1))
def _measure_batch(
    model: Model, solver: Solver, schedule: Schedule, times: Any, params: Values
) -> SpikeFeatures:
    def measure_draw(values: Values) -> SpikeFeatures:
        start = get_initial_state(model, values, times.dtype)
        epochs = track_spikes(None, model, solver, values, start, schedule, times)
        return jax.tree.map(lambda feature: feature[-1], epochs.compute_features())

    return jax.vmap(measure_draw)(params)
