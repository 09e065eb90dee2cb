from itertools import product

import jax
import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from scipy.special import expit, softmax

from cardiax import InputError, sensors
from cardiax.sensors import losses
from cardiax.sensors.decoder import fit_logistic
from cardiax.sensors.ising import fit_joint_model
from cardiax.sensors.objective import Objective
from cardiax.sensors.patterns import PatternCounts

PATTERNS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def list_states(unit_count):
    return np.array(list(product([0, 1], repeat=unit_count)))


@pytest.fixture
def expected_counts(reference_model):
    # The expected pattern counts of the reference model in 1e14 bins, free of sampling error.
    counts = 1e14 * reference_model.probabilities.reshape(4, 2)
    return PatternCounts(sparse.csr_array(PATTERNS, dtype=bool), counts)


def test_ising_matches_reference_values(reference_model):
    assert reference_model.log_partition == approx(0.16439088)
    assert reference_model.probabilities[1::2].sum() == approx(0.03399151)
    assert reference_model.decoder.log_odds(PATTERNS) == approx([-4.5, -2.5, -1.5, 0.5])


def test_probabilities_match_direct_enumeration():
    matrix = np.random.default_rng(0).normal(size=(7, 7))
    expected = softmax([z @ matrix @ z for z in list_states(7)])
    assert sensors.Ising((matrix + matrix.T) / 2).probabilities == approx(expected)


@pytest.mark.parametrize(
    ("method", "expected_loss"),
    [
        ("exact", 0.64961764),
        pytest.param("pseudolikelihood", 0.60719026, marks=pytest.mark.slow),
        pytest.param("flow", 1.27613832, marks=pytest.mark.slow),
    ],
)
def test_loss_is_minimal_at_true_couplings(reference_model, expected_counts, method, expected_loss):
    frequencies = expected_counts.counts / expected_counts.bin_count
    compute_loss = jax.jit(losses.compute_loss, static_argnums=0)
    with jax.enable_x64(True):
        states = losses.pack_states(expected_counts.patterns, frequencies)
        loss = compute_loss(method, reference_model.couplings, states)
        assert float(loss) == approx(expected_loss, abs=1e-8)
    model = fit_joint_model(expected_counts, method, Objective(ridge=0))
    assert model.couplings == approx(reference_model.couplings, abs=1e-8)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("gamma", "expected_field", "expected_scores"),
    [(0, -4.5, (0.277275, 0.994082, 0.969717)), (1, -1.152938, (0.722725, 0.878264, 0.872977))],
)
def test_class_weighting_changes_only_stimulus_field(
    reference_model, expected_counts, gamma, expected_field, expected_scores
):
    model = fit_joint_model(expected_counts, "exact", Objective(gamma, ridge=0))
    expected_couplings = [*reference_model.couplings.flat[:-1], expected_field]
    assert model.couplings.ravel() == approx(expected_couplings, abs=1e-6)

    predictions = model.decoder.log_odds(PATTERNS) > 0
    negatives, positives = reference_model.probabilities.reshape(4, 2).T
    true_positives = positives[predictions].sum()
    true_negatives = negatives[~predictions].sum()
    sensitivity = true_positives / positives.sum()
    specificity = true_negatives / negatives.sum()
    accuracy = true_positives + true_negatives
    assert (sensitivity, specificity, accuracy) == approx(expected_scores, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
def test_fit_variance_attains_cramer_rao_bound(reference_model, expected_counts, method):
    # The pseudolikelihood is not efficient in general, but it almost is for this model.
    z = list_states(3)
    i, j = np.triu_indices(3)
    features = z[:, i] * z[:, j] * np.where(i == j, 1, 2)
    fisher_information = np.cov(features.T, aweights=reference_model.probabilities, ddof=0)
    variance_bound = np.diag(np.linalg.inv(fisher_information))
    rng = np.random.default_rng(0)
    for bin_count in (10**4, 10**6):
        errors = []
        for counts in rng.multinomial(bin_count, reference_model.probabilities, 100):
            data = PatternCounts(expected_counts.patterns, counts.reshape(4, 2).astype(float))
            model = fit_joint_model(data, method, Objective())
            errors.append((model.couplings - reference_model.couplings)[i, j])
        assert np.mean(bin_count * np.square(errors) / variance_bound) == approx(1, abs=0.3)


def test_fit_ising_recovers_couplings_from_samples(reference_model):
    model = sensors.fit_ising(reference_model.sample(200_000))
    assert model.couplings == approx(reference_model.couplings, abs=0.1)


@pytest.mark.slow
def test_pseudolikelihood_fit_is_stationary_with_constant_electrodes(culture_factory):
    data = culture_factory(bin_count=6000, electrode_count=24)
    activity = np.column_stack([np.zeros(6000), np.ones(6000), data.activity.toarray()])
    couplings = sensors.fit_ising(sensors.Binned(activity, data.stimulus)).couplings
    assert couplings[0, 0] < -9
    assert couplings[1, 1] > 9
    assert np.count_nonzero(couplings[:2]) == 2

    z = np.column_stack([activity[:, 2:], data.stimulus])
    fields = np.diag(couplings)[2:]
    pair_weights = 2 * (couplings[2:, 2:] - np.diag(fields))
    residuals = expit(fields + z @ pair_weights) - z
    gradient = z.T @ residuals + residuals.T @ z + pair_weights
    np.fill_diagonal(gradient, residuals.sum(axis=0))
    # The gradient is a sum over 6000 bins, each of which contributes up to about 1.
    assert np.abs(gradient).max() < 0.1


def test_fit_logistic_recovers_decoder_of_reference_model(expected_counts):
    data = PatternCounts(expected_counts.patterns, expected_counts.counts / 1e6)
    decoder = fit_logistic(data, Objective(ridge=0))
    assert [*decoder.weights, decoder.bias] == approx([3, 2, -4.5], abs=1e-5)


def test_fit_ising_rejects_too_many_electrodes(culture_factory):
    with pytest.raises(InputError, match=r"2\^31 states.*pseudolikelihood"):
        sensors.fit_ising(culture_factory(bin_count=500, electrode_count=30), method="exact")
    with pytest.raises(InputError, match="at most 2,048"):
        sensors.fit_ising(culture_factory(bin_count=100, electrode_count=2049))


@pytest.mark.parametrize(
    ("couplings", "message"),
    [
        ([[0, 1], [0, 0]], "symmetric.*transpose by up to 1"),
        ([[0, np.nan], [np.nan, 0]], "finite.*holds nan"),
        ([[0]], r"shape is \(1, 1\)"),
    ],
)
def test_ising_rejects_invalid_couplings(couplings, message):
    with pytest.raises(InputError, match=message):
        sensors.Ising(couplings)
