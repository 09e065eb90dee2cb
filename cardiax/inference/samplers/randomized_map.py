"""Randomized maximum a posteriori estimation (Oliver, He and Reynolds 1996), to start chains.

Chains that start near a mode diffuse slowly along a thin, curved ridge, and meanwhile agree with
each other on a variance that is too small. Each starting point is therefore the optimum of its
own randomly perturbed data and priors. For a linear model those optima are exact posterior draws.
Otherwise they are a sufficiently dispersed initialization.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from cardiax._parallel.padding import pad_axis
from cardiax.checks import MAX_MODES
from cardiax.curves.weights import resample_systematic
from cardiax.inference.optimizers.levenberg_marquardt import (
    OptimizerState,
    count_evaluations,
    run_iteration,
)
from cardiax.inference.optimizers.multistart import refine_modes
from cardiax.inference.samplers.base import CHAIN_COUNT, Draws, Sampler
from cardiax.inference.samplers.mixture import Mixture, concatenate_mixtures
from cardiax.inference.samplers.mixture_fitting import MAX_FITTED_POINTS, fit_mixture
from cardiax.inference.samplers.mode_search import build_laplace_mixture, sample_laplace_offsets
from cardiax.problem.log_density import LogDensity, Points

MAX_ITERATIONS = 12
TOLERANCE = 0.1
"""In log density."""
MIN_POINT_COUNT = 32
MAX_POINT_COUNT = 256
MAX_PERTURBATION_ENTRIES = 2**23
MAX_LOG_DENSITY_DEFICIT = 10
"""A point is an outlier if its log density is this, plus the dimension, below that of its mode."""
NEIGHBOR_SCALE = 0.3
"""The SD of the neighbors of a point, relative to the Laplace approximation at that point."""
MASS_EXPONENT = 0.75
"""Flattens the Laplace approximations of the ridges' masses, which are rough."""
ESS_PER_POINT = 8
"""How many independent points the neighbors of one point count as."""


class RandomizedMapState(NamedTuple):
    """Point i starts from component `mode_index[i]` of `mode_mixture`."""

    mode_index: Int[np.ndarray, " point"]
    optimizer: OptimizerState
    mode_mixture: Mixture
    progress: float
    simulation_count: int


