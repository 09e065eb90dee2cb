"""Pospischil et al. (2008), Biol Cybern 99:427: a cortical neuron with a slow potassium current.

The current is in uA/cm^2, and positive current depolarizes. `VT` shifts the spike threshold, and
the M current, with the gate p, adapts the firing rate. The nominal values are Jaxley's.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from cardiax.models.hodgkin_huxley import evaluate_linoid
from cardiax.models.model import Model, Names, Values

RESTING_ITERATION_COUNT = 6


def compute_gate_kinetics(V: Any, p: Names) -> dict[str, tuple[Array, Array]]:
    """Compute the opening rate alpha and the closing rate beta of each gate, per ms.

    Args:
        V: The voltage in mV.
        p: The parameters.
    """
    x = V - p.VT
    # exp_n is exp(-x/n). Exponentials dominate a step's cost, so all are powers of one.
    exp_360 = jnp.exp(-x / 360)
    exp_40 = exp_360**9
    exp_18 = exp_360**20
    exp_20 = exp_40**2
    exp_5 = exp_20**4
    exp_4 = exp_20**5
    exp_beta = exp_5 * math.exp(40 / 5)
    exp_p = exp_20 * jnp.exp(-(p.VT + 35) / 20)
    # alpha is p_inf / tau_p, and beta is (1 - p_inf) / tau_p.
    alpha_p = (3.3 + exp_p**2) / (exp_p * (1 + exp_p**2)) / p.tau_max
    return {
        "m": (
            1.28 * evaluate_linoid((x - 13) / 4, exp_4 * math.exp(13 / 4)),
            1.4 * evaluate_linoid((x - 40) / 5, exp_beta) * exp_beta,
        ),
        "h": (0.128 * math.exp(17 / 18) * exp_18, 4 / (1 + exp_beta)),
        "n": (
            0.16 * evaluate_linoid((x - 15) / 5, exp_5 * math.exp(15 / 5)),
            0.5 * math.exp(10 / 40) * exp_40,
        ),
        "p": (alpha_p, alpha_p * exp_p**2),
    }


def compute_derivatives(y: Names, p: Names, current: Array) -> Values:
    sodium = p.gNa * y.m**3 * y.h * (y.V - p.ENa)
    potassium = (p.gK * y.n**4 + p.gM * y.p) * (y.V - p.EK)
    leak = p.gL * (y.V - p.EL)
    gate_derivatives = {
        gate: alpha * (1 - getattr(y, gate)) - beta * getattr(y, gate)
        for gate, (alpha, beta) in compute_gate_kinetics(y.V, p).items()
    }
    return {"V": (current - sodium - potassium - leak) / p.C, **gate_derivatives}


def compute_initial_state(p: Names) -> Values:
    # The M current takes seconds to settle, so Newton's method balances it against the leak.
    V = p.EL
    for _ in range(RESTING_ITERATION_COUNT):
        p_inf = 1 / (1 + jnp.exp(-(V + 35) / 10))
        net_current = p.gL * (V - p.EL) + p.gM * p_inf * (V - p.EK)
        slope = p.gL + p.gM * p_inf * (1 + (1 - p_inf) * jnp.maximum(V - p.EK, 0) / 10)
        V = V - net_current / jnp.where(slope > 0, slope, 1)
    kinetics = compute_gate_kinetics(V, p)
    return {"V": V, **{gate: alpha / (alpha + beta) for gate, (alpha, beta) in kinetics.items()}}


CONDUCTANCES = {"gNa": 50.0, "gK": 5.0, "gM": 0.004, "gL": 0.1}
POTENTIALS = {"ENa": 50.0, "EK": -90.0, "EL": -70.0, "VT": -60.0}

pospischil = Model(
    compute_derivatives,
    name="pospischil",
    initial=compute_initial_state,
    stiff=("V", "m", "h", "n", "p"),
    params={**CONDUCTANCES, **POTENTIALS, "tau_max": 4000.0, "C": 1.0},
    priors={
        "gNa": {"log_normal": [math.log(50), 0.7]},
        "gK": {"log_normal": [math.log(5), 0.7]},
        "gM": {"log_normal": [math.log(0.07), 1.5]},
        "gL": {"log_normal": [math.log(0.05), 1.0]},
        "ENa": {"normal": [50.0, 10.0]},
        "EK": {"normal": [-90.0, 10.0]},
        "EL": {"normal": [-70.0, 8.0]},
        "VT": {"normal": [-60.0, 8.0]},
        "tau_max": {"log_normal": [math.log(1500), 1.0]},
    },
    rule="splitting",
    step=0.05,
    stimulus=30.0,
    span=(-70.0, 45.0),
    units={
        **dict.fromkeys(CONDUCTANCES, "mS/cm^2"),
        **dict.fromkeys(["V", *POTENTIALS], "mV"),
        "current": "uA/cm^2",
        "C": "uF/cm^2",
        "tau_max": "ms",
    },
    fits_spike_features=True,
)
