"""Scores of held-out predictions, with confidence intervals from a block bootstrap."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from cardiax._validation import require_probability
from cardiax.errors import InputError
from cardiax.sensors.decoder import Decoder

if TYPE_CHECKING:
    import pandas as pd

_RESAMPLE_COUNT = 2000


def _make_score_property(name: str, docstring: str) -> property:
    return property(lambda self: float(self._bootstrap_scores[name][0]), doc=docstring)


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """The cross-validated predictions for a recording, and their scores.

    Attributes:
        stimulus: Whether each bin has a stimulus.
        guess: The prediction for each bin, by a decoder that was not trained on it.
        log_odds: The log odds of a stimulus in each bin. Any class weighting is removed, so they
            give unweighted probabilities.
        block: The block index of each bin.
        fold: The fold index of each bin.
        decoders: The decoder of each fold.
        selected: The electrodes that each fold's decoder uses.
        seed: The seed of the block bootstrap.
    """

    stimulus: Bool[np.ndarray, " bin"]
    guess: Bool[np.ndarray, " bin"]
    log_odds: Float[np.ndarray, " bin"]
    block: Int[np.ndarray, " bin"]
    fold: Int[np.ndarray, " bin"]
    decoders: tuple[Decoder, ...]
    selected: tuple[tuple[Hashable, ...], ...]
    seed: int

    accuracy = _make_score_property("accuracy", "The fraction of bins classified correctly.")
    balanced_accuracy = _make_score_property(
        "balanced_accuracy", "The mean of the true positive and true negative rates."
    )
    true_positive_rate = _make_score_property(
        "true_positive_rate", "The fraction of bins with a stimulus classified correctly."
    )
    true_negative_rate = _make_score_property(
        "true_negative_rate", "The fraction of bins without a stimulus classified correctly."
    )
    roc_area = _make_score_property(
        "roc_area",
        "The probability that a bin with a stimulus ranks above one without, in the same fold.",
    )
    log_loss = _make_score_property("log_loss", "The mean of -log2 p(true class), in bits per bin.")

    @property
    def baseline_accuracy(self) -> float:
        """The accuracy of always predicting the majority class."""
        return self._baseline_scores["accuracy"]

    @property
    def counts(self) -> Int[np.ndarray, "2 2"]:
        """Bin counts by [predicted class, true class]; 0 is no stimulus and 1 is a stimulus."""
        cell_index = 2 * self.guess + self.stimulus
        return np.bincount(cell_index, minlength=4).reshape(2, 2)

    @property
    def confusion(self) -> Float[np.ndarray, "2 2"]:
        """`counts`, with each column normalized to sum to 1."""
        with np.errstate(invalid="ignore"):
            return self.counts / self.counts.sum(axis=0)

    @property
    def roc(self) -> tuple[Float[np.ndarray, " threshold"], Float[np.ndarray, " threshold"]]:
        """The false and true positive rates, as a threshold common to all folds decreases."""
        _, rank = np.unique(-self.log_odds, return_inverse=True)
        # The offset of 1 makes the curve start at (0, 0).
        false_positives = np.bincount(rank + 1, ~self.stimulus).cumsum()
        true_positives = np.bincount(rank + 1, self.stimulus).cumsum()
        with np.errstate(invalid="ignore"):
            return false_positives / false_positives[-1], true_positives / true_positives[-1]

    def true_positive_rate_at(self, true_negative_rate: float) -> float:
        """Find the highest true positive rate on the ROC curve at a given specificity.

        Args:
            true_negative_rate: The lowest acceptable true negative rate.
        """
        if not 0 <= true_negative_rate <= 1:
            raise InputError(
                f"true_negative_rate must lie from 0 to 1, such as 0.999, not {true_negative_rate}."
            )
        false_positive_rates, true_positive_rates = self.roc
        is_acceptable = 1 - false_positive_rates >= true_negative_rate
        return float(true_positive_rates[is_acceptable].max(initial=0))

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Tabulate each score, its interval, and its value for a decoder that ignores the activity.

        Args:
            level: The confidence level of the intervals.
        """
        import pandas as pd

        require_probability(level=level)
        scores = pd.DataFrame(self._bootstrap_scores)
        resampled_scores = scores[1:]
        columns = {
            "value": scores.iloc[0],
            "lower": resampled_scores.quantile((1 - level) / 2),
            "upper": resampled_scores.quantile((1 + level) / 2),
        }
        return pd.DataFrame(columns).assign(baseline=pd.Series(self._baseline_scores))

    def __repr__(self) -> str:
        return (
            f"Decoding of {len(self.stimulus):,} held-out bins, {self.stimulus.sum():,} with a "
            f"stimulus; 95% intervals\n{self.summary().to_string(float_format='{:.4f}'.format)}"
        )

    @cached_property
    def _baseline_scores(self) -> dict[str, float]:
        stimulus_rate = float(self.stimulus.mean())
        is_majority_positive = stimulus_rate > 0.5
        return {
            "accuracy": max(stimulus_rate, 1 - stimulus_rate),
            "balanced_accuracy": 0.5,
            "true_positive_rate": 1.0 if is_majority_positive else 0.0,
            "true_negative_rate": 0.0 if is_majority_positive else 1.0,
            "roc_area": 0.5,
            "log_loss": scipy.special.entr([stimulus_rate, 1 - stimulus_rate]).sum() / np.log(2),
        }

    @cached_property
    def _bootstrap_scores(self) -> dict[str, np.ndarray]:
        """Each score of the data (index 0), and of each resample of its blocks (from index 1)."""
        block_count = int(self.block.max()) + 1
        rng = np.random.default_rng(self.seed)
        block_probabilities = np.full(block_count, 1 / block_count)
        resamples = rng.multinomial(block_count, block_probabilities, _RESAMPLE_COUNT)
        multiplicities = np.vstack([np.ones(block_count), resamples])

        def sum_over_bins(values: np.ndarray) -> np.ndarray:
            return multiplicities @ np.bincount(self.block, values, block_count)

        def sum_over_block_pairs(values: np.ndarray) -> np.ndarray:
            return np.sum(multiplicities @ values * multiplicities, axis=1)

        positives = sum_over_bins(self.stimulus)
        negatives = sum_over_bins(~self.stimulus)
        true_positives = sum_over_bins(self.stimulus & self.guess)
        true_negatives = sum_over_bins(~self.stimulus & ~self.guess)
        error_log_odds = np.where(self.stimulus, -self.log_odds, self.log_odds)
        loss_nats = sum_over_bins(np.logaddexp(0, error_log_odds))
        concordant_counts, pair_counts = self._count_concordant_pairs(block_count)
        # A resample that lacks a class gives NaN, which the quantiles ignore.
        with np.errstate(invalid="ignore"):
            true_positive_rate = true_positives / positives
            true_negative_rate = true_negatives / negatives
            roc_area = sum_over_block_pairs(concordant_counts) / sum_over_block_pairs(pair_counts)
            return {
                "accuracy": (true_positives + true_negatives) / (positives + negatives),
                "balanced_accuracy": (true_positive_rate + true_negative_rate) / 2,
                "true_positive_rate": true_positive_rate,
                "true_negative_rate": true_negative_rate,
                "roc_area": roc_area,
                "log_loss": loss_nats / np.log(2) / (positives + negatives),
            }

    def _count_concordant_pairs(
        self, block_count: int
    ) -> tuple[Float[np.ndarray, "block block"], Float[np.ndarray, "block block"]]:
        """Compute the Mann-Whitney statistic between the positive and negative bins of blocks.

        A pair of a positive and a negative bin is concordant if the positive one has the higher
        log odds. A tie counts one half. Only pairs within a fold count: the folds' decoders have
        different biases, which would give an uninformative decoder an ROC area below 0.5.

        Args:
            block_count: The number of blocks.

        Returns:
            The numbers of concordant pairs and of all pairs, each indexed by the block of the
            positive bin and then by that of the negative bin.
        """
        concordant_counts = np.zeros((block_count, block_count))
        pair_counts = np.zeros((block_count, block_count))
        edges = np.searchsorted(self.block, np.arange(block_count + 1))
        for fold in np.unique(self.fold):
            is_in_fold = self.fold == fold
            is_negative = is_in_fold & ~self.stimulus
            positive_bins = np.flatnonzero(is_in_fold & self.stimulus)
            positive_bins = positive_bins[np.argsort(self.log_odds[positive_bins])]
            positive_log_odds = self.log_odds[positive_bins]
            positive_blocks = self.block[positive_bins]
            positive_counts = np.bincount(positive_blocks, minlength=block_count)
            for block in np.unique(self.block[is_negative]):
                bins = slice(edges[block], edges[block + 1])
                negative_log_odds = np.sort(self.log_odds[bins][is_negative[bins]])
                left_ranks = negative_log_odds.searchsorted(positive_log_odds, "left")
                right_ranks = negative_log_odds.searchsorted(positive_log_odds, "right")
                midranks = (left_ranks + right_ranks) / 2
                concordant_counts[:, block] += np.bincount(positive_blocks, midranks, block_count)
                pair_counts[:, block] += positive_counts * len(negative_log_odds)
        return concordant_counts, pair_counts
