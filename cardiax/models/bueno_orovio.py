"""Bueno-Orovio, Cherry and Fenton (2008), J Theor Biol 253:544. The voltage u rests at 0.

The minimal model of human ventricular cells: a fast inward current gated by v, a slow outward
current, and a slow inward current gated by w and s, whose delay makes the notch and the dome.

The switches are H(u - theta) for theta_v, theta_w, theta_v_minus and theta_o. Where one selects a
time constant, it weights the rates instead. That is the same at 0 and 1, and is also correct for
the mean of the switch over a step.
"""

import math
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from cardiax.models.model import Model, Names, Values


def compute_derivatives(
    y: Names, p: Names, current: Array, h_v: Array, h_w: Array, h_v_minus: Array, h_o: Array
) -> Values:
    def compute_sigmoid(slope: Array, center: Array) -> Array:
        return (1 + jnp.tanh(slope * (y.u - center))) / 2

    w_minus_fraction = compute_sigmoid(p.k_w_minus, p.u_w_minus)
    tau_w_minus = p.tau_w1_minus + (p.tau_w2_minus - p.tau_w1_minus) * w_minus_fraction
    tau_so = p.tau_so1 + (p.tau_so2 - p.tau_so1) * compute_sigmoid(p.k_so, p.u_so)
    rate_o = (1 - h_o) / p.tau_o1 + h_o / p.tau_o2
    rate_s = (1 - h_w) / p.tau_s1 + h_w / p.tau_s2
    w_inf = (1 - h_o) * (1 - y.u / p.tau_w_inf) + h_o * p.w_inf_star
    v_recovery = (1 - h_v_minus) * (1 - y.v) / p.tau_v1_minus - h_v_minus * y.v / p.tau_v2_minus

    fast_inward = h_v * y.v * (y.u - p.theta_v) * (p.u_u - y.u) / p.tau_fi
    slow_outward = (1 - h_w) * y.u * rate_o + h_w / tau_so
    slow_inward = h_w * y.w * y.s / p.tau_si
    return {
        "u": fast_inward - slow_outward + slow_inward + current,
        "v": (1 - h_v) * v_recovery - h_v * y.v / p.tau_v_plus,
        "w": (1 - h_w) * (w_inf - y.w) / tau_w_minus - h_w * y.w / p.tau_w_plus,
        "s": (compute_sigmoid(p.k_s, p.u_s) - y.s) * rate_s,
    }


def compute_switch_arguments(y: Names, p: Names) -> Values:
    return {
        "h_v": y.u - p.theta_v,
        "h_w": y.u - p.theta_w,
        "h_v_minus": y.u - p.theta_v_minus,
        "h_o": y.u - p.theta_o,
    }


PARAMETER_TABLE = {
    # name: epicardial, endocardial, midmyocardial
    "u_u": (1.55, 1.56, 1.61),
    "theta_v": (0.3, 0.3, 0.3),
    "theta_w": (0.13, 0.13, 0.13),
    "theta_v_minus": (0.006, 0.2, 0.1),
    "theta_o": (0.006, 0.006, 0.005),
    "tau_v1_minus": (60.0, 75.0, 80.0),
    "tau_v2_minus": (1150.0, 10.0, 1.4506),
    "tau_v_plus": (1.4506, 1.4506, 1.4506),
    "tau_w1_minus": (60.0, 6.0, 70.0),
    "tau_w2_minus": (15.0, 140.0, 8.0),
    "k_w_minus": (65.0, 200.0, 200.0),
    "u_w_minus": (0.03, 0.016, 0.016),
    "tau_w_plus": (200.0, 280.0, 280.0),
    "tau_fi": (0.11, 0.1, 0.078),
    "tau_o1": (400.0, 470.0, 410.0),
    "tau_o2": (6.0, 6.0, 7.0),
    "tau_so1": (30.0181, 40.0, 91.0),
    "tau_so2": (0.9957, 1.2, 0.8),
    "k_so": (2.0458, 2.0, 2.1),
    "u_so": (0.65, 0.65, 0.6),
    "tau_s1": (2.7342, 2.7342, 2.7342),
    "tau_s2": (16.0, 2.0, 4.0),
    "k_s": (2.0994, 2.0994, 2.0994),
    "u_s": (0.9087, 0.9087, 0.9087),
    "tau_si": (1.8875, 2.9013, 3.3849),
    "tau_w_inf": (0.07, 0.0273, 0.01),
    "w_inf_star": (0.94, 0.78, 0.5),
}
EPI_PARAMS, ENDO_PARAMS, MID_PARAMS = (
    dict(zip(PARAMETER_TABLE, column, strict=True))
    for column in zip(*PARAMETER_TABLE.values(), strict=True)
)

bueno_orovio = Model(
    compute_derivatives,
    name="bueno-orovio",
    initial={"u": 0.0, "v": 1.0, "w": 1.0, "s": 0.0},
    switches=compute_switch_arguments,
    params=EPI_PARAMS,
    # The other parameters either trade off against these, or hardly affect a paced cell's voltage.
    priors={
        # The upstroke, and its recovery.
        "u_u": {"uniform": [0.9, 2]},
        "tau_fi": {"log_uniform": [0.05, 1]},
        "theta_v_minus": {"uniform": [0.001, 0.3]},
        "tau_v1_minus": {"log_uniform": [3, 300]},
        # The notch and the plateau.
        "tau_s2": {"log_uniform": [1.5, 50]},
        "tau_si": {"log_uniform": [0.7, 100]},
        "tau_so1": {"log_uniform": [10, 500]},
        "k_so": {"log_normal": [math.log(2), 0.3]},
        "u_so": {"normal": [0.75, 0.25]},
        # Repolarization.
        "tau_w_plus": {"log_uniform": [20, 2000]},
        "tau_o2": {"log_uniform": [2, 60]},
        # Restitution: w approaches w_inf_star until u falls below theta_o, and then about 1.
        "w_inf_star": {"uniform": [0.3, 1]},
        "theta_o": {"log_uniform": [0.001, 0.01]},
        "tau_w1_minus": {"log_uniform": [3, 1000]},
        "tau_w2_minus": {"log_uniform": [2, 300]},
    },
    step=0.5,
    stimulus=0.5,
    trigger_stimulus=0.45,  # 1.5 times the threshold, theta_v.
    span=(0.0, 1.2),
    # Despite its name, tau_w_inf is a voltage.
    units={name: "ms" for name in EPI_PARAMS if name.startswith("tau") and name != "tau_w_inf"},
)
bueno_orovio_endo = replace(bueno_orovio, name="bueno-orovio-endo", params=ENDO_PARAMS)
bueno_orovio_mid = replace(bueno_orovio, name="bueno-orovio-mid", params=MID_PARAMS)
