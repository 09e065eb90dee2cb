"""Corrado and Niederer (2016), Math Biosci 281:46. The voltage u rests at 0 and peaks near 1.

Mitchell and Schaeffer's model, modified so that no parameter values make it a pacemaker.

u' = h u (u - u_gate)(1 - u)/tau_in - (1 - h) u/tau_out + I
h' = (1 - g)(1 - h)/tau_open - g h/tau_close,    g = H(u - u_gate)
"""

from jax import Array

from cardiax.models.model import Model, Names, Values


def compute_derivatives(y: Names, p: Names, current: Array, g: Array) -> Values:
    inward = y.h * y.u * (y.u - p.u_gate) * (1 - y.u) / p.tau_in
    outward = (1 - y.h) * y.u / p.tau_out
    return {
        "u": inward - outward + current,
        "h": (1 - g) * (1 - y.h) / p.tau_open - g * y.h / p.tau_close,
    }


corrado_niederer = Model(
    compute_derivatives,
    name="corrado-niederer",
    initial={"u": 0.0, "h": 1.0},
    switches=lambda y, p: {"g": y.u - p.u_gate},
    params={"tau_in": 0.1, "tau_out": 9.0, "tau_open": 100.0, "tau_close": 120.0, "u_gate": 0.13},
    priors={
        "tau_in": {"log_uniform": [0.05, 5]},
        "tau_out": {"log_uniform": [1, 100]},
        "tau_open": {"log_uniform": [5, 1000]},
        "tau_close": {"log_uniform": [10, 1000]},
        "u_gate": {"uniform": [0.01, 0.3]},
    },
    step=0.1,  # The plateau is stable for steps up to 2 tau_in.
    stimulus=0.66,
    trigger_stimulus=0.35,  # Above the highest threshold, which is u_gate.
    units=dict.fromkeys(["tau_in", "tau_out", "tau_open", "tau_close"], "ms"),
)
