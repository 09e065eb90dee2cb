"""Mitchell and Schaeffer (2003), Bull Math Biol 65:767. The voltage u rests at 0 and peaks near 1.

u' = h u^2 (1 - u)/tau_in - u/tau_out + I
h' = (1 - g)(1 - h)/tau_open - g h/tau_close,    g = H(u - u_gate)
"""

from jax import Array

from cardiax.models.model import Model, Names, Values


def compute_derivatives(y: Names, p: Names, current: Array, g: Array) -> Values:
    return {
        "u": y.h * y.u**2 * (1 - y.u) / p.tau_in - y.u / p.tau_out + current,
        "h": (1 - g) * (1 - y.h) / p.tau_open - g * y.h / p.tau_close,
    }


mitchell_schaeffer = Model(
    compute_derivatives,
    name="mitchell-schaeffer",
    initial={"u": 0.0, "h": 1.0},
    switches=lambda y, p: {"g": y.u - p.u_gate},
    params={"tau_in": 0.3, "tau_out": 6.0, "tau_open": 120.0, "tau_close": 150.0, "u_gate": 0.13},
    priors={
        "tau_in": {"log_uniform": [0.1, 5]},
        "tau_out": {"log_uniform": [1, 100]},
        "tau_open": {"log_uniform": [5, 1000]},
        "tau_close": {"log_uniform": [10, 1000]},
        "u_gate": {"uniform": [0.01, 0.9]},
    },
    step=0.25,
    stimulus=0.66,
    trigger_stimulus=0.3,  # A cell whose threshold is above 1/3 cannot conduct.
    units=dict.fromkeys(["tau_in", "tau_out", "tau_open", "tau_close"], "ms"),
)
