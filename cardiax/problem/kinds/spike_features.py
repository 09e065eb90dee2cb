"""Raw sweeps in current clamp, reduced to the spike features of their epochs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardiax.checks import Check
from cardiax.curves.epochs import MIN_EPOCH_MS, MIN_STEP_PA, find_epochs, simplify_current
from cardiax.curves.spike_features import (
    MIN_SPIKE_COUNTS,
    THRESHOLD_MV,
    SpikeAccumulator,
    SpikeFeatures,
)
from cardiax.curves.spike_measurement import PLATEAU_MARGIN_MV, measure_epochs
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.models.whole_cell import HOLDING_TIME_MS
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.kinds.current_clamp import (
    adapt_to_picoamperes,
    require_clamp_units,
)
from cardiax.problem.provenance import Excerpt, Provenance
from cardiax.problem.spike_checks import check_feature_errors, check_rms_error, check_spike_counts
from cardiax.problem.spike_scales import scale_features, unscale_spike_count
from cardiax.problem.time_axes import TimeAfterHolding, Times
from cardiax.problem.trial import Design, Observation, PointTimes, Samples, Trial
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Clamp
from cardiax.simulation.scan import States
from cardiax.simulation.spike_tracking import MEAN_STEP_FACTOR, track_spikes

FEATURE_NAMES = SpikeFeatures._fields
CHECK_DRAWS = 63
MAX_SPIKE_WIDTH_MS = 50.0
SPIKE_LIMIT_FACTOR = 2
MIN_SPIKE_LIMIT = 8
SPIKE_LIMIT_MULTIPLE = 16
"""Limits are rounded up to a multiple of this, so that similar cells share compiled code."""


@dataclass(frozen=True)
class FeatureTimes(TimeAfterHolding, kind="feature_times"):
    """Each sample is one feature of the epoch that ends at the sample's time.

    Attributes:
        feature_indices: The index of each sample's feature in `SpikeFeatures`.
    """

    feature_indices: tuple[int, ...]

    def get_duration(self, time: Times) -> float:
        return float(time[-1])

    def build_even_grid(self, time: Times, step: float) -> Times:
        return super().build_even_grid(np.append(0, time), step)


@dataclass(frozen=True)
class ScaledSpikeFeatures(Observation, kind="spike_features"):
    """The spike features of a whole cell, each in units of its own scale.

    Attributes:
        max_spike_count: As in `track_spikes`.
    """

    max_spike_count: int | None = None

    description: ClassVar[str] = "spike features"
    preprocessing_description: ClassVar[str] = (
        "Each sweep was split at the steps of its current. The spike features of each epoch were "
        "fitted, each in units of its own scale."
    )
    abscissa_label: ClassVar[str] = "Feature"
    abscissa_ticks: ClassVar[tuple[str, ...]] = (
        "n", "lat.", "ISI", "adap", "peak", "width", "AHP", "V",
    )  # fmt: skip
    has_posterior_jumps: ClassVar[bool] = True
    mean_step_factor: ClassVar[float] = MEAN_STEP_FACTOR

    def get_sample_times(self, trial: Trial) -> PointTimes:
        # A row has a point for each feature. That of the sample's own is at the end of its epoch,
        # and the others are at the start.
        edges = np.unique(np.append(0, trial.time))
        starts = edges[edges.searchsorted(trial.time) - 1]
        is_own = np.eye(len(FEATURE_NAMES), dtype=bool)[get_feature_indices(trial)]
        return np.where(is_own, trial.time[:, None], starts[:, None])

    def solve(self, *arguments: Any) -> States:
        return scale_features(track_spikes(self.max_spike_count, *arguments))._asdict()

    def predict(
        self, time: Float[Array, " feature"], states: Values, params: Values
    ) -> Float[Array, ""]:
        features = jnp.stack([states[name][index] for index, name in enumerate(FEATURE_NAMES)])
        return features[time.argmax()]

    def restore_samples(self, trial: Trial) -> Trial:
        raise InputError(
            "summaries needs voltage samples, and this problem holds only spike features. Leave "
            "it out: ABC then compares those features."
        )

    def adapt_model(self, model: Model) -> Model:
        return adapt_to_picoamperes(model)

    def get_default_sigma_prior(self, observed: Samples) -> Any:
        # The count of a silent epoch has no error, so an inferred sigma would be too small.
        return 1.0

    def check_fit(self, fit: FitStatistics) -> Check:
        return check_rms_error(fit.rms_error)

    def check_features(
        self, model: Model, trials: Sequence[Trial], fit: FitStatistics
    ) -> Iterator[Check]:
        predictions = fit.predict(CHECK_DRAWS, trials)
        names = np.take(FEATURE_NAMES, np.concatenate(list(map(get_feature_indices, trials))))
        observed = np.concatenate([trial.observed for trial in trials])
        yield check_feature_errors(names, np.median(np.hstack(predictions), axis=0) - observed)
        yield check_spike_counts(
            [trial.name for trial in trials],
            np.array([_count_spikes(trial, trial.observed) for trial in trials]),
            np.median(list(map(_count_spikes, trials, predictions, strict=True)), axis=1),
        )

    @property
    def quantity(self) -> str:
        return "Scaled feature"

    def get_unit(self, model_units: Values | None, recorded_unit: str | None) -> str | None:
        return None

    def get_abscissa(self, trial: Trial) -> Samples:
        # Within a feature, the epochs run from left to right.
        return get_feature_indices(trial) + 0.6 * (trial.time / trial.time[-1] - 0.5)


def build_spike_feature_trial(
    name: str, sweep: Sweep, state: str, current_unit: str | None, model: Model
) -> Trial:
    """Measure the features of a sweep, and make a protocol of its current.

    Args:
        name: The trial's name.
        sweep: A raw sweep in mV that has a current.
        state: The state that was recorded, which must be the voltage.
        current_unit: The unit of that current, which must be pA.
        model: The model to fit.
    """
    _require_suitable_input(name, sweep, state, model)
    require_clamp_units(name, sweep, current_unit)
    assert sweep.current is not None
    time = sweep.time - sweep.time[0]
    piece_times, piece_currents = simplify_current(time, sweep.current)
    edges, currents, is_constant = find_epochs(piece_times, piece_currents, time[-1])
    epochs, thresholds = measure_epochs(time, sweep.voltage, edges)
    is_raised = thresholds > THRESHOLD_MV
    _require_repolarization(name, epochs, is_raised, is_constant & (currents >= MIN_STEP_PA))
    scaled = np.column_stack(scale_features(epochs))

    epoch_indices, feature_indices = np.nonzero(_select_features(epochs, currents, is_raised))
    time_axis = FeatureTimes(HOLDING_TIME_MS, tuple(feature_indices.tolist()))
    return Trial(
        name,
        Design(Clamp(piece_times, piece_currents), ScaledSpikeFeatures(state), (), time_axis),
        edges[1:][epoch_indices],
        scaled[epoch_indices, feature_indices],
        provenance=Provenance(excerpt=Excerpt.from_sweep(sweep)),
    )


def limit_spike_counts(trials: Sequence[Trial]) -> Iterator[Trial]:
    """Give all trials of spike features one `max_spike_count`, far above what any recorded.

    Args:
        trials: Any trials.
    """
    counts = {
        trial: _count_spikes(trial, trial.observed)
        for trial in trials
        if isinstance(trial.observation, ScaledSpikeFeatures)
    }
    limit = SPIKE_LIMIT_FACTOR * max(counts.values(), default=0) + MIN_SPIKE_LIMIT
    limit = SPIKE_LIMIT_MULTIPLE * math.ceil(limit / SPIKE_LIMIT_MULTIPLE)
    for trial in trials:
        if trial in counts:
            observation = ScaledSpikeFeatures(trial.observation.state, limit)
            trial = replace(trial, design=replace(trial.design, observation=observation))
        yield trial


def _select_features(
    epochs: SpikeAccumulator, currents: np.ndarray, is_raised: np.ndarray
) -> np.ndarray:
    """Mark the features to fit, with a row for each epoch.

    Args:
        epochs, currents: The statistics and the mean current of each epoch.
        is_raised: Whether its threshold was raised. Its spike times are then valid, but its
            voltage has the electrode's error.
    """
    is_defined = SpikeFeatures(*(epochs.count >= count for count in MIN_SPIKE_COUNTS))
    # A model errs in the same way in every spike's shape, so one spike of a sweep is fitted.
    is_most_active = np.arange(len(epochs.count)) == epochs.count.argmax()
    has_shape = is_defined.height & is_most_active & ~is_raised
    # While a cell fires, its voltage at the end of a step depends on the phase of its rhythm.
    has_settled = epochs.last_time < epochs.time / 2
    # A spike that a step has triggered can cross the threshold just after the step. In the count
    # of the silent epoch that follows, it would make the likelihood jump.
    is_step_end = (np.diff(currents, prepend=-np.inf) < 0) & (currents < currents[0] + MIN_STEP_PA)
    return np.column_stack(
        is_defined._replace(
            spike_count=(epochs.count > 0) | ~is_step_end,
            height=has_shape,
            width=has_shape,
            ahp=has_shape,
            steady_voltage=has_settled & ~is_raised,
        )
    )


def get_feature_indices(trial: Trial) -> np.ndarray:
    """Return the index in `SpikeFeatures` of each sample of `trial`."""
    time_axis = trial.design.time_axis
    assert isinstance(time_axis, FeatureTimes)
    return np.array(time_axis.feature_indices)


def _count_spikes(trial: Trial, samples: np.ndarray) -> np.ndarray:
    is_count = get_feature_indices(trial) == FEATURE_NAMES.index("spike_count")
    return unscale_spike_count(samples[..., is_count]).sum(axis=-1)


def _require_suitable_input(name: str, sweep: Sweep, state: str, model: Model) -> None:
    voltage_name = model.states[0]
    current_unit = model.units.get("current")
    if model.units.get(voltage_name) != "mV" or current_unit not in ("uA/cm^2", "pA"):
        raise InputError(
            f"With fits_spike_features, the units of {model.name} must give {voltage_name!r} in "
            "'mV', and 'current' in 'uA/cm^2' or 'pA'."
        )
    if state != voltage_name:
        raise InputError(
            f"Spike features are those of the voltage, {voltage_name!r}, not observe={state!r}."
        )
    if sweep.current is None:
        raise InputError(
            f"{name} does not hold the injected current, which drives {model.name}. Give it in "
            "pA, as in cx.Recording.from_arrays(voltage, dt=..., current=..., unit='mV')."
        )
    if np.ptp(sweep.time) < MIN_EPOCH_MS:
        raise InputError(
            f"{name} lasts {np.ptp(sweep.time):g} ms, and spike features need {MIN_EPOCH_MS:g} ms. "
            "Check that its times are in ms."
        )


def _require_repolarization(
    name: str, epochs: SpikeAccumulator, is_raised: np.ndarray, is_driven: np.ndarray
) -> None:
    # A raised threshold is plausible under a depolarizing step, and in a short epoch after one.
    is_depolarized = is_raised & ~is_driven & (epochs.time > 2 * MAX_SPIKE_WIDTH_MS)
    if epochs.width.max() > MAX_SPIKE_WIDTH_MS or is_depolarized.any() or is_raised.all():
        raise InputError(
            f"{name} does not repolarize: a spike lasts over {MAX_SPIKE_WIDTH_MS:g} ms, or the "
            f"voltage stays above {THRESHOLD_MV - PLATEAU_MARGIN_MV:g} mV without a depolarizing "
            "step. The usual causes are a voltage offset, a damaged cell, and a cell that is not "
            "a neuron. Correct the voltage, or leave the sweep out."
        )
