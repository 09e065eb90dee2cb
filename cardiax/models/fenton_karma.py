"""Fenton and Karma (1998), Chaos 8:20. The voltage u rests at 0 and peaks near 1.

A fast inward current gated by v, a slow outward current, and a slow inward current gated by w,
with the switches g = H(u - u_c) and q = H(u - u_v).
"""

import jax.numpy as jnp
from jax import Array

from cardiax.models.model import Model, Names, Values


def compute_derivatives(y: Names, p: Names, current: Array, g: Array, q: Array) -> Values:
    fast_inward = g * (1 - y.u) * (y.u - p.u_c) * y.v / p.tau_d
    slow_outward = g / p.tau_r + (1 - g) * y.u / p.tau_0
    slow_inward = y.w * (1 + jnp.tanh(p.k * (y.u - p.u_c_si))) / (2 * p.tau_si)
    recovery_rate = q / p.tau_v1_minus + (1 - q) / p.tau_v2_minus
    return {
        "u": fast_inward - slow_outward + slow_inward + current,
        "v": (1 - g) * (1 - y.v) * recovery_rate - g * y.v / p.tau_v_plus,
        "w": (1 - g) * (1 - y.w) / p.tau_w_minus - g * y.w / p.tau_w_plus,
    }


NOMINAL_PARAMS = {
    "tau_d": 0.407,
    "tau_r": 34.0,
    "tau_0": 9.0,
    "tau_si": 26.5,
    "tau_v_plus": 3.33,
    "tau_v1_minus": 15.6,
    "tau_v2_minus": 5.0,
    "tau_w_plus": 350.0,
    "tau_w_minus": 80.0,
    "u_c": 0.15,
    "u_v": 0.04,
    "u_c_si": 0.45,
    "k": 15.0,
}

fenton_karma = Model(
    compute_derivatives,
    name="fenton-karma",
    initial={"u": 0.0, "v": 1.0, "w": 1.0},
    switches=lambda y, p: {"g": y.u - p.u_c, "q": y.u - p.u_v},
    params=NOMINAL_PARAMS,
    priors={
        "tau_d": {"log_uniform": [0.05, 5]},
        "tau_r": {"log_uniform": [5, 1000]},
        "tau_0": {"log_uniform": [1, 100]},
        "tau_si": {"log_uniform": [5, 2000]},
        "tau_v_plus": {"log_uniform": [1, 200]},
        "tau_v1_minus": {"log_uniform": [1, 2500]},
        "tau_v2_minus": {"log_uniform": [1, 2500]},
        "tau_w_plus": {"log_uniform": [10, 2000]},
        "tau_w_minus": {"log_uniform": [5, 1000]},
        "u_c": {"uniform": [0.01, 0.3]},
        "u_v": {"uniform": [0.001, 0.1]},
        "u_c_si": {"uniform": [0.1, 1.5]},
        "k": {"log_uniform": [1, 50]},
    },
    step=0.5,
    stimulus=0.35,
    safe_stimulus=0.6,  # Twice the highest threshold, as in experimental pacing.
    trigger_stimulus=0.35,
    threshold=lambda p: p.u_c,
    units={name: "ms" for name in NOMINAL_PARAMS if name.startswith("tau")},
)
