"""ABC's distances between a simulation and the data, as a `LogDensity`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cardiax.curves.spikes import summarize_spikes
from cardiax.errors import InputError
from cardiax.problem.log_density import LogDensity, LogDensityTerms, Points
from cardiax.problem.problem import Problem
from cardiax.problem.problem_density import ProblemDensity, replace_non_finite
from cardiax.simulation.solver import Solver

type Samples = Float[Array, " sample"]
type Distance = Callable[[Samples, Samples], Any]
"""`distance(simulated, observed)`, in JAX, over the samples of all trials or their summaries."""
type Summaries = Callable[[Samples, Samples], Any]
"""`summaries(time, voltage)` of one trial, in JAX."""

NAMED_SUMMARIES: dict[str, Summaries] = {"spikes": summarize_spikes}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DistanceDensity(LogDensity):
    """A problem's prior, with minus a distance in place of the log likelihood.

    Attributes:
        base: The problem's own density. With `summaries`, its trials are not thinned.
        distance: None for the sum of squared differences.
        summaries: If given, the distance is between these and not between the samples.
        trial_times: Each trial's sample times. They fix the shapes, so the plain sum of squared
            errors leaves them out, and shares its compiled code between data sets.
        is_fitted: Which of those times are the problem's own, which `sse` is summed over.
    """

    base: ProblemDensity
    distance: Distance | None = field(metadata={"static": True})
    summaries: Summaries | None = field(metadata={"static": True})
    trial_times: tuple[Float[np.ndarray, " sample"], ...]
    is_fitted: Bool[np.ndarray, " sample"] | None

    @classmethod
    def from_problem(
        cls,
        problem: Problem,
        solver: Solver | None = None,
        distance: Distance | None = None,
        summaries: Summaries | None = None,
    ) -> DistanceDensity:
        """Build the density that ABC samples.

        Args:
            problem: The data and the priors.
            solver: As in `Problem.target`.
            distance, summaries: The attributes of these names.
        """
        if distance is None and summaries is None:
            return cls(problem.target(solver), None, None, (), None)
        trials = problem.trials
        if summaries is not None:
            trials = tuple(trial.observation.restore_samples(trial) for trial in trials)
        base = problem.with_experiment(problem.experiment.with_trials(trials)).target(solver)
        times = tuple(trial.time for trial in trials)
        is_fitted = np.concatenate(
            [np.isin(time, trial.time) for time, trial in zip(times, problem.trials, strict=True)]
        )
        return cls(base, distance, summaries, *jax.device_put((times, is_fitted)))

    @property
    def prior_scale(self) -> Float[np.ndarray, " parameter"]:
        return self.base.prior_scale

    @property
    def dimension(self) -> int:
        return self.base.dimension

    @property
    def data_residual_count(self) -> int:
        return self.base.data_residual_count

    @property
    def observation_count(self) -> int:
        return self.base.observation_count

    @property
    def padding_residual_count(self) -> int:
        return self.base.padding_residual_count

    @property
    def cost(self) -> float:
        return self.base.cost

    @property
    def working_set_size(self) -> int:
        return self.base.working_set_size

    def sample_prior(self, rng: np.random.Generator, count: int) -> Points:
        return self.base.sample_prior(rng, count)

    def to_parameters(self, z: Points) -> Points:
        return self.base.to_parameters(z)

    def to_coordinates(self, parameters: Points) -> Points:
        return self.base.to_coordinates(parameters)

    def evaluate(
        self, z: Float[Array, " parameter"]
    ) -> tuple[LogDensityTerms, Float[Array, " residual"]]:
        terms, residuals, prediction = self.base.evaluate_with_prediction(z)
        distance = terms.sse
        if self.is_fitted is not None:
            simulated = prediction[: len(self.is_fitted)]
            observed = self.base.forward_model.observed[: len(self.is_fitted)]
            is_stable = jnp.isfinite(terms.sse)
            distance = jnp.where(is_stable, self._compute_distance(simulated, observed), jnp.inf)
            sse = self.base.compute_sse(jnp.where(self.is_fitted, simulated - observed, 0.0))
            terms = terms._replace(sse=jnp.where(is_stable, sse, jnp.inf))
        return terms._replace(log_likelihood=replace_non_finite(-distance, -jnp.inf)), residuals

    def _compute_distance(self, simulated: Samples, observed: Samples) -> Array:
        simulated = self._summarize(simulated)
        observed = self._summarize(observed)
        if self.distance is None:
            return jnp.sum((simulated - observed) ** 2)
        distance = jnp.asarray(self.distance(simulated, observed), float)
        if distance.shape:
            raise InputError(f"distance must return one number, not shape {distance.shape}.")
        return distance

    def _summarize(self, samples: Samples) -> Samples:
        if self.summaries is None:
            return samples
        ends = np.cumsum([len(time) for time in self.trial_times])
        trials = jnp.split(samples, ends[:-1])
        summaries = map(self.summaries, self.trial_times, trials, strict=True)  # type: ignore[arg-type]
        return jnp.concatenate([jnp.ravel(jnp.array(summary)) for summary in summaries])
