"""The `LogDensity` of a problem."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cardiax._parallel.padding import pad_axis
from cardiax.models.model import Values
from cardiax.problem.apd_errors import ApdErrors
from cardiax.problem.experiment import Experiment
from cardiax.problem.forward_model import ForwardModel
from cardiax.problem.hill_block import HillBlock, add_blocked_values
from cardiax.problem.log_density import LogDensity, LogDensityTerms, Points
from cardiax.problem.signal_noise import JointNoise, SignalLikelihood
from cardiax.problem.unconstrained_prior import UnconstrainedPrior

SMALL_MODEL_STATE_COUNT = 3
EULER_STEP_FACTOR = 0.5
COST_PER_POINT = 4
"""Reading one point of the solution into a sample costs about this many steps."""
COSTLY_STEP_FACTOR = 4
"""A step of a higher-order or linearly implicit rule costs about this many midpoint steps."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProblemDensity(LogDensity):
    """The posterior density of one problem under one choice of numerics.

    log p(z) = log prior(z) - |constraint residuals|^2 / 2 + the log likelihood of each signal

    Attributes:
        prior: The priors of the free parameters.
        fixed: The values of the other parameters.
        blocks: Those of the experiment.
        forward_model: Predicts the samples.
        likelihoods: The likelihood of each signal.
        apd_errors: The APDs that are fitted besides the samples, if any.
        sse_weights: Those of the experiment, padded.
        step_cost: The value of `cost`.
        has_jumps: Whether that of any trial's time axis is true.
    """

    prior: UnconstrainedPrior
    fixed: Values
    blocks: tuple[HillBlock, ...] = field(metadata={"static": True})
    forward_model: ForwardModel
    likelihoods: tuple[SignalLikelihood, ...]
    apd_errors: ApdErrors | None
    sse_weights: Float[np.ndarray, " sample"] | None
    step_cost: float
    has_jumps: bool = field(default=False, metadata={"static": True, "optional": True})

    @classmethod
    def build(
        cls,
        experiment: Experiment,
        prior: UnconstrainedPrior,
        fixed: Values,
        noise: JointNoise,
    ) -> ProblemDensity:
        """Lay out a problem as arrays on the current device.

        Args:
            experiment: The model, the trials and the numerics.
            prior, fixed: The attributes of these names.
            noise: The noise of each signal.
        """
        forward_model = ForwardModel.from_experiment(experiment)
        padded_count = forward_model.padded_sample_count
        sse_weights = experiment.sse_weights
        step_count = sum(group.step_count for group in forward_model.groups)
        reading_cost = COST_PER_POINT * sum(x.points.time.size for x in forward_model.groups)
        density = cls(
            prior=prior,
            fixed={name: np.float64(value) for name, value in fixed.items()},
            blocks=experiment.blocks,
            forward_model=forward_model,
            likelihoods=tuple(
                SignalLikelihood.build(experiment, signal, noise, padded_count)
                for signal in experiment.signals
            ),
            apd_errors=ApdErrors.from_trials(experiment.trials),
            sse_weights=None if sse_weights is None else pad_axis(sse_weights, padded_count),
            step_cost=step_count * _estimate_cost_per_step(experiment) + reading_cost,
            has_jumps=any(trial.design.time_axis.has_jumps for trial in experiment.trials),
        )
        return jax.device_put(density)

    @property
    def prior_scale(self) -> Float[np.ndarray, " parameter"]:
        return np.asarray(self.prior.scale)

    @property
    def dimension(self) -> int:
        return len(self.prior.names)

    @property
    def data_residual_count(self) -> int:
        return sum(len(likelihood.sample_intervals) for likelihood in self.likelihoods)

    @property
    def likelihood_residual_count(self) -> int:
        return self.data_residual_count + (len(self.apd_errors.indices) if self.apd_errors else 0)

    @property
    def observation_count(self) -> int:
        return sum(int(likelihood.sample_count) for likelihood in self.likelihoods)

    @property
    def padding_residual_count(self) -> int:
        count = self.data_residual_count - self.observation_count
        for group in self.forward_model.groups:
            # A constraint that reads points for each sample has a residual for each sample.
            block_count = sum(points.time.size > 0 for points in group.constraint_points)
            count += block_count * int(np.count_nonzero(~np.asarray(group.is_observed)))
        return count

    @property
    def cost(self) -> float:
        return float(self.step_cost)

    @property
    def working_set_size(self) -> int:
        return self.forward_model.working_set_size

    @property
    def has_plateaus(self) -> bool:
        # An even rhythm stays even under any small change, however much the recording alternates.
        return any(group.prepacing is not None for group in self.forward_model.groups)

    @property
    def has_posterior_jumps(self) -> bool:
        return any(group.observation.has_posterior_jumps for group in self.forward_model.groups)

    @property
    def noise_mask(self) -> Bool[np.ndarray, " parameter"]:
        names = [
            x.signal.qualify_name(name) for x in self.likelihoods for name in x.noise.parameters
        ]
        return np.isin(self.prior.names, names)

    def sample_prior(self, rng: np.random.Generator, count: int) -> Points:
        return self.prior.sample_coordinates(rng, count)

    def to_parameters(self, z: Points) -> Points:
        return self.prior.to_parameters(z)

    def to_coordinates(self, parameters: Points) -> Points:
        return self.prior.to_coordinates(parameters)

    def evaluate(
        self, z: Float[Array, " parameter"]
    ) -> tuple[LogDensityTerms, Float[Array, " residual"]]:
        terms, residuals, _ = self.evaluate_with_prediction(z)
        return terms, residuals

    def evaluate_with_prediction(
        self, z: Float[Array, " parameter"]
    ) -> tuple[LogDensityTerms, Float[Array, " residual"], Float[Array, " sample"]]:
        """Return the results of `evaluate` at `z`, and the padded prediction."""
        free = zip(self.prior.names, self.prior.to_parameters(z), strict=True)
        params = add_blocked_values({**self.fixed, **dict(free)}, self.blocks)
        prediction, constraint_residuals = self.forward_model.evaluate(params)
        log_prior = self.prior.compute_log_density(z) - jnp.sum(constraint_residuals**2) / 2

        errors = prediction - self.forward_model.observed
        log_likelihoods, whitened = zip(
            *(likelihood.evaluate(errors, params) for likelihood in self.likelihoods), strict=True
        )
        apd_residuals = self.apd_errors.standardize(errors) if self.apd_errors else jnp.zeros(0)
        log_likelihood = sum(log_likelihoods) - jnp.sum(apd_residuals**2) / 2
        terms = LogDensityTerms(
            log_prior=replace_non_finite(log_prior, -jnp.inf),
            log_likelihood=replace_non_finite(log_likelihood, -jnp.inf),
            sse=replace_non_finite(self.compute_sse(errors), jnp.inf),
        )
        residuals = jnp.concatenate([*whitened, apd_residuals, constraint_residuals])
        return terms, residuals, prediction

    def compute_sse(self, errors: Float[Array, " sample"]) -> Float[Array, ""]:
        """Sum the squares of `errors`, padded or not, weighted by any `sse_weights`."""
        if self.sse_weights is None:
            return jnp.sum(errors**2)
        return jnp.sum(self.sse_weights[: len(errors)] * errors**2)


def replace_non_finite(value: Any, replacement: float) -> Array:
    """Return `value` where it is finite, and `replacement` elsewhere."""
    return jnp.where(jnp.isfinite(value), value, replacement)


def _estimate_cost_per_step(experiment: Experiment) -> float:
    model = experiment.model
    size_factor = max(len(model.states) / SMALL_MODEL_STATE_COUNT, 1)
    rule = experiment.solver.rule or model.rule
    if model.linearised or rule not in ("euler", "midpoint", "events"):
        return COSTLY_STEP_FACTOR * size_factor
    return EULER_STEP_FACTOR * size_factor if rule == "euler" else size_factor
