"""Cross-validated decoding of a stimulus from activity."""

import numpy as np
from numpy.typing import ArrayLike

from cardiax._validation import require_count, require_known
from cardiax.errors import InputError
from cardiax.sensors.binned import Binned, align_patterns
from cardiax.sensors.decoder import Decoder, fit_logistic
from cardiax.sensors.ising import JOINT_METHODS, fit_joint_model
from cardiax.sensors.objective import Objective
from cardiax.sensors.patterns import InsufficientDataError, PatternCounts, require_both_classes
from cardiax.sensors.scores import Decoding
from cardiax.sensors.selection import run_forward_selection
from cardiax.sensors.split import Split

DEFAULT_SPLIT = Split()


def decode(
    activity: Binned | ArrayLike,
    stimulus: ArrayLike | None = None,
    *,
    shift: float = 0.0,
    method: str = "logistic",
    select: int | None = None,
    by: str = "log_loss",
    gamma: float = 0.0,
    ridge: float | None = None,
    split: Split = DEFAULT_SPLIT,
    seed: int = 0,
) -> Decoding:
    """Predict from each bin's activity whether a stimulus occurred, on held-out blocks of time.

    Args:
        activity: A `Binned`, or a (bin, electrode) array of 0 and 1, dense or sparse.
        stimulus: If `activity` is an array, a (bin,) array of 0 and 1. The bin width is then
            100 ms; for another width, pass `Binned(activity, stimulus, bin_width)` alone.
        shift: Decode the stimulus this many ms later. A negative shift tests memory, and a
            positive one tests prediction.
        method: "logistic" fits the Ising model's log-odds decoder directly. "exact",
            "pseudolikelihood" and "flow" fit the joint model, and derive the decoder from it.
        select: Use only this many electrodes, selected greedily on each fold's training blocks.
        by: The selection criterion: "log_loss" or "accuracy".
        gamma: Weight each class by its frequency to the power -gamma; 1 balances the classes.
        ridge: The penalty is ridge / 2 times the sum of (2 J_ij)². By default it is 1 / bins.
        split: The blocks and folds of the cross-validation.
        seed: The seed of the block bootstrap that gives the intervals.
    """
    require_known("method", method, ("logistic", *JOINT_METHODS))
    if not isinstance(split, Split):
        raise InputError(f"split must be a Split, such as Split(folds=10), not {split!r}.")
    objective = Objective(gamma, ridge)
    data = _to_binned(activity, stimulus)
    patterns, pattern_index, labels = align_patterns(data, shift)
    require_both_classes(labels)
    electrode_count = len(data.electrodes)
    if select is not None:
        require_count("select", select, 1, electrode_count)
    layout = split.layout(len(labels), data.bin_width, shift)
    block_index = layout.block
    fold_index = block_index % split.folds

    predictions = np.empty(len(labels), bool)
    log_odds = np.empty(len(labels))
    decoders = []
    selected_electrodes = []
    for fold in range(split.folds):
        is_training = layout.training(fold)
        training_labels = labels[is_training]
        _require_trainable_fold(training_labels, fold)
        training = PatternCounts.from_indices(patterns, pattern_index[is_training], training_labels)
        decoder, columns = _train_decoder(training, method, select, by, objective)
        decoders.append(decoder)
        selected_electrodes.append(tuple(data.electrodes[column] for column in columns))

        is_test = fold_index == fold
        weighted_log_odds = decoder.log_odds(patterns)[pattern_index[is_test]]
        predictions[is_test] = weighted_log_odds > 0
        log_odds[is_test] = weighted_log_odds - objective.compute_log_odds_offset(training)

    return Decoding(
        stimulus=labels,
        guess=predictions,
        log_odds=log_odds,
        block=block_index,
        fold=fold_index,
        decoders=tuple(decoders),
        selected=tuple(selected_electrodes),
        seed=seed,
    )


def _train_decoder(
    data: PatternCounts, method: str, select: int | None, criterion: str, objective: Objective
) -> tuple[Decoder, list[int]]:
    """Select electrodes and fit a decoder to them.

    Args:
        data: The training data of one fold.
        method: "logistic", or one of `JOINT_METHODS`.
        select: The number of electrodes to select, or None for all.
        criterion: The selection criterion.
        objective: The class weights and the penalty.

    Returns:
        A decoder of all electrodes, with weight 0 for those not selected, and the selected columns.
    """
    electrode_count = data.electrode_count
    columns = list(range(electrode_count))
    if select is not None and select < electrode_count:
        columns = [
            step.column for step in run_forward_selection(data, select, criterion, objective)
        ]
        data = data.select_columns(columns)
    if method == "logistic":
        decoder = fit_logistic(data, objective)
    else:
        decoder = fit_joint_model(data, method, objective).decoder
    weights = np.bincount(columns, weights=decoder.weights, minlength=electrode_count)
    return Decoder(weights, decoder.bias), columns


def _to_binned(activity: Binned | ArrayLike, stimulus: ArrayLike | None) -> Binned:
    if isinstance(activity, Binned) and stimulus is None:
        return activity
    if isinstance(activity, Binned) or stimulus is None:
        raise InputError(
            f"activity is of type {type(activity).__name__} and stimulus of type "
            f"{type(stimulus).__name__}. Pass either two arrays, or one Binned that holds both."
        )
    return Binned(activity, stimulus)


def _require_trainable_fold(labels: np.ndarray, fold: int) -> None:
    if labels.all() or not labels.any():
        raise InsufficientDataError(
            f"Fold {fold} has no training bin {'without' if labels.any() else 'with'} a stimulus: "
            "all such bins lie in its test blocks or their gaps. Check that the stimulus times "
            "were in ms and not in seconds, slice the recording to the stimulated interval, or "
            "pass a split with more blocks or a shorter gap."
        )