@dataclass(frozen=True)
class RandomizedMap(Sampler[RandomizedMapState]):
    """Disperse points over the posterior, from the modes that the preceding sampler supplies.

    Attributes:
        cost_budget: The approximate limit on the cost. It sets the number of points.
    """

    cost_budget: float = math.inf

    label: ClassVar[str] = "scattering"
    state_type: ClassVar[type] = RandomizedMapState
    is_open_ended: ClassVar[bool] = False
    numerical_tolerance: ClassVar[float] = 1.0

    def init(
        self, density: LogDensity, previous: Draws | None, rng: np.random.Generator
    ) -> RandomizedMapState:
        assert previous is not None and previous.mode_mixture
        modes = refine_modes(density, previous.mode_mixture.mean)
        mixture = build_laplace_mixture(modes, MAX_MODES)
        point_count = self._choose_point_count(density)
        mode_index = rng.permutation(resample_systematic(rng.random(), mixture.weight, point_count))
        z = mixture.mean[mode_index]

        optimizer = OptimizerState.from_starts(z, damping=1.0)._replace(
            data_perturbation=_sample_data_perturbation(density, z, rng),
            prior_perturbation=rng.standard_normal(z.shape) / density.prior_scale,
        )
        return RandomizedMapState(mode_index, optimizer, mixture, 0.0, modes.simulation_count)

    def step(
        self, density: LogDensity, state: RandomizedMapState, rng: np.random.Generator
    ) -> RandomizedMapState:
        optimizer = state.optimizer.copy()
        simulation_count = state.simulation_count + run_iteration(density, optimizer, TOLERANCE)
        iteration = round(state.progress * MAX_ITERATIONS + 1)
        progress = iteration / MAX_ITERATIONS if optimizer.is_active.any() else 1.0
        return state._replace(
            optimizer=optimizer, progress=progress, simulation_count=simulation_count
        )

    def get_draws(self, density: LogDensity, state: RandomizedMapState) -> Draws:
        rng = np.random.default_rng(state.simulation_count)
        z, neighbors = _sample_neighbors(density, state, rng)
        ridges = _find_ridges(z, state.mode_index)
        ridge_mixtures = [
            fit_mixture(
                rng,
                np.concatenate(neighbors[ridge]),
                density.prior_scale,
                effective_sample_size=ESS_PER_POINT * ridge.sum(),
            )
            for ridge in ridges
        ]

        # A ridge has the weight of its heaviest mode, however many optima lie along it.
        mode_weights = np.where(ridges, state.mode_mixture.weight[state.mode_index], 0)
        heaviest = state.mode_mixture.take(state.mode_index[mode_weights.argmax(axis=1)])
        ridge_weights = softmax(2 * np.log(heaviest.weight))
        # The proposals favor minor ridges. The points do not, since they may never leave one.
        log_masses = density.compute_terms(heaviest.mean).log_density + heaviest.log_volume
        point_weights = softmax(MASS_EXPONENT * log_masses) / ridges.sum(axis=1) @ ridges
        z = z[rng.permutation(resample_systematic(rng.random(), point_weights, len(z)))]
        return Draws(
            z=z.reshape(CHAIN_COUNT, -1, density.dimension),
            stats={"sse": density.compute_terms(z).sse.reshape(CHAIN_COUNT, -1)},
            mode_mixture=heaviest._replace(weight=ridge_weights),
            proposal_mixture=concatenate_mixtures(ridge_mixtures, ridge_weights),
            is_provisional=True,
        )

    def _choose_point_count(self, density: LogDensity) -> int:
        point_cost = MAX_ITERATIONS * count_evaluations(density.dimension) * density.cost
        count = min(
            self.cost_budget / point_cost,
            MAX_PERTURBATION_ENTRIES / density.observation_count,
            MAX_POINT_COUNT,
        )
        return max(int(count) // CHAIN_COUNT * CHAIN_COUNT, MIN_POINT_COUNT)


def _sample_data_perturbation(
    density: LogDensity, z: Points, rng: np.random.Generator
) -> Float[np.ndarray, "point residual"]:
    # Only the observations are perturbed. Columns are drawn and discarded for the prior's
    # residuals, at least one, but not for padding. Another count would change every seed's draws.
    residual_count = density.compute_residuals(z[:1])[1].shape[1]
    unpadded_count = residual_count - density.padding_residual_count
    normal = rng.standard_normal((len(z), max(unpadded_count, density.observation_count + 1)))
    return pad_axis(normal[:, : density.observation_count], residual_count, axis=1, fill=0)


def _sample_neighbors(
    density: LogDensity, state: RandomizedMapState, rng: np.random.Generator
) -> tuple[Points, Float[np.ndarray, "point neighbor parameter"]]:
    modes = state.mode_mixture.mean[state.mode_index]
    mode_log_density = density.compute_terms(modes).log_density
    min_log_density = mode_log_density - MAX_LOG_DENSITY_DEFICIT - density.dimension

    def replace_outliers(candidates: np.ndarray, fallback: Points) -> np.ndarray:
        terms = density.compute_terms(np.concatenate(candidates))
        is_typical = terms.log_density.reshape(len(modes), -1) > min_log_density[:, None]
        return np.where(is_typical[..., None], candidates, fallback[:, None])

    # Under a heavy-tailed prior, the prior's perturbation can move a point far into the tail.
    z = replace_outliers(state.optimizer.z[:, None], modes)[:, 0]

    # Draws from each point's Laplace approximation give the mixture the ridge's local direction.
    offsets = sample_laplace_offsets(state.optimizer.curvature, MAX_FITTED_POINTS // len(z), rng)
    return z, replace_outliers(z[:, None] + NEIGHBOR_SCALE * offsets, z)


def _find_ridges(z: Points, mode_index: np.ndarray) -> Bool[np.ndarray, "ridge point"]:
    # Modes whose points overlap in every parameter lie on one ridge.
    ridges: list[np.ndarray] = []
    for mode in np.unique(mode_index):
        members = mode_index == mode
        for ridge in ridges:
            separation = np.abs(z[members].mean(axis=0) - z[ridge].mean(axis=0))
            if np.all(separation <= z[members].std(axis=0) + z[ridge].std(axis=0)):
                ridge |= members
                break
        else:
            ridges.append(members)
    return np.array(ridges)
