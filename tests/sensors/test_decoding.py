import numpy as np
import pytest
from pytest import approx
from scipy import sparse, stats
from scipy.special import expit

from cardiax import InputError
from cardiax.sensors import Binned, Split, decode


def count_concordant_pairs(log_odds, labels):
    positives = log_odds[labels]
    negatives = log_odds[~labels]
    return stats.mannwhitneyu(positives, negatives).statistic, len(positives) * len(negatives)


@pytest.fixture(scope="module")
def held_out_result(culture_factory):
    return decode(culture_factory())


@pytest.mark.parametrize(
    ("options", "expected_rates"),
    [
        ({}, (0.277275, 0.994082)),
        pytest.param({"method": "exact"}, (0.277275, 0.994082), marks=pytest.mark.slow),
        ({"gamma": 1}, (0.722725, 0.878264)),
    ],
)
def test_decode_intervals_cover_scores_of_reference_model(reference_model, options, expected_rates):
    summary = decode(reference_model.sample(100_000), **options).summary(0.999)
    joint = reference_model.probabilities.reshape(4, 2)
    conditional_entropy = -np.sum(joint * np.log2(joint / joint.sum(axis=1, keepdims=True)))
    names = ("true_positive_rate", "true_negative_rate", "log_loss")
    for name, expected in zip(names, [*expected_rates, conditional_entropy], strict=True):
        assert summary.lower[name] < expected < summary.upper[name]


def test_decoding_scores_match_their_definitions(held_out_result):
    labels = held_out_result.stimulus
    log_odds = held_out_result.log_odds
    sensitivity = np.mean(log_odds[labels] > 0)
    specificity = np.mean(log_odds[~labels] <= 0)
    expected_confusion = np.array([[specificity, 1 - sensitivity], [1 - specificity, sensitivity]])
    label_probability = expit(np.where(labels, log_odds, -log_odds))
    assert held_out_result.confusion == approx(expected_confusion)
    assert held_out_result.balanced_accuracy == approx((sensitivity + specificity) / 2)
    assert held_out_result.accuracy == approx(np.mean((log_odds > 0) == labels))
    assert held_out_result.baseline_accuracy == approx(1 - labels.mean())
    assert held_out_result.log_loss == approx(-np.log2(label_probability).mean())
    assert held_out_result.true_positive_rate_at(specificity - 1e-9) >= sensitivity


def test_roc_area_matches_mann_whitney_statistic_within_folds(held_out_result):
    masks = [held_out_result.fold == fold for fold in range(5)]
    counts = [
        count_concordant_pairs(held_out_result.log_odds[mask], held_out_result.stimulus[mask])
        for mask in masks
    ]
    concordant_count, pair_count = np.sum(counts, axis=0)
    assert held_out_result.roc_area == approx(concordant_count / pair_count)


def test_roc_integrates_to_pooled_mann_whitney_statistic(held_out_result):
    false_positive_rates, true_positive_rates = held_out_result.roc
    concordant_count, pair_count = count_concordant_pairs(
        held_out_result.log_odds, held_out_result.stimulus
    )
    area = np.trapezoid(true_positive_rates, false_positive_rates)
    assert area == approx(concordant_count / pair_count)


def test_block_bootstrap_matches_binomial_interval_for_independent_bins(held_out_result):
    sensitivity = np.mean(held_out_result.log_odds[held_out_result.stimulus] > 0)
    standard_error = np.sqrt(sensitivity * (1 - sensitivity) / held_out_result.stimulus.sum())
    lower, upper = held_out_result.summary().loc["true_positive_rate", ["lower", "upper"]]
    assert upper - lower == approx(2 * 1.96 * standard_error, rel=0.25)


def test_split_excludes_gap_and_shift_from_training():
    layout = Split(gap=500).layout(1003, bin_width=100, shift=-200)
    for fold in range(5):
        test_bins = np.flatnonzero(layout.block % 5 == fold)
        training_bins = np.flatnonzero(layout.training(fold))
        # The gap excludes 5 bins and the shift 2 more.
        assert np.abs(training_bins[:, None] - test_bins).min() == 8


@pytest.mark.parametrize("select", [None, 3])
def test_decode_scores_noise_at_chance(select):
    noise = np.random.default_rng(0).random((1500, 301)) < 0.5
    result = decode(noise[:, :-1], noise[:, -1], select=select)
    assert result.accuracy == approx(0.5, abs=0.04)
    assert result.log_loss > 1


def test_default_split_is_robust_to_drift():
    rng = np.random.default_rng(0)
    stimulus = rng.random(20_000) < 0.05
    # Electrodes 0 to 4 respond in the first half of the recording, and the others in the second.
    is_responsive = (np.arange(20_000) < 10_000)[:, None] == (np.arange(10) < 5)
    probability = np.where(is_responsive & stimulus[:, None], 0.91, 0.01)
    data = Binned(rng.random((20_000, 10)) < probability, stimulus)
    assert decode(data).true_positive_rate > 0.95
    assert decode(data, split=Split(folds=2, blocks=2)).true_positive_rate < 0.2


def test_decode_ignores_silent_electrodes(culture_factory):
    data = culture_factory()
    silent_activity = np.zeros((len(data), 3))
    padded = decode(np.column_stack([silent_activity, data.activity.toarray()]), data.stimulus)
    assert padded.log_odds == approx(decode(data).log_odds, abs=1e-4)
    silent = decode(silent_activity, data.stimulus)
    assert (silent.accuracy, silent.roc_area) == approx((silent.baseline_accuracy, 0.5))


def test_decode_scales_to_600_electrodes(culture_factory):
    result = decode(culture_factory(bin_count=8000, electrode_count=600, gain=0.5))
    assert result.true_positive_rate > 0.8
    assert result.true_negative_rate > 0.99


@pytest.mark.parametrize(
    ("stimulus", "options", "message"),
    [
        (np.zeros(1000), {}, "never occurs"),
        (np.ones(1000), {}, "occurs in all 1,000 bins"),
        (np.arange(1000) < 5, {}, "no training bin with a stimulus"),
        (np.arange(999) % 2, {}, "999 bins"),
        (None, {}, "Pass either"),
        (np.arange(1000) % 2, {"method": "exact"}, "limit is 20 electrodes"),
        (np.arange(1000) % 2, {"method": "exakt"}, "Did you mean 'exact'"),
        (np.arange(1000) % 2, {"select": 26}, "from 1 to 25"),
        (np.arange(1000) % 2, {"gamma": 2}, "gamma"),
        (np.arange(1000) % 2, {"split": Split(gap=1e5)}, "shorter gap"),
    ],
)
def test_decode_rejects_invalid_input(stimulus, options, message):
    with pytest.raises(InputError, match=message):
        decode(np.eye(1000, 25), stimulus, **options)


@pytest.mark.slow
def test_decode_detects_stimulus_in_real_recording(recordings):
    matrix = sparse.load_npz(next(recordings.glob("mea/*.npz")))
    result = decode(matrix[:, :60], matrix[:, 60])
    assert result.true_positive_rate >= 0.95
    assert result.true_negative_rate >= 0.999
    control = decode(matrix[:, :60], np.roll(result.stimulus, 3000))
    assert control.accuracy == approx(control.baseline_accuracy, abs=1e-5)
    assert control.roc_area == approx(0.5, abs=0.02)
