import numpy as np
import pytest
from pytest import approx
from scipy.stats import binom

from cardiax import InputError, sensors
from cardiax.sensors import Sensor


def get_point_statistics(sensor, index):
    estimator = sensor.estimator()
    probability = sensor.probability[index, 1]
    return probability, estimator.bias[index], estimator.variance[index], estimator.mse[index]


def test_capacity_matches_closed_form_for_two_states():
    assert Sensor.from_probability([0, 1], [0.1, 0.9]).capacity().bits == approx(0.5310044)
    z_channel = Sensor.from_probability([0, 1, 2], [0, 0.2, 0.5]).capacity()
    assert (z_channel.lower, z_channel.upper) == approx((0.3219281, 0.3219281))
    assert z_channel.distribution == approx([0.6, 0, 0.4])
    assert Sensor.from_probability([0, 1], [0.3, 0.3]).capacity().upper == approx(0, abs=1e-14)


@pytest.mark.parametrize(
    ("sensor", "expected_bits"),
    [
        (sensors.lac_repressor(operator="Oid"), 5.239011e-4),
        (sensors.lac_repressor(operator="O1"), 5.038524e-4),
        (sensors.lac_repressor(operator="O2"), 4.529362e-4),
        (sensors.lac_repressor(operator=-9.7), 3.541529e-5),
        (sensors.mwc_receptor(), 0.6697284),
        (sensors.mwc_receptor([0, 1e12]), 0.921492),
        (sensors.chemotaxis_cluster(methylation=0, flipped=True), 0.99999966),
        (sensors.chemotaxis_cluster(), 0.99999966),
    ],
)
def test_capacity_matches_reference_values(sensor, expected_bits):
    capacity = sensor.capacity()
    assert (capacity.lower, capacity.upper) == approx((expected_bits, expected_bits), rel=1e-6)


def test_capacity_with_fixed_updates_matches_reference_bounds():
    capacity = sensors.lac_repressor(operator="Oid").capacity(updates=10_000)
    assert (capacity.lower, capacity.upper) == approx((5.141246e-4, 5.280069e-4))


@pytest.mark.parametrize("seed", range(5))
def test_capacity_of_noisy_channel_lies_within_fixed_update_bounds(seed):
    # A higher concentration makes the rows more similar, and the capacity smaller.
    concentration = 10.0**seed
    probability = np.random.default_rng(seed).dirichlet(np.full(4, concentration), 12)
    sensor = Sensor.from_probability(range(12), probability)
    adaptive = sensor.capacity()
    fixed = sensor.capacity(updates=300)
    assert fixed.lower <= adaptive.upper
    assert adaptive.lower <= fixed.upper
    joint = adaptive.distribution[:, None] * probability
    mutual_information = np.sum(joint * np.log2(probability / joint.sum(axis=0)))
    assert mutual_information == approx(adaptive.upper, rel=2e-5)


def test_lac_repressor_estimator_matches_reference_values():
    sensor = sensors.lac_repressor()
    assert sensor.estimator().estimates == {"bound": 0, "unbound": 100}
    assert get_point_statistics(sensor, 10) == approx((5.361399e-5, 89.994639, 0.536111, 8099.5711))


def test_mwc_receptor_estimator_matches_reference_values():
    sensor = sensors.mwc_receptor([0, 10, 28.5])
    assert get_point_statistics(sensor, 1) == approx((0.5194245, 4.803597, 202.75603, 225.83058))


def test_chemotaxis_cluster_matches_reference_values():
    unmethylated = sensors.chemotaxis_cluster(methylation=0)
    assert unmethylated.capacity().bits == approx(1.33268e-8, rel=1e-5)
    assert sensors.chemotaxis_cluster([0, 0.1]).probability[1, 1] == approx(0.99684093)
    grid = [0, 0.1, 2e3, 1e4, 1e5]
    flipped = sensors.chemotaxis_cluster(grid, methylation=0, flipped=True)
    assert flipped.probability[1, 1] == approx(0.00315907, rel=1e-5)
    # The last three probabilities all round to 1, but their logarithms do not tie.
    assert flipped.estimator(prior=np.ones(5)).estimates["active"] == 1e5


@pytest.mark.parametrize(
    ("cooperativity", "expected_estimate", "expected_mse", "expected_bits"),
    [
        (1, 1, (20.5, 22.5), 0.9656),
        (4, 0.5, (46.5, 24.572072), 0.9880),
        (25, 0.2, (72.402857, 24.969182), 0.9975),
    ],
)
def test_adair_matches_reference_values(
    cooperativity, expected_estimate, expected_mse, expected_bits
):
    sensor = sensors.adair(cooperativity=cooperativity)
    estimator = sensor.estimator()
    estimates = list(estimator.estimates.values())
    assert estimates == approx([0, expected_estimate, expected_estimate, 10])
    assert estimator.mse[[100, 500]] == approx(expected_mse)
    assert sensor.capacity().bits == approx(expected_bits, abs=1e-4)


def test_from_probability_matches_closed_form_for_binomial_channel():
    sensor = Sensor.from_probability(np.linspace(0, 1, 101), lambda p: binom.pmf([0, 1, 2], 2, p))
    capacity = sensor.capacity()
    assert capacity.lower <= np.log2(17 / 8) <= capacity.upper < capacity.lower * (1 + 1.1e-5)
    assert sensor.estimator().mse == approx(sensor.grid * (1 - sensor.grid) / 2)
    map_estimator = sensor.estimator(prior=lambda p: p**2 * (1 - p))  # Beta(3, 2)
    assert list(map_estimator.estimates.values()) == approx([2 / 5, 3 / 5, 4 / 5])


@pytest.mark.parametrize(
    ("build_sensor", "message"),
    [
        (lambda: Sensor.from_probability([0, 1], [0.5, 1.5]), "from 0 to 1, but holds 1.5"),
        (lambda: Sensor.from_probability([0, 1], [[0.5, 0.1], [0.5, 0.5]]), "sum to 0.6"),
        (lambda: Sensor.from_probability([0, 1], [0.5]), "row for each"),
        (lambda: Sensor.from_probability([1, 0], [0.5, 0.5]), "grid must increase"),
        (lambda: Sensor.from_probability([1], [0.5]), "grid has length 1"),
        (lambda: Sensor.from_logit([0, 1], [0, np.nan]), "NaN at 1"),
        (lambda: Sensor.from_logit([0, 1], [0, 1], states="abc"), "3 distinct states"),
        (lambda: sensors.lac_repressor(operator="O4"), "Oid"),
        (lambda: sensors.mwc_receptor([-1, 1]), "negative"),
        (lambda: sensors.adair([0, 1]).estimator(prior=[0, 0]), "not all 0"),
    ],
)
def test_sensor_rejects_invalid_input(build_sensor, message):
    with pytest.raises(InputError, match=message):
        build_sensor()
