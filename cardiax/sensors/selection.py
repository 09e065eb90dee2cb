"""Greedy forward selection of the electrodes that decode best together."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cardiax._validation import require_count, require_known
from cardiax.sensors.binned import Binned, require_binned
from cardiax.sensors.newton import Coefficients, Tables, build_features, fit_frequency_tables
from cardiax.sensors.objective import Objective
from cardiax.sensors.patterns import InsufficientDataError, PatternCounts

MAX_SELECTED_ELECTRODES = 12
_TIE_DECIMALS = 12  # Accuracies that differ only by rounding error are ties.


@dataclass(frozen=True)
class Selection:
    """The result of `select_electrodes`.

    Attributes:
        electrodes: The names of the electrodes, in the order of selection.
        log_loss: The in-sample log-loss after each addition, in bits per bin.
        accuracy: The in-sample accuracy after each addition.
    """

    electrodes: tuple[Hashable, ...]
    log_loss: tuple[float, ...]
    accuracy: tuple[float, ...]


class SelectionStep(NamedTuple):
    """The column that one step added, and the in-sample scores of the resulting model."""

    column: int
    log_loss: float
    accuracy: float


def select_electrodes(
    data: Binned,
    count: int = 6,
    *,
    shift: float = 0.0,
    by: str = "log_loss",
    gamma: float = 0.0,
    ridge: float | None = None,
) -> Selection:
    """Add, one at a time, the electrode with which an exact Ising fit decodes best.

    The scores are optimistic, because the selection optimizes them on the same data.
    `decode(data, select=count)` gives held-out scores.

    Args:
        data: The recording.
        count: The number of electrodes to select.
        shift: The activity at t is paired with the stimulus at t + `shift` ms.
        by: The criterion: "log_loss", or "accuracy" with ties broken by log-loss.
        gamma: The exponent of the class weights, as for `decode`.
        ridge: The coefficient of the penalty, as for `decode`.
    """
    require_binned(data)
    pattern_counts = PatternCounts.from_binned(data, shift)
    steps = run_forward_selection(pattern_counts, count, by, Objective(gamma, ridge))
    columns, log_loss, accuracy = zip(*steps, strict=True)
    return Selection(tuple(data.electrodes[column] for column in columns), log_loss, accuracy)


def run_forward_selection(
    data: PatternCounts,
    count: int,
    criterion: str,
    objective: Objective,
    fit_tables: Callable[[Tables, float], Coefficients] = fit_frequency_tables,
) -> list[SelectionStep]:
    """Select columns greedily.

    Args:
        data: The training data.
        count: The number of columns to select.
        criterion: "log_loss", or "accuracy" with ties broken by log-loss.
        objective: The class weights and the penalty.
        fit_tables: Fits all candidate models of one step, given their tables and the ridge.
    """
    require_count("The number of electrodes to select", count, 1, MAX_SELECTED_ELECTRODES)
    require_known("`by` criterion", criterion, ("log_loss", "accuracy"))
    candidates = np.flatnonzero(data.is_variable)
    if count > len(candidates):
        raise InsufficientDataError(
            f"Only {len(candidates)} electrodes vary, so {count} cannot be selected. Select at "
            f"most {len(candidates)}."
        )
    counter = _JointStateCounter(data)
    log_odds_offset = objective.compute_log_odds_offset(data)
    weighted_class_frequencies = objective.compute_weights(data).sum(axis=0)
    class_weights = weighted_class_frequencies / data.counts.sum(axis=0) * data.bin_count

    steps = []
    for _ in range(count):
        frequencies = counter.count_states()[:, candidates] / data.bin_count
        # Even states have no stimulus and odd states have one, so the class weights alternate.
        state_weights = np.resize(class_weights, len(frequencies))
        tables = frequencies * state_weights[:, None]
        coefficients = fit_tables(tables, objective.resolve_ridge(data))

        log_loss, accuracy = _score_candidates(frequencies, coefficients, log_odds_offset)
        best_index = _find_best_candidate(log_loss, accuracy, criterion)
        column = int(candidates[best_index])
        steps.append(
            SelectionStep(column, float(log_loss[best_index]), float(accuracy[best_index]))
        )
        counter.add_column(column)
        candidates = np.delete(candidates, best_index)
    return steps


class _JointStateCounter:
    """Joint counts of the stimulus, the selected electrodes, and each candidate electrode.

    Bit 0 of a state's index is the stimulus, and each selected electrode adds a higher bit.

    Args:
        data: The training data. Each observed pair of pattern and stimulus becomes a row.
    """

    def __init__(self, data: PatternCounts) -> None:
        pattern_index, stimulus = data.counts.nonzero()
        self.rows = data.patterns[pattern_index]
        self.state_index = stimulus
        self.state_count = 2
        self.row_weights = data.counts[pattern_index, stimulus]
        self.spike_weights = self.row_weights.repeat(np.diff(self.rows.indptr))

    def add_column(self, column: int) -> None:
        """Add a selected electrode to the state, as its highest bit.

        Args:
            column: The index of the electrode.
        """
        is_active = self.rows @ (np.arange(self.rows.shape[1]) == column)
        self.state_index += self.state_count * is_active
        self.state_count *= 2

    def count_states(self) -> Tables:
        """Count the bins in each state, with each electrode in turn as an extra highest bit."""
        column_count = self.rows.shape[1]
        # The row-major index of each spike into a (state, electrode) table.
        cell_index = (self.state_index * column_count).repeat(np.diff(self.rows.indptr))
        cell_index += self.rows.indices
        active_counts = np.bincount(cell_index, self.spike_weights, self.state_count * column_count)
        active_counts = active_counts.reshape(-1, column_count)
        total_counts = np.bincount(self.state_index, self.row_weights, self.state_count)
        return np.concatenate([total_counts[:, None] - active_counts, active_counts])


def _score_candidates(
    frequencies: Tables, coefficients: Coefficients, log_odds_offset: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the in-sample log-loss, in bits per bin, and the accuracy of each candidate.

    Args:
        frequencies: The unweighted state frequencies.
        coefficients: The fitted models.
        log_odds_offset: The term that class weighting added, which the log-loss excludes.
    """
    features, _ = build_features(len(frequencies))
    log_weights = features @ coefficients
    weighted_log_odds = log_weights[1::2] - log_weights[::2]
    log_odds = weighted_log_odds - log_odds_offset
    negatives = frequencies[::2]
    positives = frequencies[1::2]
    loss_nats = negatives * np.logaddexp(0, log_odds) + positives * np.logaddexp(0, -log_odds)
    accuracy = np.where(weighted_log_odds > 0, positives, negatives).sum(axis=0)
    return loss_nats.sum(axis=0) / np.log(2), accuracy


def _find_best_candidate(log_loss: np.ndarray, accuracy: np.ndarray, criterion: str) -> int:
    sort_keys = [log_loss]
    if criterion == "accuracy":
        sort_keys.append(-accuracy.round(_TIE_DECIMALS))  # lexsort's last key is the primary one.
    return np.lexsort(sort_keys)[0]
