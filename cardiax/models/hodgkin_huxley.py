"""Hodgkin and Huxley (1952), J Physiol 117:500: the squid giant axon.

V is inside minus outside and rests near -65 mV. The current is in uA/cm^2, and positive current
depolarizes. Every rate is scaled by phi = q10^((temperature - 6.3)/10) and evaluated at
V - `shift`. The nominal values of `temperature` and `shift` give the published rates.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from cardiax.models.model import Model, Names, Values

RESTING_POTENTIAL_MV = -65.0
MAX_SERIES_ARGUMENT = 0.1


def evaluate_linoid(x: Array, exp_minus_x: Array) -> Array:
    """Evaluate x / (1 - exp(-x)), by its Taylor series near 0, where the quotient loses precision.

    Args:
        x: The argument.
        exp_minus_x: The precomputed value of exp(-x).
    """
    is_near_zero = jnp.abs(x) < MAX_SERIES_ARGUMENT
    series = 1 + x / 2 + x**2 * (1 / 12 - x**2 * (1 / 720 - x**2 / 30240))
    return jnp.where(is_near_zero, series, x / jnp.where(is_near_zero, 1, 1 - exp_minus_x))


def compute_gate_rates(V: Any) -> dict[str, tuple[Array, Array]]:
    """Compute the opening rate alpha and the closing rate beta of each gate, per ms at 6.3 C.

    Args:
        V: The voltage in mV.
    """
    # exp_n is exp(-(V + 65)/n). Exponentials dominate a step's cost, so all are powers of one.
    exp_720 = jnp.exp(-(V + 65) / 720)
    exp_80 = exp_720**9
    exp_18 = exp_720**40
    exp_20 = exp_80**4
    exp_10 = exp_80**8
    return {
        "m": (evaluate_linoid((V + 40) / 10, exp_10 * math.exp(2.5)), 4 * exp_18),
        "h": (0.07 * exp_20, 1 / (1 + exp_10 * math.exp(3))),
        "n": (0.1 * evaluate_linoid((V + 55) / 10, exp_10 * math.exp(1)), 0.125 * exp_80),
    }


def compute_derivatives(y: Names, p: Names, current: Array) -> Values:
    sodium = p.gNa * y.m**3 * y.h * (y.V - p.VNa)
    potassium = p.gK * y.n**4 * (y.V - p.VK)
    leak = p.gL * (y.V - p.VL)
    phi = p.q10 ** ((p.temperature - 6.3) / 10)
    gate_derivatives = {
        gate: phi * (alpha * (1 - getattr(y, gate)) - beta * getattr(y, gate))
        for gate, (alpha, beta) in compute_gate_rates(y.V - p.shift).items()
    }
    return {"V": (current - sodium - potassium - leak) / p.C, **gate_derivatives}


def compute_initial_state(p: Names) -> Values:
    rates = compute_gate_rates(RESTING_POTENTIAL_MV - p.shift)
    steady_gates = {gate: alpha / (alpha + beta) for gate, (alpha, beta) in rates.items()}
    return {"V": RESTING_POTENTIAL_MV, **steady_gates}


CONDUCTANCES = {"gNa": 120.0, "gK": 36.0, "gL": 0.3}
POTENTIALS = {"VNa": 50.0, "VK": -77.0, "VL": -54.387}

hodgkin_huxley = Model(
    compute_derivatives,
    name="hodgkin-huxley",
    initial=compute_initial_state,
    stiff=("V", "m", "h", "n"),
    params={**CONDUCTANCES, **POTENTIALS, "C": 1.0, "temperature": 6.3, "q10": 3.0, "shift": 0.0},
    priors={
        **{name: {"log_normal": [math.log(g), 0.25]} for name, g in CONDUCTANCES.items()},
        **{name: {"normal": [v, 0.25 * abs(v)]} for name, v in POTENTIALS.items()},
        "C": {"log_normal": [0.0, 0.25]},
    },
    rule="splitting",
    step=0.05,
    stimulus=20.0,
    span=(RESTING_POTENTIAL_MV, 40.0),
    units={
        **dict.fromkeys(CONDUCTANCES, "mS/cm^2"),
        **dict.fromkeys(["V", "shift", *POTENTIALS], "mV"),
        "current": "uA/cm^2",
        "C": "uF/cm^2",
        "temperature": "C",
    },
)
