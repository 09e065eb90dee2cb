"""The solved states of a group of trials, as observations and constraints read them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cardiax.models.model import Model, Values, Variables


class SamplePoints(NamedTuple):
    """The points of the solution from which each sample is computed.

    Attributes:
        time: The time of each point, on its trial's time axis.
        indices: Its index in the flattened states.
    """

    time: Float[np.ndarray, "sample point"]
    indices: Int[np.ndarray, "sample point"]


class Solution(NamedTuple):
    """One parameter set, solved for trials of equal structure.

    Attributes:
        model: The model that was solved.
        params: Every parameter, by name.
        trial_params: For each parameter that differs between the trials, its value in each.
        states: Each state at each solved time of each trial.
        points: The points that the trials' observation reads.
        trial_indices: The trial of each sample.
        is_observed: False for the samples that are only padding.
        orbit_contractions: The results of `pace_to_orbit`. Other trials have no probes.
    """

    model: Model
    params: Values
    trial_params: Values
    states: dict[str, Float[Array, "trial time"]]
    points: SamplePoints
    trial_indices: Int[np.ndarray, " sample"]
    is_observed: Bool[np.ndarray, " sample"]
    orbit_contractions: Float[Array, "trial probe"]

    def map_trials(self, function: Callable[[Values], Array]) -> Float[Array, " trial"]:
        """Compute one value for each trial.

        Args:
            function: Takes the parameters of one trial.
        """
        trial_count = len(self.states[self.model.states[0]])
        apply = jax.vmap(lambda own: function({**self.params, **own}), axis_size=trial_count)
        return apply(self.trial_params)

    def map_samples(
        self, function: Callable[[Array, Values, Values], Array], points: SamplePoints
    ) -> Float[Array, " sample"]:
        """Compute one value for each sample, and 0 for padding.

        Args:
            function: Takes the times of one sample's points, each state or output at those times,
                and the parameters of its trial.
            points: The points of each sample.
        """
        states = {name: values.ravel()[points.indices] for name, values in self.states.items()}
        own_params = {name: x[self.trial_indices] for name, x in self.trial_params.items()}

        def compute_sample(time: Any, states: Values, own: Values) -> Array:
            params = {**self.params, **own}
            return function(time, Variables(self.model, states, params), params)

        values = jax.vmap(compute_sample)(points.time, states, own_params)
        return jnp.where(self.is_observed, values, 0.0)
