"""Logistic growth, X' = r X (1 - X/K), whose solution is K / (1 + (K/X0 - 1) exp(-r t))."""

import math

from jax import Array

from cardiax.models.model import Model, Names, Values

NOMINAL_PARAMS = {"r": 1.0, "K": 1000.0, "X0": 100.0}


def compute_derivatives(y: Names, p: Names, current: Array) -> Values:
    return {"X": p.r * y.X * (1 - y.X / p.K) + current}


logistic = Model(
    compute_derivatives,
    name="logistic",
    initial=lambda p: {"X": p.X0},
    params=NOMINAL_PARAMS,
    priors={
        name: {"log_normal": [math.log(value), 0.25]} for name, value in NOMINAL_PARAMS.items()
    },
    step=0.02,
)
