"""NumPyro's NUTS transition, compiled over a state of plain arrays that a checkpoint can hold."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import ParamInfo

from cardiax._parallel.batches import jit_for_platform
from cardiax.inference.samplers.nuts_targets import Target
from cardiax.problem.random_keys import wrap_key

STAT_NAMES = ("lp", "diverging", "n_steps", "energy", "acceptance_rate", "step_size")
FINITE_DIFFERENCE_STEP = 1e-6
"""In standard coordinates."""

type ChainState = list[Any]
"""The three fields of a `ParamInfo`, which take precedence, then the leaves of an `HMCState`."""


class KernelSettings(NamedTuple):
    """The static arguments of the kernel."""

    warmup_count: int
    adapts_mass_matrix: bool
    initial_step_size: float
    max_tree_depth: int
    target_acceptance: float


def evaluate_potential(target: Target, x: np.ndarray) -> ParamInfo:
    """Return the potential energy and its gradient, without compiling a derivative.

    The gradient affects only half a leapfrog step, so forward differences are accurate enough.

    Args:
        target: What the trajectories follow.
        x: A position in its coordinates.
    """
    stencil = x + np.vstack([np.zeros_like(x), FINITE_DIFFERENCE_STEP * np.eye(len(x))])
    potential = -target.compute_log_density(stencil)
    gradient = (potential[1:] - potential[0]) / FINITE_DIFFERENCE_STEP
    return ParamInfo(x, potential[0], np.nan_to_num(gradient, posinf=0))


def get_position(chain: ChainState) -> ParamInfo:
    return ParamInfo(*chain[:3])


def replace_position(chain: ChainState, position: ParamInfo) -> ChainState:
    return [*position, *chain[len(position) :]]


@partial(jax.jit, static_argnums=0)
def initialize_chain(settings: KernelSettings, position: ParamInfo, key_data: Array) -> ChainState:
    """Build the state of a chain before its warm-up.

    Args:
        settings: The kernel's settings.
        position: The result of `evaluate_potential`, so that no density is traced here.
        key_data: The chain's random key.
    """
    state, _ = _build_kernel(settings, jnp.sum, position, key_data)
    return _flatten_state(state)


@partial(jit_for_platform, static_argnums=0)
def run_transition(
    settings: KernelSettings, target: Target, chain: ChainState, step_scale: float
) -> tuple[ChainState, Float[Array, " parameter_and_stat"]]:
    """Take one transition.

    Args:
        settings: The kernel's settings.
        target: What the trajectory follows.
        chain: The chain's state.
        step_scale: Multiplies the step size, for this transition only.

    Returns:
        The next state, and one vector of its z followed by the values of `STAT_NAMES`.
    """
    template, kernel = _build_kernel(
        settings, lambda x: -target.evaluate(x), get_position(chain), jnp.zeros(2, "uint32")
    )
    state = _unflatten_state(chain, template)
    step_size = state.adapt_state.step_size
    state = _scale_step_size(kernel(_scale_step_size(state, step_scale)), 1 / step_scale)
    stats = [
        -state.potential_energy,
        state.diverging,
        state.num_steps,
        state.energy,
        state.accept_prob,
        step_size,
    ]
    (z,) = target.to_points(state.z[None])
    return _flatten_state(state), jnp.concatenate([z, jnp.array(stats)])


def _build_kernel(
    settings: KernelSettings, potential: Callable, position: ParamInfo, key_data: Array
) -> tuple[HMCState, Callable[[HMCState], HMCState]]:
    initialize, kernel = hmc(potential, algo="NUTS")
    state = initialize(
        position,
        settings.warmup_count,
        step_size=settings.initial_step_size,
        adapt_mass_matrix=settings.adapts_mass_matrix,
        dense_mass=settings.adapts_mass_matrix,
        target_accept_prob=settings.target_acceptance,
        max_tree_depth=settings.max_tree_depth,
        trajectory_length=None,
        rng_key=wrap_key(key_data),
    )
    return state, kernel


def _flatten_state(state: HMCState) -> ChainState:
    chain = [state.z, state.potential_energy, state.z_grad]
    for leaf in jax.tree.leaves(state):
        if _is_key(leaf):
            chain.append(jax.random.key_data(leaf))
        else:
            # An explicit dtype removes weak types, which would cause a second compilation.
            chain.append(jnp.asarray(leaf, jnp.asarray(leaf).dtype.name))
    return chain


def _unflatten_state(chain: ChainState, template: HMCState) -> HMCState:
    x, potential, gradient, *arrays = chain
    template_leaves, structure = jax.tree.flatten(template)
    pairs = zip(arrays, template_leaves, strict=True)
    leaves = [wrap_key(array) if _is_key(leaf) else array for array, leaf in pairs]
    state = jax.tree.unflatten(structure, leaves)
    return state._replace(z=x, potential_energy=potential, z_grad=gradient)


def _scale_step_size(state: HMCState, factor: float) -> HMCState:
    adaptation = state.adapt_state
    return state._replace(adapt_state=adaptation._replace(step_size=adaptation.step_size * factor))


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)
