"""Posterior predictive checks: the data with their predictions, residuals and noise intervals.

This module decides whether data are drawn as curves or as points, and which trials share a panel.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax._validation import require_count
from cardiax.curves.weights import select_evenly
from cardiax.plots.labels import format_trial_title
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.record import get_tail_probabilities
from cardiax.problem.experiment import Experiment
from cardiax.problem.prediction import predict_samples, sample_noise
from cardiax.problem.signal_label import ONLY_SIGNAL, SignalLabel
from cardiax.problem.trial import PreprocessingError, Trial

LEVEL = 0.95
DEFAULT_DRAWS = 128
MAX_PANELS = 24
"""Unless the user selects trials, at most this many panels are shown, spread evenly over all."""
MIN_GRID_POINTS = 400
MAX_GRID_POINTS = 2000
STEPS_PER_GRID_POINT = 4
MAX_CURVE_POINTS = 2 * MAX_GRID_POINTS
"""A curve through more samples and grid points than this is thinned."""
NOISE_QUANTILE_DRAWS = 20_000
MAX_LAG = 20
AUTOCORRELATION_SAMPLE_BUDGET = 4e6
"""About this many noise values are simulated for the interval of the autocorrelation."""


@dataclass(frozen=True, eq=False)
class PredictiveDraws:
    """Predictions at some positions on the horizontal axis.

    Attributes:
        x: The positions.
        values: What each draw predicts there, without noise.
        noise_half_width: The half-width of the fitted noise's 95% interval there.
    """

    x: Float[np.ndarray, " point"]
    values: Float[np.ndarray, "draw point"]
    noise_half_width: Float[np.ndarray, " point"]

    def compute_intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the median, its 95% credible interval, and an approximate predictive interval."""
        quantiles = np.quantile(self.values, [0.5, *get_tail_probabilities(LEVEL)], axis=0)
        median = quantiles[0]
        credible_interval = quantiles[1:]
        below, above = np.hypot(credible_interval - median, self.noise_half_width)
        return median, credible_interval, np.array([median - below, median + above])


@dataclass(frozen=True, eq=False)
class FitSeries:
    """The contents of one panel: the samples of one trial, or of one condition's pooled trials.

    Attributes:
        title: The panel's title, not yet escaped.
        trial: The trial, or None if several were pooled.
        observed: The samples that were fitted.
        points: The predictions of those samples.
        curve: The predictions on a dense grid, or None if there are none between the samples.
        signal: The signal that the samples belong to.
    """

    title: str
    trial: Trial | None
    observed: Float[np.ndarray, " sample"]
    points: PredictiveDraws
    curve: PredictiveDraws | None = None
    signal: SignalLabel = ONLY_SIGNAL

    @property
    def residuals(self) -> Float[np.ndarray, " sample"]:
        """The data minus the median prediction."""
        return self.observed - np.median(self.points.values, axis=0)


class Autocorrelation(NamedTuple):
    """The residuals' autocorrelation at each lag, and its 95% interval under the fitted noise."""

    lags: np.ndarray
    values: Float[np.ndarray, " lag"]
    interval: Float[np.ndarray, "2 lag"]


def pools_trials(experiment: Experiment) -> bool:
    """Test whether trials share panels, as they do if each has only one abscissa.

    Args:
        experiment: The trials of one signal.
    """
    observation = experiment.observation
    if observation.is_continuous:
        return False
    return all(np.ptp(observation.get_abscissa(trial)) == 0 for trial in experiment.trials)


def select_trials(experiment: Experiment, indices: Sequence[int] | None = None) -> list[Trial]:
    """Return the trials to show in a figure.

    Args:
        experiment: Supplies the trials.
        indices: The user's choice. By default as many as fill about `MAX_PANELS` panels, which
            the signals share.
    """
    trials = experiment.trials
    if indices is None:
        indices = []
        for signal in experiment.signals:
            own_indices = np.flatnonzero([trial.signal == signal for trial in trials])
            if not pools_trials(experiment.select_signal(signal)):
                panel_count = MAX_PANELS // len(experiment.signals)
                own_indices = own_indices[select_evenly(len(own_indices), panel_count)]
            indices += own_indices.tolist()
        return [trials[index] for index in sorted(indices)]
    require_count("The number of trials", len(indices), 1, len(trials))
    for index in indices:
        require_count("trial", index, 0, len(trials) - 1)
    return [trials[index] for index in indices]


