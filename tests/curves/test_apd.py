"""The fixed-shape APD that fits use, against closed forms and against `cx.biomarkers`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cardiax.curves.apd import ApdLevel, measure_evoked_apd
from cardiax.curves.biomarkers import measure_apd

TIME = np.arange(-100, 400, 0.5)


def build_triangle(duration):
    """Rise from 0 to 1 in 2 ms, and fall to 0 in `duration` ms."""
    return jnp.clip(jnp.minimum(TIME / 2, 1 - (TIME - 2) / duration), 0, 1)


def generate_beat(rng):
    """Generate a beat with diastolic depolarization, a notch, and a dome that may top its spike."""
    knots = [-100, 0, rng.uniform(1, 5), 15, 90, rng.uniform(150, 300), 400]
    levels = [-85, rng.uniform(-85, -70), 25, rng.uniform(-20, 10), rng.uniform(15, 35), -88, -85]
    return np.interp(TIME, knots, levels)


@pytest.mark.parametrize(
    ("level", "expected"), [(ApdLevel(90), 1 + 180), (ApdLevel(threshold=0.25), 1.5 + 150)]
)
def test_evoked_apd_of_a_triangle_matches_its_closed_form(x64, level, expected):
    assert measure_evoked_apd(jnp.asarray(TIME), build_triangle(200), level) == pytest.approx(
        expected
    )


def test_evoked_apd_has_the_closed_form_derivative(x64):
    def measure(duration):
        return measure_evoked_apd(jnp.asarray(TIME), build_triangle(duration), ApdLevel(75))

    assert jax.grad(measure)(200.3) == pytest.approx(0.75)


@pytest.mark.parametrize("level", [ApdLevel(30), ApdLevel(90), ApdLevel(threshold=-40)])
def test_evoked_apd_equals_the_biomarker(level):
    rng = np.random.default_rng(0)
    for _ in range(50):
        voltage = generate_beat(rng)
        (expected,) = measure_apd(TIME, voltage, percent=level.percent, threshold=level.threshold)
        assert measure_evoked_apd(TIME, voltage, level) == pytest.approx(expected, abs=1e-9)


def test_evoked_apd_is_finite_without_a_complete_beat():
    step = np.clip(TIME / 2, 0, 1)
    assert measure_evoked_apd(TIME, step, ApdLevel()) == TIME[-1] - 1
    assert measure_evoked_apd(TIME, step, ApdLevel(threshold=2)) == 0
    assert np.isfinite(measure_evoked_apd(TIME, 0 * step, ApdLevel()))
