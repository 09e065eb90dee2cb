import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, logit, softmax

from cardiax import InputError, sensors
from cardiax.sensors.newton import build_features, fit_frequency_tables


def score_exact_fit(data, gamma):
    log_odds = sensors.fit_ising(data, gamma=gamma).decoder.log_odds(data.activity)
    probability = expit(log_odds + gamma * logit(data.stimulus.mean()))
    log_loss = -np.log2(np.where(data.stimulus, probability, 1 - probability)).mean()
    accuracy = np.mean((log_odds > 0) == data.stimulus)
    return accuracy, log_loss


def test_fit_frequency_tables_matches_moments():
    tables = np.random.default_rng(0).dirichlet(np.full(32, 0.3), 20).T
    features, _ = build_features(32)
    probability = softmax(features @ fit_frequency_tables(tables, ridge=0.0), axis=0)
    assert features.T @ probability == approx(features.T @ tables, abs=1e-9)


@pytest.mark.parametrize(("by", "gamma"), [("log_loss", 0), ("accuracy", 0), ("accuracy", 0.5)])
def test_select_electrodes_matches_individual_fits(culture_factory, by, gamma):
    data = culture_factory()
    selection = sensors.select_electrodes(data, 2, by=by, gamma=gamma)
    first = selection.electrodes[0]
    scores = {
        second: score_exact_fit(data.subset([first, second]), gamma)
        for second in data.electrodes
        if second != first
    }

    def get_sort_key(electrode):
        accuracy, log_loss = scores[electrode]
        return log_loss if by == "log_loss" else (-accuracy, log_loss)

    expected_second = min(scores, key=get_sort_key)
    assert selection.electrodes == (first, expected_second)
    actual_scores = (selection.accuracy[1], selection.log_loss[1])
    assert actual_scores == approx(scores[expected_second], rel=1e-4)


@pytest.mark.parametrize("ridge", [None, 0])
def test_select_electrodes_skips_silent_and_duplicate_electrodes(culture_factory, ridge):
    culture = culture_factory(electrode_count=4)
    activity = np.column_stack([np.zeros(len(culture)), culture.activity.toarray()[:, [0, 0, 1]]])
    names = ["silent", "original", "duplicate", "independent"]
    data = sensors.Binned(activity, culture.stimulus, electrodes=names)
    selected = sensors.select_electrodes(data, 3, ridge=ridge).electrodes
    assert "independent" in selected[:2]
    assert "silent" not in selected
    with pytest.raises(InputError, match="Only 3 electrodes vary"):
        sensors.select_electrodes(data, 4)
