"""The multistart search as a stage, and the Laplace approximation at the modes that it finds."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from cardiax.checks import MAX_MODES
from cardiax.inference.optimizers.multistart import (
    Modes,
    Round,
    SearchState,
    advance_search,
    extend_search,
    start_search,
)
from cardiax.inference.samplers.base import CHAIN_COUNT, Draws, Sampler
from cardiax.inference.samplers.mixture import Mixture
from cardiax.problem.log_density import LogDensity

MAX_LOG_MASS_DEFICIT = 20.0
"""A mode whose log mass is this far below the largest is negligible."""
NEIGHBOR_COUNT = 128
NEIGHBOR_SCALE = 0.01
"""In SDs of the Laplace approximation."""
MAX_COST_WITHOUT_PREVIEW = 1e5
"""A costlier search has a preview, so that it has a best fit before it has screened the prior."""
PREVIEW_DRAW_COUNT = 128
PREVIEW_ROUND = Round(1, 0, 1, 1)


def build_laplace_mixture(modes: Modes, max_count: int) -> Mixture:
    """Approximate the posterior by one component at each mode that may have mass.

    Args:
        modes: The result of a search.
        max_count: The maximum number of components. Those with the largest mass are kept.
    """
    log_mass = modes.log_density - np.linalg.slogdet(modes.curvature)[1] / 2
    kept = np.argsort(-log_mass)[:max_count]
    kept = kept[log_mass[kept] > log_mass.max() - MAX_LOG_MASS_DEFICIT]
    # The weights are flattened, since the mass of a non-Gaussian mode is estimated poorly.
    weight = np.exp((log_mass[kept] - log_mass.max()) / 4) + 0.1
    return Mixture.from_affine(weight, modes.z[kept], np.linalg.cholesky(modes.curvature[kept]).mT)


def sample_laplace_offsets(
    curvature: Float[np.ndarray, "*point parameter parameter"], count: int, rng: np.random.Generator
) -> Float[np.ndarray, "*point count parameter"]:
    """Draw `count` offsets from each centered normal distribution of the precision `curvature`."""
    normal = rng.standard_normal((*curvature.shape[:-1], count))
    return np.linalg.solve(np.linalg.cholesky(curvature).mT, normal).mT


@dataclass(frozen=True)
class ModeSearch(Sampler[SearchState]):
    """A stage that finds the optima for a later sampler. Its draws surround the best one.

    As the first stage it makes the first starts, and after another search it extends that. The
    driver can so choose the numerics of most starts at the optima of the first.

    Attributes:
        cost_budget: As in `extend_search`.
        max_mode_count: How many optima to pass on as a mixture.
    """

    cost_budget: float = math.inf
    max_mode_count: int = MAX_MODES

    label: ClassVar[str] = "searching"
    state_type: ClassVar[type] = SearchState
    is_open_ended: ClassVar[bool] = False
    is_search: ClassVar[bool] = True
    numerical_tolerance: ClassVar[float] = 0.25

    def init(
        self, density: LogDensity, previous: Draws | None, rng: np.random.Generator
    ) -> SearchState:
        if previous is None and density.cost > MAX_COST_WITHOUT_PREVIEW:
            preview = _preview_prior(density)
            if np.isfinite(preview.optimizer.objective).all():
                return preview
        if previous is None or previous.modes is None:
            state = start_search(density, rng)
        else:
            own_rng = rng.spawn(1)[0]  # Otherwise the first starts would be drawn again.
            state = extend_search(density, previous.modes, own_rng, self.cost_budget)
        # Until their first iteration, the starts are not ranked.
        return state if state.iteration else self.step(density, state, rng)

    def step(
        self, density: LogDensity, state: SearchState, rng: np.random.Generator
    ) -> SearchState:
        # The driver gives every step of a search the same generator.
        if state.round == PREVIEW_ROUND:
            state = start_search(density, rng)
        own_rng = np.random.default_rng([int(rng.integers(2**63)), state.round_index])
        return advance_search(density, state, own_rng)

    def get_draws(self, density: LogDensity, state: SearchState) -> Draws:
        modes = state.get_modes()
        rng = np.random.default_rng(0)
        offsets = sample_laplace_offsets(modes.curvature[0], NEIGHBOR_COUNT, rng)
        z = modes.z[0] + NEIGHBOR_SCALE * offsets
        return Draws(
            z=z.reshape(CHAIN_COUNT, -1, density.dimension),
            stats={"sse": density.compute_terms(z).sse.reshape(CHAIN_COUNT, -1)},
            mode_mixture=build_laplace_mixture(modes, self.max_mode_count),
            is_provisional=True,
            modes=modes,
        )


def _preview_prior(density: LogDensity) -> SearchState:
    # The next step discards this state. A separate generator leaves the search unchanged by it.
    z = density.sample_prior(np.random.default_rng(0), PREVIEW_DRAW_COUNT)
    log_density = density.compute_terms(z).log_density
    state = SearchState.from_starts(z[[log_density.argmax()]], PREVIEW_ROUND, len(z))
    state.optimizer.objective[:] = log_density.max()
    return state
