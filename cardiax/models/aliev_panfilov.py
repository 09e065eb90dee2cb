"""Aliev and Panfilov (1996), Chaos Solitons Fractals 7:293. The voltage u spans 0 to about 1.

The paper's time is dimensionless. Here one unit of it is tau ms, and the stimulus I is per ms.

u' = (-k u (u - a)(u - 1) - u v)/tau + I
v' = (eps0 + mu1 v/(u + mu2)) (-v - k u (u - a - 1))/tau
"""

from jax import Array

from cardiax.models.model import Model, Names, Values


def compute_derivatives(y: Names, p: Names, current: Array) -> Values:
    epsilon = p.eps0 + p.mu1 * y.v / (y.u + p.mu2)
    return {
        "u": (-p.k * y.u * (y.u - p.a) * (y.u - 1) - y.u * y.v) / p.tau + current,
        "v": epsilon * (-y.v - p.k * y.u * (y.u - p.a - 1)) / p.tau,
    }


aliev_panfilov = Model(
    compute_derivatives,
    name="aliev-panfilov",
    initial={"u": 0.0, "v": 0.0},
    params={"k": 8.0, "a": 0.15, "eps0": 0.002, "mu1": 0.2, "mu2": 0.3, "tau": 12.9},
    # k has no prior: multiplying k, eps0 and tau by one factor scales v, and leaves u unchanged.
    priors={
        # A recorded upstroke needs a small tau, at which a long plateau needs a small a.
        "a": {"log_uniform": [0.0003, 0.3]},
        "eps0": {"log_uniform": [0.0001, 1]},
        "mu1": {"log_uniform": [0.01, 10]},
        "mu2": {"log_uniform": [0.1, 10]},
        "tau": {"log_uniform": [0.8, 50]},
    },
    step=0.2,  # The plateau is stable for steps up to 2 tau/k.
    stimulus=0.66,
    trigger_stimulus=0.35,  # Above the highest threshold, which is a.
    units={"tau": "ms"},
)