def predict_series(
    posterior: Posterior, trial_indices: Sequence[int] | None = None, draws: int = DEFAULT_DRAWS
) -> list[FitSeries]:
    """Predict the contents of each panel of a figure of the fit.

    The curves and the points come from one simulation, since a large model is costly to solve.

    Args:
        posterior: The fit.
        trial_indices: As in `select_trials`.
        draws: The number of draws to simulate.
    """
    experiment = posterior.experiment
    trials = select_trials(experiment, trial_indices)
    dense_trials = [
        refine_sample_times(trial, posterior.model.step)
        if trial.observation.is_continuous
        else trial
        for trial in trials
    ]
    all_series = predict_curve_series(posterior, trials, dense_trials, draws)
    panels = []
    for signal, series in group_by_signal(all_series).items():
        selected = experiment.select_signal(signal)
        panels += _pool_by_condition(selected, series) if pools_trials(selected) else series
    return panels


def group_by_signal(all_series: Sequence[FitSeries]) -> dict[SignalLabel, list[FitSeries]]:
    """Group `all_series` by their signal, with the primary one first."""
    groups = defaultdict(list)
    for series in sorted(all_series, key=lambda series: not series.signal.is_primary):
        groups[series.signal].append(series)
    return dict(groups)


def predict_curve_series(
    posterior: Posterior, trials: Sequence[Trial], dense_trials: Sequence[Trial], draws: int
) -> list[FitSeries]:
    """Predict the samples of each trial and, if its observation is continuous, its curve.

    Args:
        posterior: The fit.
        trials: Some of its trials.
        dense_trials: The result of `refine_sample_times` for each that has a curve, or else itself.
        draws: The number of draws to simulate.
    """
    predictions = _predict_finite_draws(posterior, dense_trials, draws)
    return [
        _build_curve_series(posterior, trial, dense_trial, values)
        if trial.observation.is_continuous
        else _build_point_series(posterior, trial, values)
        for trial, dense_trial, values in zip(trials, dense_trials, predictions, strict=True)
    ]


