"""Pruning keeps the components that hold the walkers."""

from collections import namedtuple

import numpy as np

from cardiax.inference.samplers.ensemble_history import MIN_MOVES_TO_PRUNE, _prune_mixtures
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.moves import Walkers
from cardiax.problem.log_density import LogDensityTerms

State = namedtuple("State", "history move_count mode_mixture fallback_mixture")


def test_walker_at_a_dropped_component_joins_the_others():
    rng = np.random.default_rng(0)
    means = 100.0 * np.arange(12)[:, None]
    mixture = Mixture.from_affine(np.ones(12), means, np.ones((12, 1, 1)))
    z = means[np.r_[np.zeros(200, int), np.full(55, 3), 7]] + rng.normal(size=(20, 256, 1))
    history = Walkers(z, LogDensityTerms(*[z[..., 0]] * 3))

    state = _prune_mixtures(State(history, MIN_MOVES_TO_PRUNE, mixture, mixture), rng)
    np.testing.assert_array_equal(state.fallback_mixture.mean, means[[0, 3]])
    np.testing.assert_array_equal(state.history.z[:, :-1], z[:, :-1])
    assert state.history.z[-1].max() < 310
    np.testing.assert_array_equal(state.history.terms.sse, state.history.z[..., 0])
