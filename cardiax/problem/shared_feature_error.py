"""The part of a spike feature's error that all epochs of a cell share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cardiax.problem.kinds.spike_features import (
    FEATURE_NAMES,
    ScaledSpikeFeatures,
    get_feature_indices,
)
from cardiax.problem.trial import PreprocessingError, Samples, Trial

ERROR_CORRELATION = 0.25
"""Between the errors of one feature in any two epochs."""


@dataclass(frozen=True)
class SharedFeatureError(PreprocessingError, kind="shared_feature_error"):
    """An added variance that gives n correlated errors the weight that they have in their mean.

    Their variance becomes 1 + (n - 1) `ERROR_CORRELATION`, the design effect of Kish (1965).
    Without it, a feature that the model cannot match would outweigh the spike counts by repetition.

    Attributes:
        sds: The added SD of each feature of `SpikeFeatures`, in units of its scale.
    """

    sds: tuple[float, ...]

    def compute_sd(self, trial: Trial) -> Samples:
        return np.take(self.sds, get_feature_indices(trial))


def add_shared_feature_errors(trials: Sequence[Trial]) -> Iterator[Trial]:
    """Give each trial of spike features the `SharedFeatureError` of its condition.

    Args:
        trials: Any trials.
    """
    members = [trial for trial in trials if isinstance(trial.observation, ScaledSpikeFeatures)]
    errors = {
        condition: _build_error([trial for trial in members if trial.condition == condition])
        for condition in {trial.condition for trial in members}
    }
    for trial in trials:
        if trial in members:
            trial = replace(trial, preprocessing_error=errors[trial.condition])
        yield trial


def _build_error(trials: Sequence[Trial]) -> SharedFeatureError:
    feature_indices = np.concatenate(list(map(get_feature_indices, trials)))
    sample_counts = np.bincount(feature_indices, minlength=len(FEATURE_NAMES))
    variances = ERROR_CORRELATION * np.maximum(sample_counts - 1, 0)
    # The counts are the f-I curve, which is the prediction, so each keeps its full weight.
    variances[FEATURE_NAMES.index("spike_count")] = 0
    return SharedFeatureError(tuple(np.sqrt(variances).tolist()))
