"""The numerical shift of a density that has a jump."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from cardiax.checks import MAX_NUMERICAL_SHIFT
from cardiax.inference.refinement import compute_numerical_shift
from cardiax.inference.samplers.base import Draws

JUMP_POSITION = 2.0
# Quantiles of the density, and one draw from just beyond its jump.
POINTS = np.append(norm.ppf(np.linspace(0.001, norm.cdf(1.999), 511)), JUMP_POSITION + 0.005)
DRAWS = Draws(POINTS.reshape(4, -1, 1), {})


def build_density(jump_position=JUMP_POSITION, mean=0.0):
    """Return a unit normal density whose logarithm falls by 6 at `jump_position`."""

    def compute_terms(z):
        x = z[:, 0]
        return SimpleNamespace(log_density=norm.logpdf(x, mean) - np.where(x > jump_position, 6, 0))

    return SimpleNamespace(
        compute_terms=compute_terms, to_parameters=lambda z: z, has_posterior_jumps=True
    )


def measure_shift(reference, draws=DRAWS):
    return compute_numerical_shift(build_density(), reference, draws, np.random.default_rng(0))


def test_numerical_shift_ignores_jump_that_passes_one_draw():
    # The exact shift is about 0.001.
    assert measure_shift(build_density(JUMP_POSITION + 0.01)) < MAX_NUMERICAL_SHIFT / 2


@pytest.mark.parametrize(("jump_position", "mean"), [(0.5, 0.0), (JUMP_POSITION, -0.5)])
def test_numerical_shift_detects_displaced_mass(jump_position, mean):
    assert measure_shift(build_density(jump_position, mean)) == pytest.approx(0.49, abs=0.04)


def test_numerical_shift_is_undefined_at_optima():
    assert np.isnan(measure_shift(build_density(0.5), replace(DRAWS, is_provisional=True)))