def compute_autocorrelation(posterior: Posterior, series: Sequence[FitSeries]) -> Autocorrelation:
    """Compute the autocorrelation of the residuals from lag 1 on, within trials.

    Args:
        posterior: Supplies the fitted noise.
        series: The residuals of one signal's trials, which were not pooled.
    """
    lengths = [len(item.observed) for item in series]
    series_index = np.repeat(np.arange(len(series)), lengths)
    lags = np.arange(1, np.clip(max(lengths) // 3, 1, MAX_LAG) + 1)

    def correlate_rows(rows: np.ndarray) -> Float[np.ndarray, "row lag"]:
        covariances = []
        for lag in lags:
            is_same_series = series_index[lag:] == series_index[:-lag]
            covariances.append((rows[:, lag:] * rows[:, :-lag]) @ is_same_series)
        return np.transpose(covariances / np.sum(rows**2, axis=1))

    residuals = np.concatenate([item.residuals for item in series])
    replicate_count = int(np.clip(AUTOCORRELATION_SAMPLE_BUDGET / len(residuals), 40, 1000))
    trials = [item.trial for item in series if item.trial]
    replicates = _simulate_noise(posterior, trials, replicate_count)
    interval = np.quantile(correlate_rows(replicates), get_tail_probabilities(LEVEL), axis=0)
    return Autocorrelation(lags, correlate_rows(residuals[None])[0], interval)


def compute_autocorrelations(
    posterior: Posterior, all_series: Sequence[FitSeries]
) -> dict[SignalLabel, Autocorrelation]:
    """Compute the autocorrelation of each signal whose trials were not pooled.

    Args:
        posterior: Supplies the fitted noise.
        all_series: The result of `predict_series`.
    """
    groups = group_by_signal([series for series in all_series if series.trial])
    return {signal: compute_autocorrelation(posterior, series) for signal, series in groups.items()}


def refine_sample_times(trial: Trial, step: float, extra_times: np.ndarray | None = None) -> Trial:
    """Add an even grid to the sample times of a trial, at the same offsets in each repeat.

    Args:
        trial: A trial with a continuous observation.
        step: The model's step in ms, which sets the interval of the grid.
        extra_times: More times to add, equally many for each repeat. They are clipped to its range.
    """
    repeats = trial.design.time_axis.split_repeats(trial.time)
    point_count = np.ptp(trial.time) / (STEPS_PER_GRID_POINT * step)
    point_count = int(np.clip(point_count, MIN_GRID_POINTS, MAX_GRID_POINTS))
    grid = np.linspace(repeats[:, 0], repeats[:, -1], point_count // len(repeats), axis=1)
    columns = [repeats, grid[:, 1:-1]]
    if extra_times is not None:
        columns.append(extra_times.reshape(len(repeats), -1).clip(repeats[:, :1], repeats[:, -1:]))
    return trial.resample(np.sort(np.hstack(columns), axis=1).ravel())


def _predict_finite_draws(
    posterior: Posterior, trials: Sequence[Trial], draw_count: int
) -> list[Float[np.ndarray, "draw sample"]]:
    """Predict each of `trials`, without the draws that are not finite unless none is."""
    experiment = posterior.experiment.with_trials(trials)
    predicted = predict_samples(experiment, posterior.sample(draw_count))
    is_finite = np.isfinite(predicted).all(axis=1)
    return experiment.split_by_trial(predicted[is_finite] if is_finite.any() else predicted)


def _build_point_series(posterior: Posterior, trial: Trial, values: np.ndarray) -> FitSeries:
    x = trial.observation.get_abscissa(trial)
    points = PredictiveDraws(x, values, _estimate_noise_half_width(posterior, trial))
    return FitSeries(format_trial_title(trial), trial, trial.observed, points, signal=trial.signal)


def _build_curve_series(
    posterior: Posterior, trial: Trial, dense_trial: Trial, values: np.ndarray
) -> FitSeries:
    x = trial.observation.get_abscissa(dense_trial)
    half_width = _estimate_noise_half_width(posterior, dense_trial)

    def select_points(indices: np.ndarray | slice) -> PredictiveDraws:
        return PredictiveDraws(x[indices], values[:, indices], half_width[indices])

    points = select_points(dense_trial.time.searchsorted(trial.time))
    curve = select_points(slice(None, None, len(x) // MAX_CURVE_POINTS + 1))
    return FitSeries(format_trial_title(trial), trial, trial.observed, points, curve, trial.signal)


def _pool_by_condition(experiment: Experiment, series: Sequence[FitSeries]) -> list[FitSeries]:
    groups = defaultdict(list)
    for item in series:
        groups[item.trial and item.trial.condition].append(item)

    quantity = experiment.observation.quantity
    pooled = []
    for condition, group in groups.items():
        points = PredictiveDraws(
            np.hstack([item.points.x for item in group]),
            np.hstack([item.points.values for item in group]),
            np.hstack([item.points.noise_half_width for item in group]),
        )
        title = f"{condition}, {quantity}" if condition else quantity
        observed = np.hstack([item.observed for item in group])
        pooled.append(FitSeries(title, None, observed, points, signal=group[0].signal))
    return pooled


def _simulate_noise(
    posterior: Posterior, trials: Sequence[Trial], row_count: int
) -> Float[np.ndarray, "row sample"]:
    noise = posterior.problem.noise
    draws = posterior.sample(row_count)
    params = {name: np.resize(draws[name], row_count) for name in noise.parameters}
    experiment = posterior.experiment.with_trials(trials)
    return sample_noise(experiment, noise, params, np.random.default_rng(0))


@dataclass(frozen=True)
class _SampleError(PreprocessingError):
    """The preprocessing error of one sample, whose SD need not be a function of its time."""

    sd: float
    is_scatter: bool = False

    def compute_sd(self, trial: Trial) -> Float[np.ndarray, " sample"]:
        return np.array([self.sd])


def _estimate_noise_half_width(posterior: Posterior, trial: Trial) -> Float[np.ndarray, " sample"]:
    """Estimate the 95% quantile of the absolute noise at each sample of `trial`.

    It depends only on a sample's `preprocessing_sd`, so it is interpolated between samples whose
    SDs are about 5% apart.
    """
    sds = trial.preprocessing_sd
    order = np.argsort(sds)
    _, bin_starts = np.unique(np.round(np.log(sds[order] + 1e-300) / 0.05), return_index=True)
    indices = order[np.union1d(bin_starts, sds[order].argmax())]
    is_scatter = bool(trial.preprocessing_error and trial.preprocessing_error.is_scatter)
    single_samples = [
        replace(trial, time=trial.time[[i]], preprocessing_error=_SampleError(sds[i], is_scatter))
        for i in indices
    ]
    noise = _simulate_noise(posterior, single_samples, NOISE_QUANTILE_DRAWS)
    return np.interp(sds, sds[indices], np.quantile(np.abs(noise), LEVEL, axis=0))
