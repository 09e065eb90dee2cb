"""Training a `Surrogate` on the solves that a sampler has made."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from cardiax._parallel.batches import jit_for_platform
from cardiax._parallel.padding import pad_axis
from cardiax.inference.optimizers.soap import scale_by_soap
from cardiax.inference.samplers.surrogate import (
    Network,
    Surrogate,
    cast_to_single_precision,
    combine_outputs,
)
from cardiax.problem.log_density import Points

MAX_EXAMPLE_COUNT = 2**16
COMPONENTS_PER_PARAMETER = 1.5
OUTPUT_COUNT_MULTIPLE = 16
BATCH_SIZE = 256
STEP_COUNT = 1200
WARMUP_STEP_COUNT = 50
LEARNING_RATE = 1e-2
WEIGHT_DECAY = 0.2
"""Without it the weights grow with each training, and the error stays three times as large."""
LEVEL_WEIGHT = 0.03
"""In the loss, of the error of the log density, beside that of the outputs."""
UNDERESTIMATE_WEIGHT = 0.3
UNDERESTIMATE_MARGIN = 0.5
"""A log density that is too low by more has this further weight, since a chain sticks there."""
DEFICIT_SCALE = 30.0
"""An example that is this far below the typical log density has half the weight."""
MAX_FITTED_DEFICIT = 3000.0
"""The residuals of an example that is further below are not fitted, since it may be in block."""
NEGLIGIBLE_DEFICIT = 25.0
"""All log densities that are this far below the typical one count as equal."""


class Projection(NamedTuple):
    """The principal components of the residuals: c = (residuals - mean) @ basis."""

    mean: Float[np.ndarray, " residual"]
    basis: Float[np.ndarray, "residual component"]

    @classmethod
    def from_residuals(cls, residuals: np.ndarray, dimension: int) -> Projection:
        """Find the components.

        Args:
            residuals: One row for each of many typical points.
            dimension: The number of parameters, which sets the number of components.
        """
        multiples = int(np.ceil(COMPONENTS_PER_PARAMETER * dimension / OUTPUT_COUNT_MULTIPLE))
        count = multiples * OUTPUT_COUNT_MULTIPLE - 1  # One output is the remainder.
        residuals = residuals[np.isfinite(residuals).all(axis=1)]
        mean = np.median(residuals, axis=0)
        basis = np.linalg.svd(residuals - mean, full_matrices=False).Vh[:count].T
        return cls(mean, pad_axis(basis, count, axis=1, fill=0))

    def apply(self, residuals: np.ndarray) -> Float[np.ndarray, "point component"]:
        with np.errstate(all="ignore"):
            return ((residuals - self.mean) @ self.basis).astype(np.float32)


class Examples(NamedTuple):
    """Solved points, oldest first, whether or not the sampler accepted them."""

    z: Points
    log_density: Float[np.ndarray, " point"]
    components: Float[np.ndarray, "point component"]


def concatenate_examples(parts: list[Examples]) -> Examples:
    """Join `parts`, and keep the last `MAX_EXAMPLE_COUNT` examples."""
    return jax.tree.map(lambda *values: np.concatenate(values)[-MAX_EXAMPLE_COUNT:], *parts)


class _Targets(NamedTuple):
    """What the network should give for `x`. `level` is the result of `combine_outputs`."""

    x: Float[Any, "point input"]
    outputs: Float[Any, "point output"]
    weight: Float[Any, " point"]
    level: Float[Any, " point"]
    negligible_level: Float[Any, " point"]


def train_surrogate(
    surrogate: Surrogate, examples: Examples, typical_log_density: float, rng: np.random.Generator
) -> Surrogate:
    """Continue the training by `STEP_COUNT` steps.

    Args:
        surrogate: The weights to start from.
        examples: The points to fit.
        typical_log_density: That of a draw from the posterior.
        rng: Selects the batches.
    """
    x = surrogate.to_inputs(examples.z)
    prior_penalty = surrogate.compute_prior_penalty(x)
    typical_level = prior_penalty - np.median(prior_penalty)
    deficit = np.minimum(typical_log_density - examples.log_density, MAX_FITTED_DEFICIT)
    is_fitted = deficit < MAX_FITTED_DEFICIT
    level = typical_level - deficit
    components = np.where(is_fitted[:, None], examples.components, 0)
    targets = _Targets(
        x=x,
        outputs=np.column_stack([level + np.sum(components**2, axis=1) / 2, components]),
        weight=is_fitted / (1 + np.maximum(deficit, 0) / DEFICIT_SCALE),
        level=level,
        negligible_level=typical_level - NEGLIGIBLE_DEFICIT,
    )
    padded = jax.tree.map(lambda values: pad_axis(values, MAX_EXAMPLE_COUNT), targets)
    batches = rng.integers(len(x), size=(STEP_COUNT, BATCH_SIZE), dtype=np.int32)
    network = _minimize_loss(*cast_to_single_precision((surrogate.network, padded)), batches)
    return surrogate._replace(network=jax.device_get(network))


def _compute_loss(network: Network, targets: _Targets) -> Array:
    # All terms grow linearly with a large error, so that a discontinuity distorts little.
    outputs = network.predict(targets.x)
    output_losses = jnp.sqrt(((outputs - targets.outputs) ** 2).sum(axis=1) + 0.1)
    level = jnp.maximum(combine_outputs(outputs), targets.negligible_level)
    level_errors = level - jnp.maximum(targets.level, targets.negligible_level)
    level_losses = LEVEL_WEIGHT * jnp.sqrt(level_errors**2 + 1)
    level_losses += UNDERESTIMATE_WEIGHT * jax.nn.relu(-level_errors - UNDERESTIMATE_MARGIN)
    return jnp.mean(targets.weight * output_losses + level_losses)


@jit_for_platform
def _minimize_loss(
    network: Network, targets: _Targets, batches: Int[Array, "step point"]
) -> Network:
    schedule = optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, WARMUP_STEP_COUNT, STEP_COUNT)
    optimizer = optax.chain(
        scale_by_soap(),
        optax.add_decayed_weights(WEIGHT_DECAY),
        optax.scale_by_learning_rate(schedule),
    )

    def take_step(carry: tuple[Network, Any], indices: Array) -> tuple[Any, None]:
        network, state = carry
        batch = jax.tree.map(lambda values: values[indices], targets)
        updates, state = optimizer.update(jax.grad(_compute_loss)(network, batch), state, network)
        return (optax.apply_updates(network, updates), state), None

    return lax.scan(take_step, (network, optimizer.init(network)), batches)[0][0]
