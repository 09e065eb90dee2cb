"""The safety factor of conduction, estimated from a single cell.

In a wave that travels along a cable, the integrals of the membrane's rate f and of dV/dt, over the
voltage from rest to the peak, are equal whatever the diffusivity. So the cell is clamped to fronts
of several speeds and heights, and the safety factor is the largest ratio of those integrals. The
fronts are logistic, which is their exact shape if f is cubic (Nagumo's equation).
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cardiax.models.model import Model, Values
from cardiax.simulation.implicit import approximate_phi1
from cardiax.simulation.rules import evaluate_vector_field
from cardiax.simulation.scan import get_initial_state

FRONT_RATES = np.geomspace(0.1, 6.4, 8)
"""The growth rates of the fronts' feet, per ms."""
FRONT_HEIGHTS = np.array([0.5, 0.65, 0.8, 0.95])
"""As fractions of the model's span."""
PHASES, PHASE_STEP = np.linspace(-4, 3, 15, retstep=True)
"""The arguments of the logistic function at which a front is evaluated."""


def compute_safety_factor(model: Model, params: Values) -> Float[Array, ""]:
    """Estimate by what factor a resting cell's current exceeds the current that a wave needs.

    Args:
        model: A model whose states, other than the voltage, are gates.
        params: The value of every parameter of `model`.
    """
    voltage_name = model.states[0]
    start = get_initial_state(model, params, jnp.result_type(float))
    rest = start.pop(voltage_name)
    gates: Values = start
    fractions = 1 / (1 + np.exp(-PHASES))
    slopes = fractions * (1 - fractions)

    def compute_ratio(rate: Any, height: Any) -> Array:
        def take_step(gates: Values, fraction: Any) -> tuple[Values, Array]:
            def compute_rates(gates: Values) -> Values:
                state = {voltage_name: rest + height * fraction, **gates}
                return evaluate_vector_field(model, state, params, 0.0, smooth=True)

            def advance_gates(dt: Array) -> Values:
                return {
                    name: value + dt * rates[name] * approximate_phi1(dt * abs(decay_rates[name]))
                    for name, value in gates.items()
                }

            ones = jax.tree.map(jnp.ones_like, gates)
            rates, decay_rates = jax.jvp(compute_rates, (gates,), (ones,))
            dt = PHASE_STEP / rate
            return advance_gates(dt), compute_rates(advance_gates(dt / 2))[voltage_name]

        voltage_rates = lax.scan(take_step, gates, fractions)[1]
        return voltage_rates @ slopes / (rate * height * (slopes @ slopes))

    rates, heights = np.meshgrid(FRONT_RATES, (model.span[1] - model.span[0]) * FRONT_HEIGHTS)
    return jax.vmap(compute_ratio)(rates.ravel(), heights.ravel()).max()


@partial(jax.jit, static_argnums=0)
def compute_safety_factors(model: Model, params: Values) -> Float[Array, " draw"]:
    """Apply `compute_safety_factor` to `model`, for vectors of `params`."""
    return jax.vmap(partial(compute_safety_factor, model))(params)
