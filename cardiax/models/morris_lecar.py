"""Morris and Lecar (1981), Biophys J 35:193: the barnacle's giant muscle fiber.

The values are those of Ermentrout and Terman (2010), Mathematical Foundations of Neuroscience.
The nominal cell is of type II: it starts to fire at a finite rate, and fires steadily under
100 uA/cm^2. With `TYPE_I` as its parameters it can fire arbitrarily slowly, and does so under 45.
"""

import math

import jax.numpy as jnp
from jax import Array

from cardiax.models.model import Model, Names, Values

RESTING_POTENTIAL_MV = -60.0
TYPE_I = {"gCa": 4.0, "V3": 12.0, "V4": 17.4, "phi": 0.067}


def compute_activation(V: Array | float, V_half: Array, slope_factor: Array) -> Array:
    """Compute the steady-state open fraction of a channel.

    Args:
        V: The voltage in mV.
        V_half: The half-activation voltage in mV.
        slope_factor: The voltage scale of the sigmoid in mV.
    """
    return (1 + jnp.tanh((V - V_half) / slope_factor)) / 2


def compute_derivatives(y: Names, p: Names, current: Array) -> Values:
    calcium = p.gCa * compute_activation(y.V, p.V1, p.V2) * (y.V - p.ECa)
    potassium = p.gK * y.n * (y.V - p.EK)
    leak = p.gL * (y.V - p.EL)
    dV_dt = (current - calcium - potassium - leak) / p.C
    n_inf = compute_activation(y.V, p.V3, p.V4)
    dn_dt = p.phi * (n_inf - y.n) * jnp.cosh((y.V - p.V3) / (2 * p.V4))
    return {"V": dV_dt, "n": dn_dt}


def compute_initial_state(p: Names) -> Values:
    return {"V": RESTING_POTENTIAL_MV, "n": compute_activation(RESTING_POTENTIAL_MV, p.V3, p.V4)}


CONDUCTANCES = {"gCa": 4.4, "gK": 8.0, "gL": 2.0}
POTENTIALS = {"ECa": 120.0, "EK": -84.0, "EL": -60.0, "V1": -1.2, "V2": 18.0, "V3": 2.0, "V4": 30.0}
INFERRED_PARAMS = {**CONDUCTANCES, "phi": 0.04, "C": 20.0}

morris_lecar = Model(
    compute_derivatives,
    name="morris-lecar",
    initial=compute_initial_state,
    stiff=("V", "n"),
    params={**INFERRED_PARAMS, **POTENTIALS},
    priors={
        name: {"log_normal": [math.log(value), 0.25]} for name, value in INFERRED_PARAMS.items()
    },
    step=0.1,
    stimulus=300.0,
    stimulus_duration=5.0,
    span=(RESTING_POTENTIAL_MV, 40.0),
    units={
        **dict.fromkeys(CONDUCTANCES, "mS/cm^2"),
        **dict.fromkeys(["V", *POTENTIALS], "mV"),
        "C": "uF/cm^2",
        "phi": "1/ms",
        "current": "uA/cm^2",
    },
)
